"""Marking and skipping tests, for whichever runner is in use."""

from __future__ import annotations

import sys
import unittest
from typing import Any

from chainer_lite.testing.variants import decorate


def mark(target: Any, name: str, **arguments: Any) -> Any:
    """Give a test a pytest mark. If pytest is not loaded, nothing would read it."""
    pytest = sys.modules.get("pytest")
    if pytest is None:
        return target
    return decorate(target, getattr(pytest.mark, name)(**arguments))


def skip(target: Any, reason: str | None) -> Any:
    """Skip a test or a class of them, if there is a reason to."""
    if reason is None:
        return target
    # pytest heeds unittest's decorator on a class only if that is a TestCase.
    return mark(decorate(target, unittest.skip(reason)), "skip", reason=reason)

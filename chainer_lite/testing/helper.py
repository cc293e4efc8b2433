"""Small helpers that stand alone."""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import warnings
from collections.abc import Iterator

from chainer_lite.testing import attr, marks
from chainer_lite.testing.variants import Decorator


@contextlib.contextmanager
def assert_warns(expected: type[Warning] | tuple[type[Warning], ...]) -> Iterator[None]:
    """Assert that the block gives a warning of this category, whatever the filters say."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield
    if not any(issubclass(warning.category, expected) for warning in caught):
        others = [warning.message for warning in caught]
        raise AssertionError(f"Expected a warning of {expected}, but the warnings were {others}.")


def _why_unmet(text: str) -> str | None:
    try:
        requirement = importlib.import_module("packaging.requirements").Requirement(text)
    except ImportError:
        raise RuntimeError("with_requires needs `packaging`, which comes with pytest.") from None
    if requirement.marker and not requirement.marker.evaluate():
        return None
    try:
        version = importlib.metadata.version(requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return f"needs {text}, which is not installed"
    is_met = requirement.specifier.contains(version, prereleases=True)
    return None if is_met else f"needs {text}, but the version is {version}"


def with_requires(*requirements: str) -> Decorator:
    """Skip a test unless these requirements, such as `'numpy>=2.1'`, are all installed."""
    reason = next(filter(None, map(_why_unmet, requirements)), None)
    return lambda target: marks.skip(target, reason)


def run_module(name: str, file: str) -> None:
    """End a test file with `run_module(__name__, __file__)` to have pytest run it as a script."""
    if name == "__main__":
        attr.check_available()
        raise SystemExit(importlib.import_module("pytest").main([file, "-v"]))

"""Putting off the drawing of weights that a file is about to replace."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from chainer_lite.initializers.base import Initializer
from chainer_lite.support.declarations import is_ours

__capture__ = "trusted"

_is_deferring = contextvars.ContextVar("is_deferring", default=False)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Build links without drawing their weights, which then take no time and no memory.

    Such a parameter has its shape, dtype and device. A load gives it the file's values, and any
    other use draws it first. Its seed is taken now, so the values do not depend on when that is.
    Only numbers and the built-in random initializers are put off. Any other runs at once.

    ```python
    with initializers.deferred():
        model = L.Linear(3, 2)
    serializers.NpzDeserializer({"W": np.ones((2, 3))}, strict=False).load(model)
    assert model.W.array.sum() == 6 and model.b.array.sum() == 0
    ```
    """
    token = _is_deferring.set(True)
    try:
        yield
    finally:
        _is_deferring.reset(token)


def for_later(initializer: Any) -> Initializer | None:
    """Inside `deferred`, a stand-in that gives the same values whenever it runs, if one exists."""
    is_known = isinstance(initializer, Initializer) and is_ours(type(initializer))
    return initializer._for_later() if _is_deferring.get() and is_known else None

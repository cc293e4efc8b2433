"""A check of numbers that a replay repeats."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy", may_raise=True)
def require_all(condition: Array, message: str) -> None:
    if not condition.all():
        raise ValueError(message)

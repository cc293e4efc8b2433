"""Converting and checking the arrays that a rule is given."""

from __future__ import annotations

from typing import Any

import chainer_lite.numpy as np
from chainer_lite.functions.numpy_adapters import operands

__capture__ = "watched"


def doubles(x: Any) -> Any:
    """As an array of float64 or complex128."""
    x = np.asarray(x)
    return np.asarray(x, complex if x.dtype.kind == "c" else float)


def reals(name: str, argument: str, x: Any) -> Any:
    x = doubles(x)
    if x.dtype.kind == "c":
        raise ValueError(f"{name}: `{argument}` must be real.")
    return x


def require(condition: Any, message: str) -> None:
    """Raise a ValueError unless the mask is true everywhere, also in a replay and under `vmap`."""
    operands.require(np.asarray(condition), message)


def along_first(x: Any, like: Any) -> Any:
    """A vector, shaped to broadcast along the first axis of another array."""
    return x.reshape(x.shape + (1,) * (like.ndim - 1))

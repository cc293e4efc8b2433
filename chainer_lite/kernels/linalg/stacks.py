"""Calling LAPACK's routines, which take one matrix on the CPU, on stacks of matrices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, kernel


def require_cpu(op: str, a: Array) -> None:
    if not isinstance(a, np.ndarray):
        raise NotImplementedError(f"{op} has no rule on a GPU. Move its arguments to the CPU.")


@kernel(PURE, "numpy cupy", may_raise=True)
def require_finite(op: str, a: Array) -> None:
    if may_read(a) and not array_module(a).isfinite(a).all():
        raise ValueError(f"{op}: an array must not contain infs or NaNs.")


def for_each_matrix(op: str, function: Callable[..., Any], *arrays: Array) -> Any:
    """Stack a function's result, or each in its tuple, over leading axes that broadcast."""
    require_cpu(op, arrays[0])
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in arrays])
    if not stack:
        return function(*arrays)
    if 0 in stack:
        raise ValueError(f"{op}: the stack of matrices is empty (its shape: {stack}).")
    spread = [np.broadcast_to(x, stack + x.shape[-2:]) for x in arrays]
    results = [function(*[x[at] for x in spread]) for at in np.ndindex(stack)]

    def joined(parts: Any) -> Array:
        return np.stack(parts).reshape(stack + parts[0].shape)

    is_tuple = isinstance(results[0], tuple)
    return tuple(map(joined, zip(*results, strict=True))) if is_tuple else joined(results)

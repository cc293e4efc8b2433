"""Functions that choose elements, by position or by a condition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import has_fractions, implements, on_arrays
from chainer_lite.autograd.ops.indexing import scatter
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.backends.arrays import as_ndarray, as_plain, is_array, to_host
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.array.ordering import roll, sort, take_along_axis
from chainer_lite.functions.array.selecting import diagonal, where
from chainer_lite.functions.array.triangles import tril, triu
from chainer_lite.functions.numpy_adapters.operands import as_mask, together
from chainer_lite.functions.operands import along, at


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2 or not has_fractions(choices):
        return on_arrays(np.where, condition, *choices)
    x, y = together(*choices)
    return where(as_mask(condition, x), x, y)


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Variable:
    if not len(condlist) == len(choicelist) > 0:
        raise InvalidType(
            "select: there must be one or more conditions, and a choice for each "
            f"(conditions: {len(condlist)}, choices: {len(choicelist)})."
        )
    y, *choices = together(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        y = where(as_mask(condition, y), choice, y)
    return y


@implements(np.take)
def _take(a: Variable, indices: Any, axis: int | None = None) -> Variable:
    indices = as_plain(stop_gradient(indices))
    if not (is_array(indices) or isinstance(indices, Variable)):
        indices = as_ndarray(indices, None if np.size(indices) else np.intp)
    if indices.dtype == bool:  # they are positions here, not a mask
        indices = on_arrays(np.where, as_variable(indices), 1, 0)
    return at(*along("take", a, axis), indices)


@implements(np.delete)
def _delete(arr: Variable, obj: Any, axis: int | None = None) -> Variable:
    arr, axis = along("delete", arr, axis)
    active_tracer().concretize(obj, "`numpy.delete`")
    obj = to_host(obj) if is_array(obj := as_array(obj)) else obj
    return at(arr, axis, np.delete(np.arange(arr.shape[axis]), obj))


@implements(np.diagonal)
def _diagonal(a: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    return diagonal(a, offset, axis1, axis2)


@implements(np.diag)
def _diag(v: Variable, k: int = 0) -> Variable:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise InvalidType(f"diag: v must be a vector or a matrix, but has shape {v.shape}.")
    n = len(v) + abs(k)
    start = k if k >= 0 else -k * n
    places = slice(start, start + len(v) * (n + 1), n + 1)
    return reshape(scatter(v, (places,), (n * n,)), (n, n))


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Variable:
    return take_along_axis(arr, indices, axis)


@implements(np.sort)
def _sort(
    a: Variable, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Variable:
    """`kind` and `stable` are inert: the sort is always stable."""
    return sort(a, axis)


@implements(np.roll)
def _roll(a: Variable, shift: Any, axis: Any = None) -> Variable:
    return roll(a, shift, axis)


@implements(np.tril)
def _tril(m: Variable, k: int = 0) -> Variable:
    return tril(m, k)


@implements(np.triu)
def _triu(m: Variable, k: int = 0) -> Variable:
    return triu(m, k)

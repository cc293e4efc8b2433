"""Functions that choose elements, by position or by a condition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import (
    has_fractions,
    implements,
    on_arrays,
    variables_in,
)
from chainer_lite.autograd.ops.indexing import scatter
from chainer_lite.autograd.ops.shaping import broadcast_to, reshape
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.backends.arrays import as_ndarray, as_plain, is_array, to_host
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.array.joining import stack
from chainer_lite.functions.array.ordering import roll, sort, take_along_axis
from chainer_lite.functions.array.repeating import broadcast_shape
from chainer_lite.functions.array.selecting import diagonal, where
from chainer_lite.functions.array.triangles import tril, triu
from chainer_lite.functions.numpy_adapters.operands import (
    as_mask,
    constant,
    flat,
    require,
    together,
)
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


def _positions(op: str, indices: Any, length: int, mode: str, beside: Variable) -> Any:
    """Indices as integers, brought into range as the mode says."""
    check_choice(op, "mode", mode, "raise", "wrap", "clip")
    if has_fractions([indices]):
        raise InvalidType(f"{op}: the indices must be integers, not real or complex numbers.")
    indices = as_plain(stop_gradient(indices))
    if not (is_array(indices) or isinstance(indices, Variable)):
        if next(variables_in([indices]), None) is not None:
            return _positions(op, on_arrays(np.stack, indices), length, mode, beside)
        indices = beside.device.send(as_ndarray(indices, None if np.size(indices) else np.intp))
    if indices.dtype == bool:  # they are positions here, not a mask
        indices = on_arrays(np.where, as_variable(indices), 1, 0)
    if mode == "raise" or not length:
        return indices
    wide = constant(np.multiply, as_variable(indices), np.intp(1))
    return (
        on_arrays(np.mod, wide, length)
        if mode == "wrap"
        else on_arrays(np.clip, wide, 0, length - 1)
    )


@implements(np.take)
def _take(a: Variable, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Variable:
    a, axis = along("take", a, axis)
    return at(a, axis, _positions("take", indices, a.shape[axis], mode, a))


@implements(np.choose)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Variable:
    xs = together(*choices)
    picks = as_variable(_positions("choose", a, len(xs), mode, xs[0]))
    require(picks >= 0, "choose: an entry of `a` is negative.")
    shape = broadcast_shape("choose", picks, *xs)
    table = stack([broadcast_to(x, shape) for x in xs])
    return take_along_axis(table, broadcast_to(picks, (1, *shape)), 0)[0]


@implements(np.delete)
def _delete(arr: Variable, obj: Any, axis: int | None = None) -> Variable:
    arr, axis = along("delete", arr, axis)
    active_tracer().concretize(obj, "`numpy.delete`")
    obj = to_host(obj) if is_array(obj := as_array(obj)) else obj
    return at(arr, axis, np.delete(np.arange(arr.shape[axis]), obj))


@implements(np.diagonal)
def _diagonal(a: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    return diagonal(a, offset, axis1, axis2)


@implements(np.linalg.diagonal)
def _last_diagonal(x: Variable, *, offset: int = 0) -> Variable:
    return diagonal(x, offset, -2, -1)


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


@implements(np.diagflat)
def _diagflat(v: Variable, k: int = 0) -> Variable:
    return _diag(flat(v), k)


@implements(np.take_along_axis)
def _take_along_axis(arr: Variable, indices: Any, axis: int | None = -1) -> Variable:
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

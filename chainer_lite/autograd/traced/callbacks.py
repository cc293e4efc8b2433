"""NumPy's functions that call the user's, which must be given traced arrays and may return them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.traced import creation
from chainer_lite.autograd.traced.array import TracedArray, has_derivative, is_real_variable
from chainer_lite.autograd.traced.computing import adopted, has_variables
from chainer_lite.support.types import AnyFunction

__capture__ = "relay"


def as_array(values: Any, dtype: Any = None) -> Any:
    """`np.asarray`, for values that may be traced."""
    if creation.has_traced_values((values,), {}):
        return creation.array(values, dtype, None, None)
    return np.asarray(values, dtype)


def collected(op: str, results: Any, dtype: Any) -> Any:
    """The results of a callback as one array, in the dtype that NumPy has chosen beforehand."""
    joined = as_array(results)
    if type(joined) is TracedArray and has_derivative(joined) and np.dtype(dtype).kind in "biu":
        raise LostDerivative(
            f"{op}: NumPy would store these results as {np.dtype(dtype)}, without their "
            "derivatives. Use floats throughout, such as 0.0 in place of 0."
        )
    return as_array(joined, dtype)


def apply_along_axis(func1d: AnyFunction, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(as_array(arr), axis, -1)
    outer = rows.shape[:-1]
    if 0 in outer:
        raise ValueError(f"apply_along_axis: there are no slices in an array of {rows.shape}.")
    results = [as_array(func1d(rows[at], *args, **kwargs)).copy() for at in np.ndindex(outer)]
    shape, dtype = results[0].shape, results[0].dtype  # the first decides, as in NumPy
    results = [np.broadcast_to(y, shape) for y in results]
    joined = collected("apply_along_axis", results, dtype).reshape(outer + shape)
    start = axis % rows.ndim
    inner = range(len(outer), joined.ndim)
    return np.moveaxis(joined, inner, range(start, start + len(shape)))


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    if is_real_variable(x := as_array(x)):
        raise TypeError("piecewise takes traced arrays, not Variables. Use np.select or np.where.")
    is_one = not isinstance(condlist, list | tuple) and not np.ndim(condlist)
    if is_one or (x.ndim and not as_array(condlist[0]).ndim):
        condlist = [condlist]
    masks = [as_array(condition) != 0 for condition in condlist]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(np.stack(masks), 0))
    if len(funclist) != len(masks):
        raise ValueError(
            f"piecewise: {len(funclist)} functions do not fit {len(masks)} conditions."
        )
    y = np.zeros_like(x) if has_variables((x,), {}) else adopted(np.zeros_like(x), (), {})
    for mask, function in zip(masks, funclist, strict=True):
        if not callable(function):
            y[mask] = collected("piecewise", function, y.dtype)
        elif (values := x[mask]).size:
            y[mask] = collected("piecewise", function(values, *args, **kwargs), y.dtype)
    return y

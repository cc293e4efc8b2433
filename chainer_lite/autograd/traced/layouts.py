"""How NumPy would lay an array out in memory, which decides whether a reshape of it is a view.

Our kernels choose their own layouts, and a batched value has none. So NumPy's is followed on
*ghosts*: arrays of bytes, never filled, on which NumPy itself works out each view.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.traced.array import Order, TracedArray
from chainer_lite.backends.arrays import Array, Shape, is_array
from chainer_lite.tracing.proxy import without_proxies


def new_ghost(shape: Shape, order: Order = ()) -> Array:
    if not order:
        return np.empty(shape, np.uint8)
    return np.empty([shape[axis] for axis in order], np.uint8).transpose(np.argsort(order))


def order_of_strides(array: Array) -> Shape:
    """The order of a copy that keeps the layout."""
    strides, shape = array.strides, array.shape
    long = [abs(stride) for stride, length in zip(strides, shape, strict=True) if length > 1]
    if long == sorted(long, reverse=True):
        return ()
    return tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))


def order_of(value: Any) -> Order:
    """The order of a traced or plain array. That of a plain one with gaps counts as unknown."""
    if type(value) is TracedArray:
        if value._storage is None:
            return value._order
        return _dense_order(value._ghost) if value._storage.knows_layout else None
    return _dense_order(without_proxies(value)) if is_array(value) else ()


def _dense_order(array: Array) -> Order:
    if array.flags.c_contiguous:
        return ()
    order = order_of_strides(array)
    return order if order and array.transpose(order).flags.c_contiguous else None


def order_of_copy(value: Any, wanted: str | None) -> Order:
    """The order of a copy of an array, for NumPy's argument `order`."""
    ndim, letter = len(getattr(value, "shape", ())), (wanted or "K").upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A' and 'K', not {wanted!r}.")
    fortran = tuple(reversed(range(ndim)))
    if ndim < 2 or letter in "CF":
        return fortran if ndim > 1 and letter == "F" else ()
    own = value._order if type(value) is TracedArray else order_of_strides(without_proxies(value))
    if letter == "K" or not own:
        return own
    return fortran if order_of(value) == fortran else ()


def are_in_c_order(values: Sequence[Any]) -> bool:
    """Tell whether the arrays among the values, and in their lists, all have falling strides."""
    for x in values:
        if type(x) is TracedArray:
            if x._order != ():
                return False
        elif isinstance(x, list | tuple):
            if not are_in_c_order(x):
                return False
        elif is_array(x) and x.ndim > 1 and order_of_strides(without_proxies(x)):
            return False
    return True


def order_of_ufunc(operands: Sequence[Any]) -> Order:
    """The order of an elementwise result, which NumPy's iterator takes from the operands."""
    corners = []
    for x in operands:
        if len(getattr(x, "shape", ())) < 2:
            continue
        if type(x) is not TracedArray:
            ghost = without_proxies(x)
        elif x._order is not None:
            ghost = new_ghost(x.shape, x._order) if x._storage is None else x._ghost
        else:
            return None
        if not isinstance(ghost, np.ndarray):
            return None
        corners.append(ghost[(slice(2),) * ghost.ndim])
    if not corners:
        return ()
    iterator = np.nditer(
        [*corners, None], ["zerosize_ok"], op_dtypes=[None] * len(corners) + [np.uint8]
    )
    return order_of_strides(iterator.operands[-1])

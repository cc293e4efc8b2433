"""Functions that only move numbers. NumPy's own moves their positions, and a gather follows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.numpy_dispatch import has_fractions, implements, on_arrays
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.ordering import sort, take_along_axis
from chainer_lite.functions.numpy_adapters.operands import (
    as_arrays,
    as_mask,
    constant,
    flat,
    static,
    stored_like,
    together,
)
from chainer_lite.functions.operands import along, at
from chainer_lite.support.pytree import leaves, with_leaves
from chainer_lite.support.types import AnyFunction


def rearranged(arrange: AnyFunction, xs: Sequence[Variable]) -> Variable:
    """`arrange(*xs)`, for a function of arrays that takes no notice of their numbers."""
    ends = itertools.accumulate([x.size for x in xs])
    places = [
        np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(xs, ends, strict=True)
    ]
    return concat(list(map(flat, xs)), 0)[np.asarray(arrange(*places))]


@implements(np.block)
def _block(arrays: Any) -> Variable:
    return rearranged(lambda *xs: np.block(with_leaves(arrays, xs)), as_arrays(*leaves(arrays)))


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Variable:
    obj = static("insert", "obj", obj)
    xs = stored_like("insert", arr, values)
    return rearranged(lambda old, new: np.insert(old, obj, new, axis), xs)


@implements(np.resize)
def _resize(a: Variable, new_shape: Any) -> Variable:
    shape = static("resize", "new_shape", new_shape)
    return rearranged(lambda x: np.resize(x, shape), [a if a.size else together(a, 0)[1]])


def padded(array: Any, pad_width: Any, constant_values: Any) -> Variable:
    """`np.pad` with values that have derivatives."""
    widths = static("pad", "pad_width", pad_width)
    xs = stored_like("pad", array, constant_values)
    return rearranged(lambda x, values: np.pad(x, widths, constant_values=values), xs)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    if not has_fractions([a]):
        return on_arrays(np.compress, condition, a, axis)
    a, axis = along("compress", together(a)[0], axis)
    mask = static("compress", "condition", as_mask(condition, a))
    return at(a, axis, np.compress(mask, np.arange(a.shape[axis])))


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    if not has_fractions([arr]):
        return on_arrays(np.extract, condition, arr)
    (arr,) = together(arr)
    return _compress(flat(as_variable(as_mask(condition, arr))), arr)


@implements(np.partition)
def _partition(a: Variable, kth: Any, axis: int | None = -1) -> Variable:
    a, axis = along("partition", a, axis)
    parted = constant(np.partition, a, static("partition", "kth", kth), axis)
    ranks = constant(np.argsort, constant(np.argsort, parted, axis), axis)
    return take_along_axis(sort(a, axis), ranks, axis)


@implements(np.unique)
def _unique(
    ar: Variable,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """Each value has the derivative of its first occurrence."""
    _, first, *rest = on_arrays(
        np.unique, ar, True, return_inverse, return_counts, axis, equal_nan=equal_nan
    )
    values = at(*along("unique", ar, axis), first)
    extras = [first, *rest] if return_index else rest
    return (values, *extras) if extras else values


@implements(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Any:
    return _unique(concat(list(map(flat, together(ar1, ar2))), 0))

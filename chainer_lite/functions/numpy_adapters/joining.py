"""Functions that join arrays or cut one apart."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axis, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.array import joining
from chainer_lite.functions.numpy_adapters.operands import as_arrays, flat, together, with_dtype
from chainer_lite.functions.operands import at


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Variable:
    xs = together(*arrays)
    y = joining.concat(list(map(flat, xs)), 0) if axis is None else joining.concat(xs, axis)
    return with_dtype(y, dtype)


@implements(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Variable:
    return _concatenate(as_arrays(arr, values), axis)


@implements(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Variable:
    return with_dtype(joining.stack(as_arrays(*arrays), axis), dtype)


@implements(np.vstack)
def _vstack(tup: Sequence[Any], *, dtype: Any = None) -> Variable:
    return with_dtype(joining.vstack(as_arrays(*tup)), dtype)


@implements(np.hstack)
def _hstack(tup: Sequence[Any], *, dtype: Any = None) -> Variable:
    return with_dtype(joining.hstack(as_arrays(*tup)), dtype)


@implements(np.dstack)
def _dstack(tup: Sequence[Any]) -> Variable:
    return joining.dstack(as_arrays(*tup))


@implements(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Variable:
    return joining.concat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in as_arrays(*tup)], 1)


@implements(np.array_split)
def _array_split(ary: Variable, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    axis = as_axis("split", axis, ary.ndim)
    length = ary.shape[axis]
    if isinstance(indices_or_sections, numbers.Integral):
        if (count := int(indices_or_sections)) < 1:
            raise InvalidType(f"split: there must be at least one section, not {count}.")
        size, longer = divmod(length, count)
        cuts = [i * size + min(i, longer) for i in range(1, count)]
    else:
        active_tracer().concretize(indices_or_sections, "`numpy.split`")
        cuts = list(as_integers("split", "indices", as_array(indices_or_sections)))
    bounds = [0, *cuts, length]
    if bounds == sorted(bounds):  # one op, and so one array for the gradient
        return list(joining.split_axis(ary, cuts, axis))
    return [at(ary, axis, slice(*pair)) for pair in itertools.pairwise(bounds)]


@implements(np.split)
def _split(ary: Variable, indices_or_sections: Any, axis: int = 0) -> list[Variable]:
    if isinstance(indices_or_sections, numbers.Integral):
        return list(joining.split_axis(ary, int(indices_or_sections), axis))
    return _array_split(ary, indices_or_sections, axis)


@implements(np.vsplit)
def _vsplit(ary: Variable, indices_or_sections: Any) -> list[Variable]:
    if ary.ndim < 2:
        raise InvalidType(f"vsplit: ary needs at least two axes, but has shape {ary.shape}.")
    return _split(ary, indices_or_sections, 0)


@implements(np.hsplit)
def _hsplit(ary: Variable, indices_or_sections: Any) -> list[Variable]:
    return _split(ary, indices_or_sections, 1 if ary.ndim > 1 else 0)


@implements(np.dsplit)
def _dsplit(ary: Variable, indices_or_sections: Any) -> list[Variable]:
    return _split(ary, indices_or_sections, 2)


if hasattr(np, "unstack"):  # since NumPy 2.1

    @implements(np.unstack)
    def _unstack(x: Variable, *, axis: int = 0) -> tuple[Variable, ...]:
        return tuple(joining.separate(x, axis))

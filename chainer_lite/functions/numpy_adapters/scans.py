"""Running sums, products and extremes, and sums over segments."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axis
from chainer_lite.autograd.numpy_dispatch import implements, on_arrays
from chainer_lite.autograd.ops.indexing import scatter
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.joining import concat, stack
from chainer_lite.functions.array.padding import pad
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.math.cumulative import cumprod, cumsum
from chainer_lite.functions.numpy_adapters.operands import static, together, with_dtype, with_ndim
from chainer_lite.support.types import AnyFunction


def _running(scan: AnyFunction, a: Variable, axis: int | None = None, dtype: Any = None) -> Any:
    return scan(with_dtype(a, dtype), axis)


def _skipping_nan(
    scan: AnyFunction, identity: int, a: Variable, axis: int | None = None, dtype: Any = None
) -> Any:
    return _running(scan, where(on_arrays(np.isnan, a), together(a, identity)[1], a), axis, dtype)


def _from_initial(
    scan: AnyFunction,
    identity: int,
    x: Variable,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Any:
    x = with_ndim(x, 1)
    if axis is None and x.ndim > 1:
        raise ValueError(f"`axis` is needed for an array of shape {x.shape}.")
    axis = as_axis(scan.__name__, axis or 0, x.ndim)
    y = _running(scan, x, axis, dtype)
    widths = [(int(one == axis), 0) for one in range(x.ndim)]
    return pad(y, widths, "constant", constant_values=identity) if include_initial else y


for _scan, _identity, _ufunc, _name in (
    (cumsum, 0, np.add, "sum"),
    (cumprod, 1, np.multiply, "prod"),
):
    implements(getattr(np, f"cum{_name}"))(functools.partial(_running, _scan))
    implements(getattr(np, f"nancum{_name}"))(functools.partial(_skipping_nan, _scan, _identity))
    implements(_ufunc.accumulate)(functools.partial(_running, _scan, axis=0))
    if _function := getattr(np, f"cumulative_{_name}", None):  # since NumPy 2.1
        implements(_function)(functools.partial(_from_initial, _scan, _identity))


def _prefixes(combine: AnyFunction, x: Variable) -> Variable:
    """The scan of an associative function along the first axis, in O(n) work and O(log n) ops."""
    if (length := len(x)) < 2:
        return x
    half = length // 2
    odd = _prefixes(combine, combine(x[:-1:2], x[1::2]))
    even = concat([x[:1], combine(odd[: (length - 1) // 2], x[2::2])], 0)
    pairs = reshape(stack([even[:half], odd], 1), (2 * half, *x.shape[1:]))
    return concat([pairs, even[half:]], 0)


def _accumulate(ufunc: np.ufunc, array: Variable, axis: int = 0, dtype: Any = None) -> Variable:
    x = moveaxis(with_dtype(array, dtype), axis, 0)
    return moveaxis(_prefixes(ufunc, x) if len(x) > 1 else x.copy(), 0, axis)


for _associative in (np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2):
    implements(_associative.accumulate)(functools.partial(_accumulate, _associative))


@implements(np.add.reduceat)
def _sum_segments(array: Variable, indices: Any, axis: int = 0, dtype: Any = None) -> Variable:
    x = moveaxis(with_dtype(array, dtype), axis, 0)
    starts = np.asarray(static("add.reduceat", "indices", indices), np.intp)
    if starts.ndim != 1 or ((starts < 0) | (starts >= len(x))).any():
        raise IndexError(
            f"add.reduceat: indices must be a vector of numbers from 0 to {len(x) - 1}."
        )
    lengths = np.maximum(np.diff(starts, append=len(x)), 1)
    segments = np.repeat(np.arange(len(starts)), lengths)
    places = np.arange(len(segments)) + (starts - (lengths.cumsum() - lengths))[segments]
    sums = scatter(x[places], (x.device.send(segments),), (len(starts), *x.shape[1:]))
    return moveaxis(sums, 0, axis)

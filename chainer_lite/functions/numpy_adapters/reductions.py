"""Sums, products, extremes and statistics over axes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axes, check_choice, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements, on_arrays
from chainer_lite.autograd.ops import averaging
from chainer_lite.autograd.ops.averaging import reduced_shape
from chainer_lite.autograd.ops.complex_parts import conj, real
from chainer_lite.autograd.ops.shaping import broadcast_to, cast, reshape
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import as_ndarray, is_array, to_host
from chainer_lite.backends.dtypes import is_complex, working_dtype
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.ordering import sort
from chainer_lite.functions.array.selecting import diagonal, where
from chainer_lite.functions.math import cumulative, extremes, variance
from chainer_lite.functions.math.exponential import sqrt
from chainer_lite.functions.math.logsumexp import logsumexp
from chainer_lite.functions.numpy_adapters import complex_numbers
from chainer_lite.functions.numpy_adapters.operands import together, with_dtype, with_ndim
from chainer_lite.support.types import AnyFunction


def _accumulating(
    reduce: AnyFunction, a: Variable, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    return reduce(with_dtype(a, dtype), axis, keepdims=keepdims)


def _choosing(reduce: AnyFunction, a: Variable, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(a, axis, keepdims=keepdims)


def _spread(
    of_real: AnyFunction,
    of_complex: AnyFunction,
    a: Variable,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    a = with_dtype(a, dtype)
    measure = of_complex if is_complex(a.dtype) else of_real
    return with_dtype(measure(a, axis, ddof=ddof, keepdims=keepdims), dtype)


def _running(scan: AnyFunction, a: Variable, axis: int | None = None, dtype: Any = None) -> Any:
    return scan(with_dtype(a, dtype), axis)


def _range(a: Variable, axis: Any, keepdims: bool) -> Variable:
    return extremes.max(a, axis, keepdims) - extremes.min(a, axis, keepdims)


def _log_sum(a: Variable, axis: Any, keepdims: bool) -> Variable:
    shape = reduced_shape(a.shape, as_axes("logaddexp.reduce", axis, a.ndim), keepdims)
    return reshape(logsumexp(a, axis), shape)


def _nan_sum(a: Variable, axis: Any, keepdims: bool) -> Variable:
    return averaging.sum(where(on_arrays(np.isnan, a), together(a, 0)[1], a), axis, keepdims)


def _nan_mean(a: Variable, axis: Any, keepdims: bool) -> Variable:
    wide = cast(a, working_dtype(a.dtype))
    count = on_arrays(np.sum, as_variable(on_arrays(np.equal, a, a)), axis, keepdims=keepdims)
    return cast(_nan_sum(wide, axis, keepdims) / count, a.dtype)


for _adapter, _function, *_names in (
    (_accumulating, averaging.sum, np.sum),
    (_accumulating, averaging.average, np.mean),
    (_accumulating, cumulative.prod, np.prod),
    (_accumulating, _nan_sum, np.nansum),
    (_accumulating, _nan_mean, np.nanmean),
    (_choosing, extremes.max, np.max, np.amax),
    (_choosing, extremes.min, np.min, np.amin),
    (_choosing, _range, np.ptp),
    (_running, cumulative.cumsum, np.cumsum),
    (_running, cumulative.cumprod, np.cumprod),
):
    implements(*_names)(functools.partial(_adapter, _function))
implements(np.var)(functools.partial(_spread, variance.var, complex_numbers.var))
implements(np.std)(functools.partial(_spread, variance.std, complex_numbers.std))

# NumPy passes all but the array to a ufunc's method by keyword.
for _ufunc, _function in (
    (np.add, averaging.sum),
    (np.multiply, cumulative.prod),
    (np.maximum, extremes.max),
    (np.minimum, extremes.min),
    (np.logaddexp, _log_sum),
):
    implements(_ufunc.reduce)(functools.partial(_accumulating, _function, axis=0))
implements(np.add.accumulate)(functools.partial(_running, cumulative.cumsum, axis=0))
implements(np.multiply.accumulate)(functools.partial(_running, cumulative.cumprod, axis=0))


@implements(np.trace)
def _trace(
    a: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Variable:
    return averaging.sum(with_dtype(diagonal(a, offset, axis1, axis2), dtype), -1)


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Variable:
    if weights is None:
        return averaging.average(together(a)[0], axis, None, keepdims)
    a, weights = together(a, weights)
    axes = as_axes("average", axis, a.ndim)
    if weights.shape != a.shape and weights.shape == tuple([a.shape[one] for one in axes]):
        padded = with_ndim(weights, a.ndim)
        weights = broadcast_to(moveaxis(padded, tuple(range(-len(axes), 0)), axes), a.shape)
    return averaging.average(a, axis, weights, keepdims)


def _sorted_samples(op: str, a: Variable, axis: Any, keepdims: bool) -> Variable:
    """The axes merged into a new first one, and sorted along it."""
    axes = as_axes(op, axis, a.ndim)
    count = math.prod([a.shape[one] for one in axes])
    if count == 0:
        raise InvalidType(f"{op}: there is nothing to choose from (a: {a.shape}, axis: {axis}).")
    shape = reduced_shape(a.shape, axes, keepdims)
    ordered = sort(reshape(moveaxis(a, axes, tuple(range(len(axes)))), (count, *shape)), 0)
    last = ordered[-1:]  # one NaN makes every statistic NaN
    return where(on_arrays(np.isnan, last), last, ordered)


@implements(np.median)
def _median(a: Variable, axis: Any = None, *, keepdims: bool = False) -> Variable:
    ordered = _sorted_samples("median", a, axis, keepdims)
    return averaging.average(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1], 0)


def _quantile(
    op: str,
    whole: int,
    a: Variable,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Variable:
    check_choice(op, "method", method, "linear")
    a = float_input(op, "a", a)
    if active_tracers:
        active_tracer().concretize(q, "its use as a quantile")
    fractions = as_ndarray(to_host(q) if is_array(q) else q, float) / whole
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise InvalidType(f"{op}: q must lie between 0 and {whole}, but is {q}.")
    ordered = _sorted_samples(op, a, axis, keepdims)
    places = fractions * (len(ordered) - 1)
    below, above = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
    share = np.reshape(places % 1, fractions.shape + (1,) * (ordered.ndim - 1))
    y: Variable = below + (above - below) * a.device.send(np.asarray(share))
    return y


implements(np.quantile)(functools.partial(_quantile, "quantile", 1))
implements(np.percentile)(functools.partial(_quantile, "percentile", 100))


def _deviations(op: str, first: Any, second: Any, rowvar: bool) -> Variable:
    """A row for each quantity, less its mean."""
    xs = together(first) if second is None else together(first, second)
    if any(x.ndim > 2 for x in xs):
        raise InvalidType(f"{op}: inputs have at most two axes, not {[x.shape for x in xs]}.")
    rows = concat([with_ndim(x if rowvar else x.T, 2) for x in xs], 0)
    return rows - averaging.average(rows, 1, keepdims=True)


@implements(np.cov)
def _cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Variable:
    rows = _deviations("cov", m, y, rowvar)
    count, ddof = rows.shape[1], int(not bias) if ddof is None else ddof
    if count <= ddof:
        raise InvalidType(f"cov: there must be more than ddof={ddof} observations, not {count}.")
    return (rows / (count - ddof) @ conj(rows).T).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Variable:
    rows = _deviations("corrcoef", x, y, rowvar)
    rows = rows / sqrt(averaging.sum(real(rows * conj(rows)), 1, keepdims=True))
    return complex_numbers.on_each_part(lambda x: x.clip(-1, 1), rows @ conj(rows).T).squeeze()

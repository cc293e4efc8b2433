"""Weighted means, quantiles, covariances and histograms."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axes, check_choice, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import (
    follows_numpy,
    has_fractions,
    implements,
    on_arrays,
    variables_in,
)
from chainer_lite.autograd.ops import averaging
from chainer_lite.autograd.ops.averaging import reduced_shape
from chainer_lite.autograd.ops.complex_parts import conj, real
from chainer_lite.autograd.ops.indexing import scatter
from chainer_lite.autograd.ops.shaping import broadcast_to, cast, reshape
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import as_ndarray
from chainer_lite.backends.dtypes import FLOAT64, is_inexact
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.ordering import sort, take_along_axis
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.math import extremes
from chainer_lite.functions.math.exponential import sqrt
from chainer_lite.functions.numpy_adapters import complex_numbers
from chainer_lite.functions.numpy_adapters.operands import (
    as_arrays,
    constant,
    dtype_of,
    flat,
    in_double,
    require,
    static,
    together,
    with_ndim,
    with_value,
)
from chainer_lite.support.types import AnyFunction


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Variable | tuple[Variable, Variable]:
    if weights is None:
        (a,) = together(a)
        y = averaging.average(a, axis, None, keepdims)
        if not returned:
            return y
        return y, broadcast_to(together(y, a.size / max(y.size, 1))[1], y.shape).copy()
    is_whole = not is_inexact(dtype_of(a))
    a, weights = (in_double(x) if is_whole else x for x in as_arrays(a, weights))
    axes = as_axes("average", axis, a.ndim)
    if weights.shape != a.shape and weights.shape == tuple([a.shape[one] for one in axes]):
        padded = with_ndim(weights, a.ndim)
        weights = broadcast_to(moveaxis(padded, tuple(range(-len(axes), 0)), axes), a.shape)
    y = averaging.average(a, axis, weights, keepdims)
    return (y, averaging.sum(weights, axis, keepdims)) if returned else y


def _sorted_samples(op: str, a: Variable, axis: Any, keepdims: bool) -> Variable:
    """The axes merged into a new first one, and sorted along it."""
    axes = as_axes(op, axis, a.ndim)
    count = math.prod([a.shape[one] for one in axes])
    if count == 0:
        raise InvalidType(f"{op}: there is nothing to choose from (a: {a.shape}, axis: {axis}).")
    shape = reduced_shape(a.shape, axes, keepdims)
    return sort(reshape(moveaxis(a, axes, tuple(range(len(axes)))), (count, *shape)), 0)


def _spoilt_by_nan(ordered: Variable) -> Variable:
    last = ordered[-1:]  # one NaN makes every statistic NaN
    return where(on_arrays(np.isnan, last), last, ordered)


@implements(np.median)
def _median(a: Variable, axis: Any = None, *, keepdims: bool = False) -> Variable:
    ordered = _spoilt_by_nan(_sorted_samples("median", a, axis, keepdims))
    return averaging.average(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1], 0)


def _between(ordered: Variable, places: Variable) -> Variable:
    """Linear interpolation along the first axis, at places that differ along the others."""
    low, high = (
        take_along_axis(ordered, constant(np.astype, constant(step, places), np.intp), 0)
        for step in (np.floor, np.ceil)
    )
    return low + (high - low) * cast(places % 1, low.dtype)


def _last_number(ordered: Variable) -> Variable:
    """The place of the last element that is not NaN, or 0 if all are."""
    count = constant(np.sum, constant(np.equal, ordered, ordered), 0, float, keepdims=True)
    return constant(np.maximum, count - 1, 0)


@implements(np.nanmedian)
def _nanmedian(a: Variable, axis: Any = None, *, keepdims: bool = False) -> Variable:
    ordered = _sorted_samples("nanmedian", a, axis, keepdims)
    middle = _last_number(ordered) / 2
    places = concat([constant(np.floor, middle), constant(np.ceil, middle)], 0)
    return averaging.average(take_along_axis(ordered, constant(np.astype, places, np.intp), 0), 0)


def _quantile(
    function: AnyFunction,
    a: Variable,
    q: Any,
    axis: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Variable:
    op = function.__name__
    a, q = float_input(op, "a", a), static(op, "q", q)
    whole = 100 if op.endswith("percentile") else 1
    fractions = as_ndarray(q, float) / whole
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise InvalidType(f"{op}: q must lie between 0 and {whole}, but is {q}.")
    ordered = _sorted_samples(op, a, axis, keepdims)
    if follows_numpy.get():
        ordered = cast(ordered, function(np.zeros(2, a.dtype), q, method=method).dtype)
    column, shape = (-1, *(1,) * (ordered.ndim - 1)), fractions.shape + ordered.shape[1:]
    if op.startswith("nan"):
        check_choice(op, "method", method, "linear")
        places = _last_number(ordered) * a.device.send(fractions.reshape(column))
        return reshape(_between(ordered, places), shape)
    # Every method interpolates between neighbours, so the quantile of the ranks says where.
    ranks = np.quantile(np.arange(len(ordered)), fractions.ravel(), method=method)  # type: ignore[call-overload]
    ordered = _spoilt_by_nan(ordered)
    if ranks.dtype.kind == "i":
        return reshape(ordered[ranks], shape)
    return reshape(_between(ordered, as_variable(a.device.send(ranks.reshape(column)))), shape)


for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    implements(_function)(functools.partial(_quantile, _function))


def _observations(op: str, xs: list[Variable], rowvar: bool, dtype: Any) -> Variable:
    """A row for each quantity."""
    if any(x.ndim > 2 for x in xs):
        raise InvalidType(f"{op}: inputs have at most two axes, not {[x.shape for x in xs]}.")
    rows = concat([with_ndim(x if rowvar else x.T, 2) for x in xs], 0)
    if not rows.shape[1]:
        raise InvalidType(f"{op}: there are no observations.")
    return in_double(rows) if dtype is None else cast(rows, dtype)


def _given(*values: Any) -> list[Variable]:
    """Those that are not None, in one dtype. In a transform none is rounded to single precision."""
    double = [np.float64(0)] * follows_numpy.get()
    return together(*double, *[x for x in values if x is not None])[len(double) :]


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Variable:
    if has_fractions([fweights]):
        raise TypeError("cov: `fweights` are whole numbers, so they can have no gradient.")
    given, split = _given(m, y, fweights, aweights), 1 if y is None else 2
    rows = _observations("cov", given[:split], rowvar, dtype)
    count, ddof = rows.shape[1], int(not bias) if ddof is None else ddof
    if not (factors := [real(cast(w, rows.dtype)) for w in given[split:]]):
        if count <= ddof:
            raise InvalidType(
                f"cov: there must be more than ddof={ddof} observations, not {count}."
            )
        rows = rows - averaging.average(rows, 1, keepdims=True)
        return (rows / (count - ddof) @ conj(rows).T).squeeze()
    for w in factors:
        if w.shape != (count,):
            raise InvalidType(f"cov: there are {count} observations, but weights of {w.shape}.")
        require(w >= 0, "cov: weights must not be negative.")
    if fweights is not None:
        require(factors[0] % 1 == 0, "cov: fweights must be whole numbers.")
    weights = functools.reduce(operator.mul, factors)
    total = weights.sum()
    freedom = total - ddof * (1 if aweights is None else (weights * factors[-1]).sum() / total)
    require(freedom > 0, f"cov: the weights leave no degree of freedom with ddof={ddof}.")
    rows = rows - (rows * weights).sum(1, keepdims=True) / total
    return (rows * (weights / freedom) @ conj(rows).T).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Variable:
    rows = _observations("corrcoef", _given(x, y), rowvar, dtype)
    rows = rows - averaging.average(rows, 1, keepdims=True)
    rows = rows / sqrt(averaging.sum(real(rows * conj(rows)), 1, keepdims=True))
    return complex_numbers.on_each_part(lambda x: x.clip(-1, 1), rows @ conj(rows).T).squeeze()


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Variable:
    if has_fractions([x]):
        raise InvalidType("bincount: x must hold integers, not real or complex numbers.")
    weights = in_double(float_input("bincount", "weights", together(weights)[0]))
    x = as_variable(x if hasattr(x, "shape") else weights.device.send(as_ndarray(x)))
    if x.shape != weights.shape:
        raise InvalidType(f"bincount: x has the shape {x.shape}, and weights {weights.shape}.")
    counts = on_arrays(np.bincount, x, minlength=minlength)
    return as_variable(scatter(weights, (constant(np.multiply, x, np.intp(1)),), counts.shape))


def _edges(found: Variable, a: Any, bins: Any, limits: Any) -> Variable:
    """The edges that NumPy has found, with the derivatives of what it has found them from."""
    if isinstance(bins, Variable):
        return bins
    if limits is None and has_fractions([a]):
        limits = extremes.min(a), extremes.max(a)
    if not has_fractions([limits]):
        return found
    low, high = together(*limits)
    fractions = found.device.send(np.linspace(0, 1, len(found)))
    return with_value(found, low + (high - low) * fractions)


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Variable]:
    """The counts are steps in `a` and in the edges, so only the weights give them a derivative."""
    device = next(variables_in([a, bins, range, weights])).device

    def operand(x: Any) -> Variable:
        if has_fractions([x]):
            return together(x)[0]
        return as_variable(x if hasattr(x, "shape") else device.send(as_ndarray(x)))

    a = operand(a)
    if getattr(bins, "ndim", 0) or isinstance(bins, list | tuple):
        bins, range = operand(bins), None
    elif not isinstance(bins, str):
        bins = int(bins)
    weights = None if weights is None else operand(weights)
    counts, found = on_arrays(np.histogram, a, bins, range, weights=weights)
    edges = _edges(found := as_variable(found), a, bins, range)
    if weights is not None and is_inexact(weights.dtype):
        # What lies outside goes to one more bin at each end. The last bin has both its edges.
        places = constant(np.searchsorted, found, flat(a), "right")
        places = constant(np.where, flat(a) == found[-1], len(found) - 1, places)
        counts = scatter(flat(weights), (places,), (len(found) + 1,))[1:-1]
    if not density:
        return counts, edges
    widths = edges[1:] - edges[:-1]
    widths = widths if is_inexact(widths.dtype) else cast(widths, FLOAT64)
    widths, counts = map(in_double, together(widths, as_variable(counts)))
    return counts / widths / counts.sum(), edges

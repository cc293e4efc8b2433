"""Sums, products, extremes, means and spreads over axes."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.checks import as_axes
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops import averaging
from chainer_lite.autograd.ops.averaging import reduced_shape
from chainer_lite.autograd.ops.shaping import broadcast_to, cast, reshape
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.array.selecting import diagonal
from chainer_lite.functions.array.selecting import where as select
from chainer_lite.functions.math import cumulative, extremes, variance
from chainer_lite.functions.math.exponential import sqrt
from chainer_lite.functions.math.logsumexp import logsumexp
from chainer_lite.functions.numpy_adapters.operands import (
    as_mask,
    constant,
    stored_like,
    together,
    with_dtype,
)
from chainer_lite.support.types import AnyFunction


class _Reduction(NamedTuple):
    name: str
    reduce: AnyFunction
    combine: AnyFunction
    identity: float
    needs_initial: bool = False  # where there may be nothing to reduce


def _log_sum(a: Variable, axis: Any, keepdims: bool) -> Variable:
    shape = reduced_shape(a.shape, as_axes("logaddexp.reduce", axis, a.ndim), keepdims)
    return reshape(logsumexp(a, axis), shape)


_SUM = _Reduction("sum", averaging.sum, np.add, 0)
_PROD = _Reduction("prod", cumulative.prod, np.multiply, 1)
_MAX = _Reduction("max", extremes.max, np.maximum, -math.inf, True)
_MIN = _Reduction("min", extremes.min, np.minimum, math.inf, True)
_LOG_SUM = _Reduction("logaddexp.reduce", _log_sum, np.logaddexp, -math.inf)


def _filled(a: Variable, is_kept: Any, value: Any) -> Variable:
    return select(is_kept, a, together(a, value)[1])


def _kept(a: Variable, where: Any, skips_nan: bool) -> Variable | None:
    """The mask of the elements that count, or None if all do."""
    mask = None if where is True else broadcast_to(as_variable(as_mask(where, a)), a.shape)
    if not skips_nan:
        return mask
    is_number = constant(np.equal, a, a)
    return is_number if mask is None else constant(np.logical_and, mask, is_number)


def _reduce(
    kind: _Reduction,
    skips_nan: bool,
    a: Variable,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if initial is None and where is True and not skips_nan:
        return kind.reduce(with_dtype(a, dtype), axis, keepdims=keepdims)
    if initial is None and where is not True and kind.needs_initial:
        raise ValueError(f"{kind.name}: `where` needs `initial` too.")
    if initial is not None:
        a, initial = stored_like(kind.name, a if dtype is None else a.astype(dtype), initial)
        if initial.ndim:
            raise InvalidType(f"{kind.name}: `initial` must be a number, not {initial.shape}.")
        if not a.size:
            shape = reduced_shape(a.shape, as_axes(kind.name, axis, a.ndim), keepdims)
            return broadcast_to(initial, shape).copy()
    a = with_dtype(a, dtype)
    mask = _kept(a, where, skips_nan)
    y = kind.reduce(a if mask is None else _filled(a, mask, kind.identity), axis, keepdims=keepdims)
    if initial is not None:
        return kind.combine(y, initial)
    if kind.needs_initial:
        return _filled(y, constant(np.any, mask, axis, keepdims=keepdims), math.nan)
    return y


def _choose(
    kind: _Reduction,
    skips_nan: bool,
    a: Variable,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce(kind, skips_nan, a, axis, keepdims=keepdims, initial=initial, where=where)


def _count(mask: Variable, axis: Any, keepdims: bool, dtype: Any) -> Variable:
    return constant(np.sum, mask, axis, working_dtype(dtype), keepdims=keepdims)


def _mean_of(a: Variable, mask: Variable, axis: Any, keepdims: bool) -> Variable:
    total = averaging.sum(_filled(cast(a, working_dtype(a.dtype)), mask, 0), axis, keepdims)
    return cast(total / _count(mask, axis, keepdims, a.dtype), a.dtype)


def _mean(
    skips_nan: bool,
    a: Variable,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
) -> Variable:
    a = with_dtype(a, dtype)
    if (mask := _kept(a, where, skips_nan)) is None:
        return averaging.average(a, axis, keepdims=keepdims)
    return _mean_of(a, mask, axis, keepdims)


def _spread(
    is_root: bool,
    skips_nan: bool,
    a: Variable,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: float | None = None,
) -> Any:
    if correction is not None and ddof:
        raise ValueError("Give `ddof` or `correction`, not both.")
    a, ddof = with_dtype(a, dtype), ddof if correction is None else correction
    measure = variance.std if is_root else variance.var
    if (mask := _kept(a, where, skips_nan)) is None:
        return with_dtype(measure(a, axis, ddof=ddof, keepdims=keepdims), dtype)
    # The mean takes the place of what is left out, since it adds nothing to the spread.
    y = measure(_filled(a, mask, _mean_of(a, mask, axis, True)), axis, ddof=0, keepdims=keepdims)
    freedom = _count(mask, axis, keepdims, y.dtype) - ddof
    has_freedom = freedom > 0
    factor = a.size // max(y.size, 1) / _filled(freedom, has_freedom, 1)
    y = y * cast(sqrt(factor) if is_root else factor, y.dtype)
    # NumPy divides by 0 there. As a constant, that puts no NaN in the others' gradients.
    undefined = (
        math.nan if skips_nan else constant(np.where, as_variable(y > 0), math.inf, math.nan)
    )
    return with_dtype(_filled(y, has_freedom, stored_like("var", y, undefined)[1]), dtype)


for _kind, _adapter, _ufunc, _skipping, *_functions in (
    (_SUM, _reduce, np.add, np.nansum, np.sum),
    (_PROD, _reduce, np.multiply, np.nanprod, np.prod),
    (_MAX, _choose, np.maximum, np.nanmax, np.max, np.amax),
    (_MIN, _choose, np.minimum, np.nanmin, np.min, np.amin),
):
    implements(*_functions)(functools.partial(_adapter, _kind, False))
    implements(_skipping)(functools.partial(_adapter, _kind, True))
    # NumPy passes all but the array to a ufunc's method by keyword.
    implements(_ufunc.reduce)(functools.partial(_reduce, _kind, False, axis=0))
implements(np.logaddexp.reduce)(functools.partial(_reduce, _LOG_SUM, False, axis=0))
implements(np.fmax.reduce)(functools.partial(_reduce, _MAX, True, axis=0))
implements(np.fmin.reduce)(functools.partial(_reduce, _MIN, True, axis=0))
implements(np.mean)(functools.partial(_mean, False))
implements(np.nanmean)(functools.partial(_mean, True))
implements(np.var)(functools.partial(_spread, False, False))
implements(np.nanvar)(functools.partial(_spread, False, True))
implements(np.std)(functools.partial(_spread, True, False))
implements(np.nanstd)(functools.partial(_spread, True, True))


@implements(np.ptp)
def _ptp(a: Variable, axis: Any = None, *, keepdims: bool = False) -> Variable:
    return extremes.max(a, axis, keepdims) - extremes.min(a, axis, keepdims)


@implements(np.trace)
def _trace(
    a: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Variable:
    return averaging.sum(with_dtype(diagonal(a, offset, axis1, axis2), dtype), -1)


@implements(np.linalg.trace)
def _last_trace(x: Variable, *, offset: int = 0, dtype: Any = None) -> Variable:
    return _trace(x, offset, -2, -1, dtype)

"""Evenly spaced numbers between ends that may be Variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_integer
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import has_fractions, implements
from chainer_lite.autograd.ops.shaping import broadcast_to
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.numpy_adapters.operands import (
    as_arrays,
    require,
    together,
    with_dtype,
    with_ndim,
)


def _column(values: Any, beside: Variable) -> Any:
    """A vector along a new first axis."""
    return beside.device.send(values.reshape(len(values), *(1,) * beside.ndim))


def _steps(start: Variable, stop: Variable, num: int, endpoint: bool) -> tuple[Variable, Variable]:
    """The numbers along a new first axis, rounded as NumPy's are, and the step between them."""
    if (num := as_integer("linspace", "num", num)) < 0:
        raise InvalidType(f"linspace: num must not be negative, but is {num}.")
    span, count = stop - start, num - bool(endpoint)
    step = span / max(count, 1)
    y = step * _column(np.arange(num, dtype=float), step) + start
    if endpoint and num > 1:
        y = concat([y[:-1], broadcast_to(stop, (1, *step.shape))], 0)
    return y, step if count > 0 else span * math.nan


@implements(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Variable | tuple[Variable, Variable]:
    start, stop = together(start, stop)
    y, step = _steps(start, stop, num, endpoint)
    y = with_dtype(moveaxis(y, 0, axis), dtype)
    return (y, step) if retstep else y


@implements(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Variable:
    if type(base) in (int, float) and has_fractions([start, stop]):
        start, stop = together(start, stop)
    else:
        start, stop, base = as_arrays(start, stop, base)
        start = with_ndim(start, base.ndim)
    return with_dtype(moveaxis(base ** _steps(start, stop, num, endpoint)[0], 0, axis), dtype)


@implements(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Variable:
    start, stop = as_arrays(start, stop)
    for end in (start, stop):
        require(end != 0, "geomspace: start and stop must not be 0.")
    sign: Any = np.sign(start)
    first, last = start / sign, stop / sign
    fractions = np.linspace(0, 1, num, endpoint)
    # Powers of both, so that the ends are exact.
    y = sign * first ** _column(1 - fractions, last) * last ** _column(fractions, last)
    return with_dtype(moveaxis(y, 0, axis), dtype)

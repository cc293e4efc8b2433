"""Special functions that are made of logarithms and exponentials."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import scipy.special

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checks import as_axes
from chainer_lite.autograd.numpy_dispatch import implements, on_arrays
from chainer_lite.autograd.ops.averaging import Sum, reduced_shape
from chainer_lite.autograd.ops.shaping import reshape, spread_to
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.functions.activation.softmax import LogSoftmax, Softmax
from chainer_lite.functions.math.logsumexp import logsumexp
from chainer_lite.functions.numpy_adapters.operands import together, with_ndim
from chainer_lite.kernels.special import pointwise as kernels
from chainer_lite.scipy.special.hypergeometric import hyp1f1
from chainer_lite.scipy.special.pointwise import (
    Special,
    check_real,
    choose,
    constant,
    exp,
    log,
    log1p,
    number,
    of_scipy,
    quotient,
    reciprocal,
    ufunc,
    with_value,
)

expit: Special = of_scipy("expit", lambda y, x: y * expit(-x))
log_expit = ufunc("log_expit", lambda y, x: expit(-x))
logit = ufunc("logit", lambda y, x: reciprocal(x * (1 - x)))
xlogy = ufunc("xlogy", lambda z, x, y: log(y), lambda z, x, y: quotient()(x, y))
xlog1py = ufunc("xlog1py", lambda z, x, y: log1p(y), lambda z, x, y: quotient()(x, 1 + y))
ufunc("log1p", lambda y, x: reciprocal(1 + x))
ufunc("expm1", lambda y, x: exp(x))
ufunc("entr", lambda y, x: -1 - log(x))
ufunc("rel_entr", lambda z, x, y: 1 + log(quotient()(x, y)), lambda z, x, y: -quotient()(x, y))
ufunc("kl_div", lambda z, x, y: log(quotient()(x, y)), lambda z, x, y: 1 - quotient()(x, y))


def _exprel_slope(x: Variable) -> Variable:
    return hyp1f1(number(2, x), number(3, x), x) / 2


def _boxcox_by_power(log_x: Variable, power: Variable) -> Variable:
    is_zero = log_x == -math.inf
    log_x = choose(is_zero, 0, log_x)
    at_zero = quotient(2)(number(1, power), choose(is_zero, power, 1))
    return choose(is_zero, at_zero, log_x * log_x * _exprel_slope(power * log_x))


ufunc("exprel", lambda y, x: _exprel_slope(x))
ufunc("boxcox", lambda y, x, p: x ** (p - 1), lambda y, x, p: _boxcox_by_power(log(x), p))
ufunc("boxcox1p", lambda y, x, p: (1 + x) ** (p - 1), lambda y, x, p: _boxcox_by_power(log1p(x), p))

_weighted_exp = Special(
    "weighted_exp", kernels.weighted_exp, (lambda y, weight, x: exp(x), lambda y, weight, x: y)
)


def _from_the_end(axes: Shape, ndim: int) -> Shape:
    """The same axes, whatever `vmap` puts in front of them."""
    return tuple([axis - ndim for axis in axes])


def _weighted_logsumexp(a: Variable, b: Variable, axes: Shape) -> Variable:
    counted = choose(b == 0, -math.inf, a)
    peak = constant(np.max, counted, axis=axes, keepdims=True)
    terms = _weighted_exp(b, a - choose(on_arrays(np.isinf, peak), 0, peak))
    total = Sum(axes, keepdims=False).of(terms)
    is_empty = constant(np.max, a, axis=axes) == -math.inf
    return log(abs(choose(is_empty, 1, total)))


@implements(scipy.special.logsumexp)
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Variable | tuple[Variable, Variable]:
    operands = together(a) if b is None else together(a, b)
    check_real("scipy.special.logsumexp", *operands)
    shape = np.broadcast_shapes((1,), *[x.shape for x in operands])
    a, b, *_ = *[spread_to(x, shape) for x in operands], None
    axes = as_axes("logsumexp", axis, len(shape))
    value, sign = map(
        as_variable,
        without_gradient(kernels.logsumexp, _from_the_end(axes, len(shape)), a, b, lift=stackwise),
    )
    if b is not None and not return_sign:
        value = choose(sign < 0, math.nan, value)
    is_weighted = b is not None and a.size > 0
    y = with_value(_weighted_logsumexp(a, b, axes) if is_weighted else logsumexp(a, axes), value)
    if keepdims:
        y, sign = (reshape(x, reduced_shape(shape, axes, True)) for x in (y, sign))
    return (y, sign) if return_sign else y


def _normalized(name: str, op: type[Softmax | LogSoftmax], x: Any, axis: Any = None) -> Variable:
    (given,) = together(x)
    check_real(f"scipy.special.{name}", given)
    x = with_ndim(given, 1)
    axes = as_axes(name, axis, x.ndim)
    value = without_gradient(
        kernels.along_axes, name, _from_the_end(axes, x.ndim), x, lift=stackwise
    )
    y = with_value(op(axes).of(x), value)
    return y if given.ndim else reshape(y, ())


implements(scipy.special.softmax)(functools.partial(_normalized, "softmax", Softmax))
implements(scipy.special.log_softmax)(functools.partial(_normalized, "log_softmax", LogSoftmax))

"""The gamma and beta functions, and those that are made of them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import scipy.special

from chainer_lite.autograd.numpy_dispatch import has_no_gradient, implements
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.math.trigonometric import cos, sin
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.kernels.special import pointwise as kernels
from chainer_lite.scipy.special.pointwise import (
    Special,
    check_real,
    choose,
    constant,
    in_double,
    number,
    of_scipy,
    ufunc,
)

polygamma: Special = of_scipy("polygamma", "n", lambda y, n, x: polygamma(n + 1, x))
digamma = of_scipy("psi", lambda y, x: polygamma(number(1, x), x), takes_complex=True)
gammaln = of_scipy("gammaln", lambda y, x: digamma(x))
gamma = ufunc("gamma", lambda y, x: y * digamma(x), takes_complex=True)
ufunc("loggamma", lambda y, x: digamma(x), takes_complex=True)
has_no_gradient(scipy.special.gammasgn)


def _rgamma_slope(y: Variable, x: Variable) -> Variable:
    # On the left, the reflection formula has no poles to cancel.
    is_left = x < 0.5
    left = choose(is_left, x, 0)
    whole = constant(np.rint, left)
    angle, sign = math.pi * (left - whole), 1 - 2 * constant(np.remainder, whole, 2)
    reflected = sign * gamma(1 - left) * (cos(angle) - sin(angle) * digamma(1 - left) / math.pi)
    return choose(is_left, reflected, -y * digamma(choose(is_left, 1, x)))


_rgamma = ufunc("rgamma", _rgamma_slope)


@functools.cache
def _step(order: int = 0) -> Special:
    """`polygamma(order, x + step) - polygamma(order, x)`."""
    partials = (
        lambda y, x, step: _step(order + 1)(x, step),
        lambda y, x, step: polygamma(number(order + 1, x), x + step),
    )
    return Special("polygamma_step", kernels.polygamma_step, partials, (order,))


betaln = ufunc("betaln", lambda y, a, b: -_step()(a, b), lambda y, a, b: -_step()(b, a))
ufunc("beta", lambda y, a, b: -y * _step()(a, b), lambda y, a, b: -y * _step()(b, a))


def _is_pole(x: Variable) -> Any:
    return (x <= 0) & (x == constant(np.rint, x))


def _ratio_slope(y: Variable, z: Variable, m: Variable, divisor: Variable) -> Variable:
    """The derivative by z of y, or `poch(z, m) / gamma(divisor)`, at poles of gamma too."""
    is_zero, is_finite = _is_pole(z) & ~_is_pole(z + m), _is_pole(z) & _is_pole(z + m)
    mirrored = choose(is_finite, 1 - z, choose(is_zero, 1, z))
    elsewhere = y * _step()(mirrored, choose(is_finite, -m, choose(is_zero, 1, m)))
    top, bottom = choose(is_zero, z + m, 1), choose(is_zero, z, 1)
    inverse = _rgamma(bottom)
    at_zero = gamma(top) * (digamma(top) * inverse + _rgamma_slope(inverse, bottom))
    return choose(is_zero, at_zero * _rgamma(choose(is_zero, divisor, 1)), elsewhere)


ufunc(
    "poch", lambda y, z, m: _ratio_slope(y, z, m, number(1, z)), lambda y, z, m: y * digamma(z + m)
)
_binom = ufunc(
    "binom",
    lambda y, n, k: _ratio_slope(y, n - k + 1, k, k + 1),
    lambda y, n, k: y * _step()(k + 1, n - 2 * k),
)


@implements(scipy.special.polygamma)
def _polygamma(n: Any, x: Any) -> Variable:
    return polygamma(*in_double(n, x))


_hurwitz: Special = of_scipy("zeta", "x", lambda y, x, q: -x * _hurwitz(x + 1, q))


@implements(scipy.special.zeta)
def _zeta(x: Any, q: Any = None) -> Variable:
    if q is None:
        raise TypeError("scipy.special.zeta has no rule for its derivative by `x`.")
    return _hurwitz(*together(x, q))


def _multigammaln_values(d: int, a: Any) -> Any:
    return kernels.library_function("multigammaln", a)(a, d)


@implements(scipy.special.multigammaln)
def _multigammaln(a: Any, d: int) -> Variable:
    def partial(y: Variable, a: Variable) -> Variable:
        return sum([digamma(a - j / 2) for j in range(1, int(d))], digamma(a))

    special = Special("scipy.special.multigammaln", _multigammaln_values, (partial,), (d,))
    return special(*in_double(a))


@implements(scipy.special.factorial)
def _factorial(n: Any) -> Variable:
    (n,) = in_double(n)
    check_real("scipy.special.factorial", n)
    return choose(n < 0, 0, gamma(choose(n < 0, 0, n) + 1))


@implements(scipy.special.comb)
def _comb(N: Any, k: Any) -> Variable:
    N, k = together(N, k)
    check_real("scipy.special.comb", N)
    is_possible = (k <= N) & (k >= 0)
    return choose(is_possible, _binom(choose(is_possible, N, 1), choose(is_possible, k, 0)), 0)

"""Hypergeometric functions, and the integrals and polynomials that are cases of them."""

from __future__ import annotations

import functools
import math
from typing import Any

import scipy.special

from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.complex_parts import imag
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.kernels.special import pointwise as kernels
from chainer_lite.scipy.special.pointwise import (
    Special,
    as_complex,
    exp,
    in_double,
    number,
    of_scipy,
    times,
    ufunc,
)

hyp1f1: Special = ufunc(
    "hyp1f1", "a", "b", lambda y, a, b, x: times(a / b, hyp1f1(a + 1, b + 1, x))
)
hyp2f1: Special = ufunc(
    "hyp2f1", "a", "b", "c", lambda y, a, b, c, z: times(a * b / c, hyp2f1(a + 1, b + 1, c + 1, z))
)


def _elliptic_slope(a: float, m: Variable) -> Variable:
    # The usual forms in K and E are 0 / 0 at m = 0.
    return math.pi / 8 * hyp2f1(number(a, m), number(1.5, m), number(2, m), m)


ufunc("ellipk", lambda y, m: _elliptic_slope(1.5, m))
ufunc("ellipe", lambda y, m: -_elliptic_slope(0.5, m))
ufunc("expi", lambda y, x: exp(x) / x, takes_complex=True)
ufunc("exp1", lambda y, x: -exp(-x) / x, takes_complex=True)
ufunc("erfi", lambda y, x: 2 / math.sqrt(math.pi) * exp(x * x), takes_complex=True)


@functools.cache
def _legendre(order: int) -> Special:
    partials = ("n", lambda y, n, x: _legendre(order + 1)(n, x))
    return Special("scipy.special.eval_legendre", kernels.legendre, partials, (order,))


@implements("scipy.special.eval_legendre")
def _eval_legendre(n: Any, x: Any) -> Variable:
    return _legendre(0)(*together(n, x))


@functools.cache
def _faddeeva(order: int) -> Special:
    partials = (lambda y, z: _faddeeva(order + 1)(z),)
    return Special("scipy.special.wofz", kernels.faddeeva, partials, (order,), takes_complex=True)


_wofz = of_scipy("wofz", lambda y, z: _faddeeva(1)(z), takes_complex=True)
ufunc("dawsn", lambda y, x: math.sqrt(math.pi) / 2 * imag(_faddeeva(1)(as_complex(x))))


@functools.cache
def _voigt(by_x: int, by_gamma: int) -> Special:
    partials = (
        lambda y, *args: _voigt(by_x + 1, by_gamma)(*args),
        lambda y, *args: args[1] * _voigt(by_x + 2, by_gamma)(*args),  # by the heat equation
        lambda y, *args: _voigt(by_x, by_gamma + 1)(*args),
    )
    return Special("scipy.special.voigt_profile", kernels.voigt, partials, (by_x, by_gamma))


ufunc("voigt_profile", *_voigt(0, 0).partials)


@implements("scipy.special.wofz")
def _wofz_of_any(z: Variable) -> Variable:
    return _wofz(as_complex(z))


def _lambert_values(k: int, tol: float, z: Any) -> Any:
    return kernels.library_function("lambertw", z)(z, k, tol)


@implements(scipy.special.lambertw)
def _lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Variable:
    if not isinstance(k, int):
        raise TypeError("scipy.special.lambertw: with a derivative, `k` must be one Python int.")
    partials = (lambda w, z: exp(-w) / (1 + w),)
    special = Special("scipy.special.lambertw", _lambert_values, partials, (k, tol), True)
    return special(as_complex(in_double(z)[0]))

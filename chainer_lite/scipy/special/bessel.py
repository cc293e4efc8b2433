"""Bessel functions. Their derivatives are sums of neighbouring orders, so none divides by x."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.special

from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.numpy_adapters.operands import in_one_precision
from chainer_lite.kernels.special.pointwise import check_on_cpu
from chainer_lite.scipy.special.pointwise import (
    Special,
    as_complex,
    constant,
    in_double,
    number,
    of_scipy,
    ufunc,
)


def _difference(function: Special, v: Variable, z: Variable) -> Variable:
    return (function(v - 1, z) - function(v + 1, z)) / 2


def _mean(function: Special, v: Variable, z: Variable) -> Variable:
    return (function(v - 1, z) + function(v + 1, z)) / 2


def _sign(x: Variable) -> Variable:
    return constant(np.sign, x)


jv: Special = ufunc("jv", "v", lambda y, v, z: _difference(jv, v, z), takes_complex=True)
yv: Special = ufunc("yv", "v", lambda y, v, z: _difference(yv, v, z), takes_complex=True)
iv: Special = ufunc("iv", "v", lambda y, v, z: _mean(iv, v, z), takes_complex=True)
kv: Special = ufunc("kv", "v", lambda y, v, z: -_mean(kv, v, z), takes_complex=True)
ive: Special = ufunc("ive", "v", lambda y, v, x: _mean(ive, v, x) - _sign(x) * y)
kve: Special = ufunc("kve", "v", lambda y, v, z: y - _mean(kve, v, z), takes_complex=True)

# SciPy truncates the order of these two.
ufunc("yn", "n", lambda y, n, x: _difference(yv, constant(np.trunc, n), x))
ufunc("kn", "n", lambda y, n, x: -_mean(kv, constant(np.trunc, n), x))

j0: Special = ufunc("j0", lambda y, x: -j1(x))
y0: Special = ufunc("y0", lambda y, x: -y1(x))
i0: Special = ufunc("i0", lambda y, x: i1(x))
k0: Special = ufunc("k0", lambda y, x: -k1(x))
i0e: Special = ufunc("i0e", lambda y, x: i1e(x) - _sign(x) * y)
k0e: Special = ufunc("k0e", lambda y, x: y - k1e(x))
j1: Special = ufunc("j1", lambda y, x: _difference(jv, number(1, x), x))
y1: Special = ufunc("y1", lambda y, x: _difference(yv, number(1, x), x))
i1: Special = ufunc("i1", lambda y, x: _mean(iv, number(1, x), x))
k1: Special = ufunc("k1", lambda y, x: -_mean(kv, number(1, x), x))
i1e: Special = ufunc("i1e", lambda y, x: _mean(ive, number(1, x), x) - _sign(x) * y)
k1e: Special = ufunc("k1e", lambda y, x: y - _mean(kve, number(1, x), x))


def _add_hankel(name: str) -> None:
    special: Special = of_scipy(
        name, "v", lambda y, v, z: _difference(special, v, z), takes_complex=True
    )

    @implements(special.name)
    def adapter(v: Any, z: Any) -> Variable:
        v, z = in_one_precision(v, z)
        return special(v, as_complex(z))


_add_hankel("hankel1")
_add_hankel("hankel2")


def _spherical_values(name: str, derivative: bool, n: Array, z: Array) -> Any:
    check_on_cpu(f"scipy.special.{name}", z)
    return getattr(scipy.special, name)(n, z, derivative)


def _add_spherical(name: str, below: int, above: int, widens: bool = True) -> None:
    """`below` and `above` are the signs of the neighbouring orders in the derivative."""

    @functools.cache
    def function(derivative: bool) -> Special:
        def partial(y: Variable, n: Variable, z: Variable) -> Variable:
            n = constant(np.trunc, n)
            weight = cast(n / (2 * n + 1), z.dtype)
            lower = special(abs(n - 1), z)  # its weight is 0 at n = 0, and order -1 would give NaN
            return below * weight * lower + above * (1 - weight) * special(n + 1, z)

        constants = (name, derivative)
        special = Special(
            f"scipy.special.{name}",
            _spherical_values,
            ("n", partial),
            constants,
            takes_complex=True,
        )
        return special

    @implements(getattr(scipy.special, name))
    def adapter(n: Any, z: Any, derivative: bool = False) -> Variable:
        y = function(bool(derivative))(*in_double(n, z))
        is_single = getattr(z, "dtype", None) in (np.float32, np.complex64)
        return cast(y, z.dtype) if is_single and not widens else y


_add_spherical("spherical_jn", 1, -1)
_add_spherical("spherical_yn", 1, -1)
_add_spherical("spherical_in", 1, 1)
_add_spherical("spherical_kn", -1, -1, widens=False)  # SciPy keeps only this one in float32

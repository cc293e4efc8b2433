"""Kernels that take complex arrays apart, and put them together."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, array_module, force_array
from chainer_lite.backends.dtypes import complex_dtype
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def real_part(z: Array) -> Array:
    return z.real.copy()


@kernel(PURE, "numpy cupy")
def imaginary_part(z: Array) -> Array:
    return z.imag.copy()


@kernel(PURE, "numpy cupy")
def conjugate(z: Array) -> Array:
    return force_array(array_module(z).conjugate(z))


@kernel(PURE, "numpy cupy")
def from_parts(x: Array, y: Array) -> Array:
    """`x + 1j * y` for one shape, without the NaN that the product makes of an infinite y."""
    z = array_module(x).empty(x.shape, complex_dtype(x.dtype))
    z.real, z.imag = x, y
    return z


@kernel(PURE, "numpy cupy")
def times_minus_i(y: Array) -> Array:
    z = array_module(y).zeros(y.shape, complex_dtype(y.dtype))
    z.imag = -y
    return z

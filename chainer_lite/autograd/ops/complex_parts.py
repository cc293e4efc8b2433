"""Ops that take complex numbers apart, and put them together.

They are linear over the reals. A gradient `g` acts on a tangent `t` as `Re(sum(g * t))`, with no
conjugate, and each `vjp` is the transpose under that pairing. So the gradient of a real `L` at
`z = x + iy` is `dL/dx - i dL/dy`, and a holomorphic op's `vjp` is the same as for real numbers.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checks import any_input, check_same_dtype, float_input
from chainer_lite.autograd.linear import LinearOp, zeros_like
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.shaping import Real, cast, spread_to
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_complex, working_dtype
from chainer_lite.kernels.arrays import complex_parts

__all__ = ["Conj", "FromParts", "Imag", "Real", "conj", "from_parts", "imag", "real"]


class Imag(LinearOp):
    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, z: Array) -> Array:
        return complex_parts.imaginary_part(z)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (_TimesMinusI().of(gy),)


class _TimesMinusI(LinearOp):
    """`-1j * y` for a real y. Its real part is 0 even where y is not finite."""

    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, y: Array) -> Array:
        return complex_parts.times_minus_i(y)

    def vjp(self, wanted: Wanted, gz: Operand) -> Gradients:
        return (Imag().of(gz),)


class Conj(LinearOp):
    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, z: Array) -> Array:
        return complex_parts.conjugate(z)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Conj().of(gy),)


class FromParts(LinearOp):
    """`x + iy`, from float32 or float64 arrays of one shape."""

    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, x: Array, y: Array) -> Array:
        return complex_parts.from_parts(x, y)

    def vjp(self, wanted: Wanted, gz: Operand) -> Gradients:
        gx = Real().of(gz) if 0 in wanted else None
        return gx, Imag().of(Conj().of(gz)) if 1 in wanted else None


def real(z: Operand) -> Variable:
    """The real part. A real input is returned as it is."""
    z = any_input("real", "z", z)
    return Real().of(z) if is_complex(z.dtype) else z


def imag(z: Operand) -> Variable:
    """The imaginary part, which is zero for a real input."""
    z = any_input("imag", "z", z)
    return Imag().of(z) if is_complex(z.dtype) else zeros_like(z, z.device)


def conj(z: Operand) -> Variable:
    """The complex conjugate. A real input is returned as it is."""
    z = any_input("conj", "z", z)
    return Conj().of(z) if is_complex(z.dtype) else z


def from_parts(x: Operand, y: Operand) -> Variable:
    """`x + iy`, from floats of one dtype that broadcast together."""
    x, y = float_input("from_parts", "x", x), float_input("from_parts", "y", y)
    check_same_dtype("from_parts", x=x, y=y)
    shape, dtype = np.broadcast_shapes(x.shape, y.shape), working_dtype(x.dtype)
    return FromParts().of(spread_to(cast(x, dtype), shape), spread_to(cast(y, dtype), shape))

"""Fourier transforms of complex arrays, given as their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Sequence

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checks import check_same_dtype, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.joining import zeros_for_missing
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.signal import fourier


class FFT(LinearOp):
    inverse: bool
    divided: bool  # by the length

    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, real: Array, imag: Array) -> tuple[Array, Array]:
        return fourier.transform_parts(real, imag, self.inverse, self.divided)

    def vjp(self, wanted: Wanted, *gys: Operand) -> Gradients:
        return FFT(not self.inverse, self.divided).all_of(*zeros_for_missing(gys))


def _transform(op: str, x: Sequence[Operand], inverse: bool) -> tuple[Variable, ...]:
    try:
        real, imag = x
    except (TypeError, ValueError):
        raise InvalidType(f"{op}: x must be a pair (real, imag) of arrays or Variables.") from None
    real, imag = float_input(op, "real", real), float_input(op, "imag", imag)
    check_same_dtype(op, real=real, imag=imag)
    if real.shape != imag.shape or real.ndim == 0:
        raise InvalidType(
            f"{op}: both parts must have the same shape, with at least one axis "
            f"(real: {real.shape}, imag: {imag.shape})."
        )
    return FFT(inverse, divided=inverse).apply((real, imag))


def fft(x: Sequence[Operand]) -> tuple[Variable, ...]:
    """The discrete Fourier transform along the last axis, from and to a pair (real, imag)."""
    return _transform("fft", x, inverse=False)


def ifft(x: Sequence[Operand]) -> tuple[Variable, ...]:
    """The inverse of `fft`, from and to a pair (real, imag). It divides by the length."""
    return _transform("ifft", x, inverse=True)

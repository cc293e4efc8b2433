"""Discrete Fourier transforms of real and complex Variables, one axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.checks import as_axis, as_integer, check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import complex_dtype, is_complex, working_dtype
from chainer_lite.functions.array.padding import PadConstant
from chainer_lite.functions.operands import at
from chainer_lite.kernels.signal import fourier
from chainer_lite.kernels.signal.fourier import Transform

Step = tuple[int, int | None]  # an axis, and the signal's length along it. None is the default.


class ComplexToComplex(LinearOp):
    """`fft` or `ifft`. Their matrices are symmetric, so each is its own transpose."""

    transform: Transform

    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, z: Array) -> Array:
        return fourier.complex_to_complex(z, self.transform)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (self.fresh().of(gy),)


class _OfHalfSpectrum(LinearOp):
    transform: Transform
    doubled: bool  # whether a bin that stands for its mirror image too counts twice

    makes_new_gradients = True
    batch = as_a_stack


class RealToComplex(_OfHalfSpectrum):
    """`rfft` or `ihfft`, unless it is doubled."""

    def compute(self, x: Array) -> Array:
        return fourier.real_to_complex(x, self.transform, self.doubled)

    def vjp(self, wanted: Wanted, gz: Operand) -> Gradients:
        return (ComplexToReal(self.transform, self.doubled).of(gz),)


class ComplexToReal(_OfHalfSpectrum):
    """`hfft` or `irfft`, if it is doubled."""

    def compute(self, z: Array) -> Array:
        return fourier.complex_to_real(z, self.transform, self.doubled)

    def vjp(self, wanted: Wanted, gx: Operand) -> Gradients:
        return (RealToComplex(self.transform, self.doubled).of(gx),)


def resized(x: Variable, axis: int, length: int) -> Variable:
    """`x` cropped, or padded with zeros, at the end of an axis that is counted from the front."""
    missing = length - x.shape[axis]
    if missing <= 0:
        return at(x, axis, slice(length)) if missing else x
    widths = tuple([(0, missing * (one == axis)) for one in range(x.ndim)])
    return PadConstant(widths, ((0, 0),) * x.ndim).of(x)


def as_length(op: str, n: Any, default: int) -> int:
    length = default if n is None else as_integer(op, "the number of points", n)
    if length < 1:
        raise InvalidType(f"{op}: the number of points must be at least 1, but is {length}.")
    return length


def as_norm(op: str, norm: str | None) -> str:
    check_choice(op, "norm", norm, None, "backward", "ortho", "forward")
    return norm or "backward"


class Fourier(NamedTuple):
    """A function of `numpy.fft` or `scipy.fft`. Its name says which transform it is."""

    name: str
    norm: str | None
    by_scipy: bool = False
    workers: int | None = None  # SciPy's threads

    @property
    def takes_reals(self) -> bool:
        return self.name.startswith(("rfft", "ihfft"))

    @property
    def gives_reals(self) -> bool:
        return self.name.startswith(("irfft", "hfft"))

    def of(self, x: Variable, steps: Sequence[Step]) -> Variable:
        """Transform along each axis. The last of them is the one with half a spectrum, if any.

        The order is NumPy's, which matters where an axis is repeated.
        """
        if not steps:
            raise InvalidType(f"{self.name}: there is no axis to transform (x: {x.shape}).")
        *others, last = [(as_axis(self.name, axis, x.ndim), n) for axis, n in steps]
        if self.gives_reals:
            for step in others:
                x = self._to_complex(x, *step)
            return self._to_real(x, *last)
        x = self._from_real(x, *last) if self.takes_reals else self._to_complex(x, *last)
        for step in reversed(others):
            x = self._to_complex(x, *step)
        return x

    def _along(self, x: Variable, axis: int, n: Any, default: int) -> Transform:
        length, norm = as_length(self.name, n, default), as_norm(self.name, self.norm)
        inverse = self.name.startswith("i")
        return Transform(axis - x.ndim, length, inverse, norm, self.by_scipy, self.workers)

    def _to_complex(self, x: Variable, axis: int, n: Any) -> Variable:
        transform = self._along(x, axis, n, x.shape[axis])
        z = cast(resized(x, axis, transform.length), complex_dtype(x.dtype))
        return ComplexToComplex(transform).of(z)

    def _from_real(self, x: Variable, axis: int, n: Any) -> Variable:
        if is_complex(x.dtype):
            raise TypeError(f"{self.name}: the input must be real, but is {x.dtype}.")
        transform = self._along(x, axis, n, x.shape[axis])
        x = cast(resized(x, axis, transform.length), working_dtype(x.dtype))
        return RealToComplex(transform, doubled=False).of(x)

    def _to_real(self, x: Variable, axis: int, n: Any) -> Variable:
        transform = self._along(x, axis, n, 2 * (x.shape[axis] - 1))
        z = cast(resized(x, axis, transform.length // 2 + 1), complex_dtype(x.dtype))
        return ComplexToReal(transform, doubled=True).of(z)

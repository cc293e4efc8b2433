"""The convolution of whole signals, which NumPy's and SciPy's functions share."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.shaping import cast, reshape, summed_to
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.array.axes import Flip
from chainer_lite.kernels.signal import convolution
from chainer_lite.kernels.signal.convolution import Window


def flipped(x: Any, count: int) -> Any:
    """`x` reversed along its last `count` axes."""
    return Flip(tuple(range(x.ndim - count, x.ndim))).of(x)


def with_batch_axes(inputs: Inputs, axes: BatchAxes) -> list[Variable]:
    """The inputs of a `batch` rule, where each shared one has a batch axis of length 1."""
    pairs = zip(inputs, axes, strict=True)
    return [x if axis == 0 else reshape(x, (1, *x.shape)) for x, axis in pairs]


class Convolve(BilinearOp):
    """A window of the convolution along the last axes. The other axes broadcast.

    Each gradient is another such window, which the same routine computes at a like cost.
    """

    window: Window
    routine: str

    def compute(self, a: Array, b: Array) -> Array:
        return convolution.convolve(a, b, self.window, self.routine)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand) -> Gradients:
        ga = self.transposed(gy, b, a.shape) if 0 in wanted else None
        return ga, self.transposed(gy, a, b.shape) if 1 in wanted else None

    def transposed(self, gy: Operand, other: Operand, shape: Shape) -> Any:
        """The gradient of the factor of this shape: `g[i] = sum(gy[j] * other[start + j - i])`."""
        count = len(self.window.shape)
        lengths = other.shape[-count:]
        start = tuple([k - 1 - at for k, at in zip(lengths, self.window.start, strict=True)])
        op = Convolve(Window(start, shape[-count:]), self.routine)
        return summed_to(op.of(gy, flipped(other, count)), shape)  # type: ignore[arg-type]

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return self.fresh().apply(with_batch_axes(inputs, axes))


def widely(op: Convolve, a: Variable, b: Variable) -> Variable:
    dtype = working_dtype(a.dtype)
    return op.of(cast(a, dtype), cast(b, dtype))

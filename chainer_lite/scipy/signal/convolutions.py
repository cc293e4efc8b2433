"""Convolutions and correlations of whole signals."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.signal

from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.checks import as_axes, check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.numpy_dispatch import follows_numpy, has_fractions, implements
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.shaping import SumTo, cast, reshape, spread_to, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import FLOAT64, is_inexact, working_dtype
from chainer_lite.functions.array.axes import Flip
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.padding import pad
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.kernels.signal import convolution
from chainer_lite.kernels.signal.convolution import Window, covers, window_of

_PADDING_OF = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def flipped(x: Any, count: int) -> Any:
    """`x` reversed along its last `count` axes."""
    return Flip(tuple(range(x.ndim - count, x.ndim))).of(x)


def with_batch_axes(inputs: Inputs, axes: BatchAxes) -> list[Variable]:
    """The inputs of a `batch` rule, where each shared one has a batch axis of length 1."""
    pairs = zip(inputs, axes, strict=True)
    return [x if axis == 0 else reshape(x, (1, *x.shape)) for x, axis in pairs]


def summed_to(x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else SumTo(shape).of(x)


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
        return summed_to(op.of(gy, flipped(other, count)), shape)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return self.fresh().apply(with_batch_axes(inputs, axes))


def _signals(op: str, in1: Any, in2: Any, mode: str) -> list[Variable]:
    check_choice(op, "mode", mode, "full", "same", "valid")
    a, b = signals = together(in1, in2)
    if a.ndim != b.ndim or not (a.size and b.size):
        raise InvalidType(
            f"{op}: the signals must have as many axes as each other, and not be empty "
            f"(in1: {a.shape}, in2: {b.shape})."
        )
    return signals


def _checked_window(op: str, mode: str, first: Shape, second: Shape) -> Window:
    if mode == "valid" and not (covers(first, second) or covers(second, first)):
        raise InvalidType(
            f"{op}: in mode 'valid' one signal must be at least as large as the other along each "
            f"axis, but their lengths are {first} and {second}."
        )
    return window_of(mode, first, second)


def _widely(op: Convolve, a: Variable, b: Variable) -> Variable:
    dtype = working_dtype(a.dtype)
    return op.of(cast(a, dtype), cast(b, dtype))


def _by_method(op: str, a: Variable, b: Variable, mode: str, method: str) -> Variable:
    check_choice(op, "method", method, "auto", "direct", "fft")
    if a.ndim == 0:
        return a * b
    window = _checked_window(op, mode, a.shape, b.shape)
    if method == "auto":  # chosen once, or a gradient could have an FFT's rounding unasked
        blanks = [np.broadcast_to(np.zeros((), working_dtype(x.dtype)), x.shape) for x in (a, b)]
        method = scipy.signal.choose_conv_method(*blanks, mode)
    routine = "fftconvolve" if method == "fft" else "direct"
    return cast(_widely(Convolve(window, routine), a, b), a.dtype)


@implements(scipy.signal.convolve)
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Variable:
    a, b = _signals("convolve", in1, in2, mode)
    return _by_method("convolve", a, b, mode, method)


@implements(scipy.signal.correlate)
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Variable:
    a, b = _signals("correlate", in1, in2, mode)
    return _by_method("correlate", a, flipped(conj(b), b.ndim), mode, method)


def _by_fft(op: str, in1: Any, in2: Any, mode: str, axes: Any) -> Variable:
    a, b = _signals(op, in1, in2, mode)
    if a.ndim == 0:
        return a * b
    if not (given := as_axes(op, axes, a.ndim)):
        raise InvalidType(f"{op}: axes must not be empty.")
    # Along an axis of length 1, convolving is broadcasting.
    summed = [axis for axis in sorted(given) if 1 not in (a.shape[axis], b.shape[axis])]
    stacked = [axis for axis in range(a.ndim) if axis not in summed]
    if any(a.shape[at] != b.shape[at] and 1 not in (a.shape[at], b.shape[at]) for at in stacked):
        raise InvalidType(
            f"{op}: the axes other than {axes} must broadcast (in1: {a.shape}, in2: {b.shape})."
        )
    if mode == "same":  # SciPy keeps the middle along the other axes too
        middles = [slice((k - 1) // 2, (k + 1) // 2) for k in b.shape]
        index = [middles[at] if a.shape[at] == 1 else slice(None) for at in range(a.ndim)]
        b = b[tuple(index)] if 1 in a.shape else b
    if not summed:
        return a * b
    has_integers = any(hasattr(x, "dtype") and not is_inexact(x.dtype) for x in (in1, in2))
    if has_integers and follows_numpy.get():  # SciPy transforms them in float64
        a, b = (cast(x, np.promote_types(working_dtype(x.dtype), FLOAT64)) for x in (a, b))
    order, count = stacked + summed, len(summed)
    a, b = transpose(a, order), transpose(b, order)
    window = _checked_window(op, mode, a.shape[-count:], b.shape[-count:])
    return transpose(_widely(Convolve(window, op), a, b), list(map(order.index, range(a.ndim))))


@implements(scipy.signal.fftconvolve)
def _fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Variable:
    return _by_fft("fftconvolve", in1, in2, mode, axes)


@implements(scipy.signal.oaconvolve)
def _oaconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Variable:
    return _by_fft("oaconvolve", in1, in2, mode, axes)


def _framed(image: Variable, widths: list[tuple[int, int]], fill: Variable) -> Variable:
    for axis, pair in enumerate(widths):
        rows, columns = image.shape
        before, after = (spread_to(fill, (rows, n) if axis else (n, columns)) for n in pair)
        image = concat([before, image, after], axis)
    return image


def _in_two_dimensions(
    op: str, in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any
) -> Variable:
    check_choice(op, "boundary", boundary, "fill", "pad", *_PADDING_OF)
    if not has_fractions([in1, in2]):  # the fill value is the only Variable
        in1, in2, _ = together(in1, in2, fillvalue)
    a, b = _signals(op, in1, in2, mode)
    if a.ndim != 2:
        raise InvalidType(f"{op}: the signals must be matrices (in1: {a.shape}, in2: {b.shape}).")
    start, shape = _checked_window(op, mode, a.shape, b.shape)
    if op == "correlate2d":
        # Where SciPy swaps the signals, it conjugates the first one instead.
        a, b = (conj(a), b) if mode == "valid" and not covers(a.shape, b.shape) else (a, conj(b))
        b = flipped(b, 2)
        start = tuple([k // 2 for k in b.shape]) if mode == "same" else start
    if mode != "valid":
        ends = map(operator.add, start, shape)
        sizes = zip(start, ends, a.shape, b.shape, strict=True)
        widths = [(k - 1 - at, end - n) for at, end, n, k in sizes]
        if boundary in _PADDING_OF:
            a = pad(a, widths, _PADDING_OF[boundary])
        else:
            a = _framed(a, widths, _as_fill(op, fillvalue, a))
    return _widely(Convolve(window_of("valid", a.shape, b.shape), "convolve2d"), a, b)


def _as_fill(op: str, fillvalue: Any, image: Variable) -> Variable:
    fill = together(image, fillvalue)[1]
    if fill.size != 1 or fill.dtype.kind != image.dtype.kind:
        raise InvalidType(
            f"{op}: fillvalue must be one number that {image.dtype} can hold, but is {fill.dtype} "
            f"of shape {fill.shape}."
        )
    return reshape(cast(fill, image.dtype), ())


@implements(scipy.signal.convolve2d)
def _convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Variable:
    return _in_two_dimensions("convolve2d", in1, in2, mode, boundary, fillvalue)


@implements(scipy.signal.correlate2d)
def _correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Variable:
    return _in_two_dimensions("correlate2d", in1, in2, mode, boundary, fillvalue)

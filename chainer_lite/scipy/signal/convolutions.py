"""Convolutions and correlations of whole signals."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.signal

from chainer_lite.autograd.checks import as_axes, check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import follows_numpy, has_fractions, implements
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.shaping import cast, reshape, spread_to, transpose
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import FLOAT64, is_inexact, working_dtype
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.padding import pad
from chainer_lite.functions.math.convolving import Convolve, flipped, widely
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.kernels.signal.convolution import Window, covers, window_of

_PADDING_OF = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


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


def _by_method(op: str, a: Variable, b: Variable, mode: str, method: str) -> Variable:
    check_choice(op, "method", method, "auto", "direct", "fft")
    if a.ndim == 0:
        return a * b
    window = _checked_window(op, mode, a.shape, b.shape)
    if method == "auto":  # chosen once, or a gradient could have an FFT's rounding unasked
        blanks = [np.broadcast_to(np.zeros((), working_dtype(x.dtype)), x.shape) for x in (a, b)]
        method = scipy.signal.choose_conv_method(*blanks, mode)
    routine = "fftconvolve" if method == "fft" else "direct"
    return cast(widely(Convolve(window, routine), a, b), a.dtype)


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
    return transpose(widely(Convolve(window, op), a, b), list(map(order.index, range(a.ndim))))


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


@functools.cache
def _conjugates_after_swapping() -> bool:
    """Tell whether the installed `correlate2d` conjugates in1, not in2, if in2 is the larger."""
    return bool(scipy.signal.correlate2d([[1j]], [[1, 1]], "valid")[0, 0].imag < 0)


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
        swaps = mode == "valid" and not covers(a.shape, b.shape)
        a, b = (conj(a), b) if swaps and _conjugates_after_swapping() else (a, conj(b))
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
    return widely(Convolve(window_of("valid", a.shape, b.shape), "convolve2d"), a, b)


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

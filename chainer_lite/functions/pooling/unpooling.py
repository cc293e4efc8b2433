"""Undoing a pooling: values go back into the windows that they came from."""

from __future__ import annotations

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.functions.pooling.average_pooling import Unpooling
from chainer_lite.functions.pooling.max_pooling import Place
from chainer_lite.functions.windows import OptionalSize, spatial_input, transposed_window
from chainer_lite.kernels import pooling


def _unpooling(
    op: str,
    ndim: int | None,
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None,
    pad: WindowSize,
    outsize: OptionalSize,
    cover_all: bool,
) -> Variable:
    x = spatial_input(op, x, ndim)
    stride = ksize if stride is None else stride
    window = transposed_window(op, x.shape[2:], ksize, stride, pad, 1, outsize, bool(cover_all))
    return Unpooling(window, 1).apply((x,))[0]


def unpooling_2d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    cover_all: bool = True,
) -> Variable:
    """Repeat each pixel of x, (batch, channels, height, width), over a window. Overlaps add up.

    `stride` defaults to `ksize`. `outsize` is a size that pooling with the same arguments turns
    into that of x, by default the smallest. So with `cover_all` and a `ksize` of 2, a length n
    becomes `2 * n - 1`. Pass `cover_all=False` to double it.
    """
    return _unpooling("unpooling_2d", 2, x, ksize, stride, pad, outsize, cover_all)


def unpooling_1d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    cover_all: bool = True,
) -> Variable:
    """`unpooling_2d` for sequences, (batch, channels, length)."""
    return _unpooling("unpooling_1d", 1, x, ksize, stride, pad, outsize, cover_all)


def unpooling_3d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    cover_all: bool = True,
) -> Variable:
    """`unpooling_2d` for volumes, (batch, channels, depth, height, width)."""
    return _unpooling("unpooling_3d", 3, x, ksize, stride, pad, outsize, cover_all)


def unpooling_nd(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    cover_all: bool = True,
) -> Variable:
    """`unpooling_2d` for any number of spatial axes, (batch, channels, *spatial)."""
    return _unpooling("unpooling_nd", None, x, ksize, stride, pad, outsize, cover_all)


def upsampling_2d(
    x: Operand,
    indexes: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    outsize: OptionalSize = None,
    cover_all: bool = True,
) -> Variable:
    """Like `unpooling_2d`, but each pixel goes to one place in its window, and the rest is zeros.

    `indexes` has the shape of x, and is what `max_pooling_2d` gives with `return_indices`. An
    index out of range raises, or fills its window with NaN on a GPU.
    """
    op = "upsampling_2d"
    x, indexes = spatial_input(op, x, 2), integer_input(op, "indexes", indexes)
    if indexes.shape != x.shape:
        raise InvalidType(
            f"{op}: indexes must have the shape of x (x: {x.shape}, indexes: {indexes.shape})."
        )
    stride = ksize if stride is None else stride
    window = transposed_window(op, x.shape[2:], ksize, stride, pad, 1, outsize, bool(cover_all))
    with device_context(op, (x, indexes)):
        taps = without_gradient(pooling.as_taps, op, indexes, window, lift=stackwise)
    return Place(window).apply((x, taps))[0]

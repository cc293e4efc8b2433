"""Copying out the patches of an array with any number of spatial axes, and adding them back.

These take and return arrays, for use inside an op. Their results are new and in C order.
"""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import as_integer, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.backends.arrays import Array, array_module, is_gpu_array
from chainer_lite.functions.windows import per_axis
from chainer_lite.kernels import convolution
from chainer_lite.kernels.common.windows import Window, channels_first, get_conv_outsize, padded
from chainer_lite.utils.array import array_input

__all__ = [
    "col2im_nd",
    "col2im_nd_cpu",
    "col2im_nd_gpu",
    "im2col_nd",
    "im2col_nd_cpu",
    "im2col_nd_gpu",
]


def _input(op: str, name: str, value: Array) -> Array:
    """The array, which must be on the device that the end of the function's name says, if any."""
    array = array_input(op, name, value)
    wrong, library = ("_cpu", "NumPy") if is_gpu_array(array) else ("_gpu", "CuPy")
    if op.endswith(wrong):
        raise InvalidType(
            f"{op}: {name} must be a {library} array. {op.removesuffix(wrong)} takes either kind."
        )
    return array


def _window(op: str, size: Any, ksize: Any, stride: Any, pad: Any, dilate: Any) -> Window:
    """A window that has no `out_size` yet."""
    ndim = len(size)
    return Window(
        per_axis(op, "ksize", ksize, ndim),
        per_axis(op, "stride", stride, ndim),
        per_axis(op, "pad", pad, ndim, least=0),
        per_axis(op, "dilate", dilate, ndim),
        per_axis(op, "the image's size", size, ndim, least=0),
        (),
    )


def unfold(
    op: str,
    img: Array,
    ksize: Any,
    stride: Any,
    pad: Any,
    cover_all: bool,
    dilate: Any,
    pval: Any = 0,
    outsize: tuple[int | None, ...] | None = None,
) -> Array:
    """Every form of `im2col`. `outsize` has a length for each axis, or None to compute it."""
    img = _input(op, "img", img)
    if img.ndim < 3 or (outsize and img.ndim != 2 + len(outsize)):
        axes = "height, width" if outsize else "*spatial"
        raise InvalidType(f"{op}: img must have shape (batch, channels, {axes}), not {img.shape}.")
    window = _window(op, img.shape[2:], ksize, stride, pad, dilate)
    out_size = tuple(
        get_conv_outsize(n, k, s, p, cover_all, d)
        if given is None
        else as_integer(op, "the output's size", given, 1)
        for k, s, p, d, n, given in zip(
            *window[:5], outsize or [None] * (img.ndim - 2), strict=True
        )
    )
    if min(out_size) < 1:
        raise InvalidType(
            f"{op}: the window is larger than the padded input "
            f"(img: {img.shape}, ksize: {ksize}, pad: {pad}, dilate: {dilate})."
        )
    window = window._replace(out_size=out_size)
    if pval != 0:
        img = channels_first(padded(img, window, pval))
        window = window._replace(pad=(0,) * len(out_size), in_size=window.padded_size)
    with device_context(op, [img]):
        col: Array = array_module(img).ascontiguousarray(convolution.im2col(img, window))
    return col.reshape(*img.shape[:2], *window.ksize, *out_size)


def fold(op: str, col: Array, stride: Any, pad: Any, dims: Any, dilate: Any) -> Array:
    """Every form of `col2im`."""
    col, size = _input(op, "col", col), as_integers(op, "the image's size", dims)
    ndim = len(size)
    if not ndim or col.ndim != 2 + 2 * ndim or 0 in col.shape[2:]:
        raise InvalidType(
            f"{op}: for images of size {size}, col must have shape (batch, channels, *ksize, "
            f"*outsize) with {ndim} positive lengths in each of the last two, not {col.shape}."
        )
    window = _window(op, size, col.shape[2:-ndim], stride, pad, dilate)
    window = window._replace(out_size=col.shape[-ndim:])
    with device_context(op, [col]):
        patches = col.reshape(len(col), col.shape[1] * window.taps, *window.out_size)
        img: Array = array_module(col).ascontiguousarray(convolution.col2im(patches, window))
        return img


def im2col_nd(
    img: Array, ksize: Any, stride: Any, pad: Any, cover_all: bool = False, dilate: Any = 1
) -> Array:
    """What each window sees of `img`, which is (batch, channels, *spatial), with zeros around it.

    The result is (batch, channels, *ksize, *outsize).
    """
    return unfold("im2col_nd", img, ksize, stride, pad, cover_all, dilate)


def im2col_nd_cpu(
    img: Array,
    ksize: Any,
    stride: Any,
    pad: Any,
    pval: Any = 0,
    cover_all: bool = False,
    dilate: Any = 1,
) -> Array:
    """`im2col_nd` of a NumPy array, with `pval` around it."""
    return unfold("im2col_nd_cpu", img, ksize, stride, pad, cover_all, dilate, pval)


def im2col_nd_gpu(
    img: Array, ksize: Any, stride: Any, pad: Any, cover_all: bool = False, dilate: Any = 1
) -> Array:
    """`im2col_nd` of a CuPy array."""
    return unfold("im2col_nd_gpu", img, ksize, stride, pad, cover_all, dilate)


def col2im_nd(col: Array, stride: Any, pad: Any, dims: Any, dilate: Any = 1) -> Array:
    """The adjoint of `im2col_nd`: add each element of `col` to the place that it was copied from.

    `col` is (batch, channels, *ksize, *outsize), and the result (batch, channels, *dims).
    """
    return fold("col2im_nd", col, stride, pad, dims, dilate)


def col2im_nd_cpu(col: Array, stride: Any, pad: Any, dims: Any, dilate: Any = 1) -> Array:
    """`col2im_nd` of a NumPy array."""
    return fold("col2im_nd_cpu", col, stride, pad, dims, dilate)


def col2im_nd_gpu(col: Array, stride: Any, pad: Any, dims: Any, dilate: Any = 1) -> Array:
    """`col2im_nd` of a CuPy array."""
    return fold("col2im_nd_gpu", col, stride, pad, dims, dilate)

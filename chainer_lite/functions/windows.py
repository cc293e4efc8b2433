"""Turning the size arguments of convolution and pooling into a checked Window."""

from __future__ import annotations

from typing import Any

from chainer_lite.backends.arrays import Shape
from chainer_lite.core.checks import as_integers
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.variable import Variable
from chainer_lite.kernels.windows import Window, get_conv_outsize

_LAYOUTS = {1: "length", 2: "height, width", 3: "depth, height, width"}


def check_spatial(op: str, name: str, x: Variable, ndim: int | None, leading: str) -> None:
    """Check that two axes are followed by `ndim` spatial ones, or by at least one if it is None."""
    if x.ndim < 3 or ndim not in (None, x.ndim - 2):
        spatial = "*spatial" if ndim is None else _LAYOUTS.get(ndim, f"{ndim} spatial axes")
        raise InvalidType(
            f"{op}: {name} must have shape ({leading}, {spatial}), but has shape {x.shape}."
        )


def per_axis(op: str, name: str, value: Any, ndim: int, least: int = 1) -> Shape:
    """An integer for each spatial axis, given one for all or one for each."""
    values = as_integers(op, name, value)
    if len(values) not in (1, ndim) or min(values) < least:
        raise InvalidType(f"{op}: {name} must be 1 or {ndim} integers >= {least}, but is {value}.")
    return values * (ndim // len(values))


def sliding_window(
    op: str, size: Shape, ksize: Any, stride: Any, pad: Any, dilate: Any, cover_all: bool
) -> Window:
    """The window over an input of spatial size `size`."""
    ksize = per_axis(op, "ksize", ksize, len(size))
    stride = per_axis(op, "stride", stride, len(size))
    pad = per_axis(op, "pad", pad, len(size), least=0)
    dilate = per_axis(op, "dilate", dilate, len(size))
    axes = zip(size, ksize, stride, pad, dilate, strict=True)
    out_size = tuple([get_conv_outsize(n, k, s, p, cover_all, d) for n, k, s, p, d in axes])
    if min(out_size) < 1:
        raise InvalidType(
            f"{op}: the window is larger than the padded input "
            f"(size: {size}, ksize: {ksize}, pad: {pad}, dilate: {dilate})."
        )
    return Window(ksize, stride, pad, dilate, size, out_size)

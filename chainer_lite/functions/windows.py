"""Turning the size arguments of convolution and pooling into a checked Window."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from chainer_lite.autograd.checks import as_integer, as_integers, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Shape, as_plain
from chainer_lite.kernels.common.windows import (
    CoveringWindow,
    ImpliedWindow,
    Window,
    get_conv_outsize,
    get_deconv_outsize,
)

# A length for all spatial axes or one for each, where None asks for the default.
OptionalSize: TypeAlias = int | Sequence[int | None] | None

_LAYOUTS = {1: "length", 2: "height, width", 3: "depth, height, width"}


def check_spatial(op: str, name: str, x: Variable, ndim: int | None, leading: str) -> None:
    """Check that two axes are followed by `ndim` spatial ones, or by at least one if it is None."""
    if x.ndim < 3 or ndim not in (None, x.ndim - 2):
        spatial = "*spatial" if ndim is None else _LAYOUTS.get(ndim, f"{ndim} spatial axes")
        raise InvalidType(
            f"{op}: {name} must have shape ({leading}, {spatial}), but has shape {x.shape}."
        )


def spatial_input(op: str, value: Operand, ndim: int | None) -> Variable:
    """The input x, a float array of shape (batch, channels, *spatial)."""
    x = float_input(op, "x", value)
    check_spatial(op, "x", x, ndim, "batch, channels")
    return x


def images_input(op: str, value: Operand) -> Variable:
    """The input x, of images that have at least one pixel."""
    x = spatial_input(op, value, 2)
    if 0 in x.shape[2:]:
        raise InvalidType(f"{op}: the images have no pixels (x: {x.shape}).")
    return x


def per_axis(op: str, name: str, value: Any, ndim: int, least: int = 1) -> Shape:
    """An integer for each spatial axis, given one for all or one for each."""
    values = as_integers(op, name, value)
    if len(values) not in (1, ndim) or min(values) < least:
        count = "an integer" if ndim == 1 else f"1 or {ndim} integers"
        given = values[0] if len(values) == 1 else values
        raise InvalidType(f"{op}: {name} must be {count} >= {least}, but is {given}.")
    return values * (ndim // len(values))


def optional_per_axis(op: str, name: str, value: Any, ndim: int) -> tuple[int | None, ...]:
    """Like `per_axis`, where None may stand for all axes or for any one."""
    values = tuple(value) if issubclass(as_plain(value).__class__, Iterable) else (value,)
    if len(values) not in (1, ndim):
        raise InvalidType(f"{op}: {name} must have one entry for each of {ndim} axes: {value}.")
    checked = [None if one is None else as_integer(op, name, one, 1) for one in values]
    return tuple(checked) * (ndim // len(values))


def _geometry(
    op: str, ndim: int, ksize: Any, stride: Any, pad: Any, dilate: Any
) -> tuple[Shape, Shape, Shape, Shape]:
    return (
        per_axis(op, "ksize", ksize, ndim),
        per_axis(op, "stride", stride, ndim),
        per_axis(op, "pad", pad, ndim, least=0),
        per_axis(op, "dilate", dilate, ndim),
    )


def sliding_window(
    op: str, size: Shape, ksize: Any, stride: Any, pad: Any, dilate: Any, cover_all: bool
) -> Window:
    """The window over an input of spatial size `size`."""
    geometry = (
        as_integers(op, "ksize", ksize),
        as_integers(op, "stride", stride),
        as_integers(op, "pad", pad),
        as_integers(op, "dilate", dilate),
    )
    return _sliding_window(op, size, *geometry, bool(cover_all))


@functools.lru_cache(maxsize=1024)
def _sliding_window(
    op: str, size: Shape, ksize: Shape, stride: Shape, pad: Shape, dilate: Shape, cover_all: bool
) -> Window:
    ksize, stride, pad, dilate = _geometry(op, len(size), ksize, stride, pad, dilate)
    axes = zip(size, ksize, stride, pad, dilate, strict=True)
    out_size = tuple([get_conv_outsize(n, k, s, p, cover_all, d) for n, k, s, p, d in axes])
    if min(out_size) < 1:
        raise InvalidType(
            f"{op}: the window is larger than the padded input "
            f"(size: {size}, ksize: {ksize}, pad: {pad}, dilate: {dilate})."
        )
    return (CoveringWindow if cover_all else Window)(ksize, stride, pad, dilate, size, out_size)


def transposed_window(
    op: str,
    size: Shape,
    ksize: Any,
    stride: Any,
    pad: Any,
    dilate: Any,
    outsize: Any,
    cover_all: bool | None,
) -> Window:
    """The window that has `size` places over an array of spatial size `outsize`.

    If `cover_all` is None, a given `outsize` may fit either with it or without it.
    """
    ksize, stride, pad, dilate = _geometry(op, len(size), ksize, stride, pad, dilate)
    given = optional_per_axis(op, "outsize", outsize, len(size))
    details = f"size: {size}, ksize: {ksize}, stride: {stride}, pad: {pad}, dilate: {dilate}"
    lengths = []
    for length, n, k, s, p, d in zip(given, size, ksize, stride, pad, dilate, strict=True):
        if length is None:
            length = get_deconv_outsize(n, k, s, p, bool(cover_all), d)
        if min(n, length) < 1:
            raise InvalidType(f"{op}: the input or the output has no elements ({details}).")
        shortest = get_deconv_outsize(n, k, s, p, cover_all is None or cover_all, d)
        longest = get_deconv_outsize(n, k, s, p, bool(cover_all), d) + s - 1
        if not shortest <= length <= longest:
            raise InvalidType(
                f"{op}: outsize {outsize} does not fit the input. In place of {length} it needs "
                f"a length from {shortest} to {longest} ({details})."
            )
        lengths.append(length)
    return (Window if any(given) else ImpliedWindow)(
        ksize, stride, pad, dilate, tuple(lengths), size
    )

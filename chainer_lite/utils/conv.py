"""Copying out the patches of an array of images, and adding them back.

These take and return arrays, for use inside an op. Their results are new and in C order. The sizes
come in pairs, for the height and the width: the window's (kh, kw), the stride (sy, sx), the padding
(ph, pw) and the dilation (dy, dx).
"""

from __future__ import annotations

from typing import Any

from chainer_lite.backends.arrays import Array
from chainer_lite.utils.conv_nd import fold, unfold

__all__ = ["col2im", "col2im_cpu", "col2im_gpu", "im2col", "im2col_cpu", "im2col_gpu"]


def im2col(
    img: Array,
    kh: int,
    kw: int,
    sy: int,
    sx: int,
    ph: int,
    pw: int,
    cover_all: bool = False,
    dy: int = 1,
    dx: int = 1,
    out_h: int | None = None,
    out_w: int | None = None,
) -> Array:
    """What each window sees of `img`, which is (batch, channels, h, w), with zeros around it.

    The result is (batch, channels, kh, kw, out_h, out_w). By default the last two are those of
    `get_conv_outsize`.
    """
    window = (kh, kw), (sy, sx), (ph, pw), cover_all, (dy, dx)
    return unfold("im2col", img, *window, outsize=(out_h, out_w))


def im2col_cpu(
    img: Array,
    kh: int,
    kw: int,
    sy: int,
    sx: int,
    ph: int,
    pw: int,
    pval: Any = 0,
    cover_all: bool = False,
    dy: int = 1,
    dx: int = 1,
    out_h: int | None = None,
    out_w: int | None = None,
) -> Array:
    """`im2col` of a NumPy array, with `pval` around it."""
    window = (kh, kw), (sy, sx), (ph, pw), cover_all, (dy, dx)
    return unfold("im2col_cpu", img, *window, pval, outsize=(out_h, out_w))


def im2col_gpu(
    img: Array,
    kh: int,
    kw: int,
    sy: int,
    sx: int,
    ph: int,
    pw: int,
    cover_all: bool = False,
    dy: int = 1,
    dx: int = 1,
    out_h: int | None = None,
    out_w: int | None = None,
) -> Array:
    """`im2col` of a CuPy array."""
    window = (kh, kw), (sy, sx), (ph, pw), cover_all, (dy, dx)
    return unfold("im2col_gpu", img, *window, outsize=(out_h, out_w))


def col2im(
    col: Array, sy: int, sx: int, ph: int, pw: int, h: int, w: int, dy: int = 1, dx: int = 1
) -> Array:
    """The adjoint of `im2col`: add each element of `col` to the place that it was copied from.

    `col` is (batch, channels, kh, kw, out_h, out_w), and the result (batch, channels, h, w).
    """
    return fold("col2im", col, (sy, sx), (ph, pw), (h, w), (dy, dx))


def col2im_cpu(
    col: Array, sy: int, sx: int, ph: int, pw: int, h: int, w: int, dy: int = 1, dx: int = 1
) -> Array:
    """`col2im` of a NumPy array."""
    return fold("col2im_cpu", col, (sy, sx), (ph, pw), (h, w), (dy, dx))


def col2im_gpu(
    col: Array, sy: int, sx: int, ph: int, pw: int, h: int, w: int, dy: int = 1, dx: int = 1
) -> Array:
    """`col2im` of a CuPy array."""
    return fold("col2im_gpu", col, (sy, sx), (ph, pw), (h, w), (dy, dx))

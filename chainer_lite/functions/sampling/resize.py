"""Resizing images."""

from __future__ import annotations

from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.sampling.interpolation import Interpolate
from chainer_lite.functions.windows import images_input, per_axis
from chainer_lite.kernels.interpolation.corners import NO_SLOPES
from chainer_lite.kernels.interpolation.positions import resized_positions


class Resize(Interpolate):
    """Interpolation at the `resized_positions` of these settings, which an export needs."""

    nearest: bool = False
    align_corners: bool = True


def resize_images(
    x: Operand, output_shape: WindowSize, *, mode: str = "bilinear", align_corners: bool = True
) -> Variable:
    """Resize x, (batch, channels, height, width), to `output_shape`, (height, width).

    With `align_corners` the centres of the corner pixels stay in place, and without it the edges
    of the image do. In the mode 'nearest', output index i copies the input index
    `i * old length // new length`, and `align_corners` is inert. Shrinking does not smooth first.
    """
    op = "resize_images"
    x = images_input(op, x)
    size = per_axis(op, "output_shape", output_shape, 2, least=0)
    check_choice(op, "mode", mode, "bilinear", "nearest")
    settings, wide = (mode == "nearest", bool(align_corners)), working_dtype(x.dtype)
    v, u = resized_positions(x.shape[2:], size, *settings, wide, x.device)
    return cast(Resize(NO_SLOPES, True, *settings).apply((cast(x, wide), v, u))[0], x.dtype)

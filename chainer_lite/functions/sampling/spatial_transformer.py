"""The two halves of a spatial transformer (Jaderberg et al. 2015)."""

from __future__ import annotations

from chainer_lite.autograd.checks import check_same_dtype, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import WindowSize
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.sampling.interpolation import interpolate
from chainer_lite.functions.windows import images_input, per_axis
from chainer_lite.kernels.interpolation.positions import unit_grid


def spatial_transformer_grid(theta: Operand, output_shape: WindowSize) -> Variable:
    """Map the pixels of an image of `output_shape` by the affine matrices theta, (batch, 2, 3).

    The result is (batch, 2, height, width), with x before y. The corner pixels start at -1 and 1.
    """
    op = "spatial_transformer_grid"
    theta = float_input(op, "theta", theta)
    if theta.shape[1:] != (2, 3):
        raise InvalidType(
            f"{op}: theta must have shape (batch, 2, 3), but has shape {theta.shape}."
        )
    size = per_axis(op, "output_shape", output_shape, 2, least=0)
    wide = working_dtype(theta.dtype)
    rows = reshape(cast(theta, wide), (2 * len(theta), 3))
    grid = matmul(rows, unit_grid(size, wide, theta.device))
    return cast(reshape(grid, (len(theta), 2, *size)), theta.dtype)


def spatial_transformer_sampler(x: Operand, grid: Operand) -> Variable:
    """Read x, (batch, channels, height, width), at the points of `grid`, by bilinear interpolation.

    `grid` is (batch, 2, output height, output width), with the horizontal coordinate first. The
    centres of the corner pixels lie at -1 and 1, and the image is surrounded by zeros.
    """
    op = "spatial_transformer_sampler"
    x, grid = images_input(op, x), float_input(op, "grid", grid)
    check_same_dtype(op, grid=grid, x=x)
    if grid.ndim != 4 or grid.shape[:2] != (len(x), 2):
        raise InvalidType(
            f"{op}: grid must have shape (batch, 2, output height, output width) "
            f"(x: {x.shape}, grid: {grid.shape})."
        )
    height, width = x.shape[2:]
    from_corner = cast(grid, working_dtype(x.dtype)) + 1
    v, u = from_corner[:, 1:] * ((height - 1) / 2), from_corner[:, :1] * ((width - 1) / 2)
    return interpolate(x, v, u)

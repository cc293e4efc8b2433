"""Trading an image's channels for resolution, and back (Shi et al. 2016)."""

from __future__ import annotations

from chainer_lite.autograd.checks import any_input, as_integer, check_ndim
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable


def _images_and_factor(op: str, X: Operand, r: int) -> tuple[Variable, int]:
    images = any_input(op, "X", X)
    check_ndim(op, "X", images, 4, "(batch, channels, height, width)")
    return images, as_integer(op, "r", r, 1)


def depth2space(X: Operand, r: int) -> Variable:
    """Turn (batch, r * r * channels, height, width) into (batch, channels, height * r, width * r).

    The input's channels are ordered by row within the r by r block, then column, then channel.
    """
    X, r = _images_and_factor("depth2space", X, r)
    batch, depth, height, width = X.shape
    channels, remainder = divmod(depth, r * r)
    if remainder:
        raise InvalidType(
            f"depth2space: the channels must be a multiple of r * r (X: {X.shape}, r: {r})."
        )
    blocks = transpose(reshape(X, (batch, r, r, channels, height, width)), (0, 3, 4, 1, 5, 2))
    return reshape(blocks, (batch, channels, height * r, width * r))


def space2depth(X: Operand, r: int) -> Variable:
    """The inverse of `depth2space`: each r by r block of pixels becomes one, with more channels."""
    X, r = _images_and_factor("space2depth", X, r)
    batch, channels, height, width = X.shape
    if height % r or width % r:
        raise InvalidType(
            f"space2depth: the height and width must be multiples of r (X: {X.shape}, r: {r})."
        )
    rows, columns = height // r, width // r
    blocks = transpose(reshape(X, (batch, channels, rows, r, columns, r)), (0, 3, 5, 1, 2, 4))
    return reshape(blocks, (batch, r * r * channels, rows, columns))

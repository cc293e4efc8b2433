"""Spatial pyramid pooling (He et al. 2014)."""

from __future__ import annotations

from chainer_lite.autograd.checks import as_integer, check_choice
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.pooling.max_pooling import max_pooling_2d
from chainer_lite.functions.pooling.regions import roi_max_pooling_2d
from chainer_lite.functions.windows import images_input
from chainer_lite.kernels.interpolation.bins import whole_images


def _level(x: Variable, parts: int) -> Variable:
    """The maxima of `parts` by `parts` bins."""
    size = x.shape[2:]
    ksize = [-(-length // parts) for length in size]
    spare = [parts * k - length for k, length in zip(ksize, size, strict=True)]
    # Half of the spare length comes first. The rest must not fill the last window.
    if all(n - n // 2 < k for n, k in zip(spare, ksize, strict=True)):
        return max_pooling_2d(x, ksize, pad=[n // 2 for n in spare])
    boxes, images = whole_images(x.shape, x.device)
    return roi_max_pooling_2d(x, boxes, images, parts, 1)


def spatial_pyramid_pooling_2d(
    x: Operand, pyramid_height: int, pooling: str | None = None
) -> Variable:
    """The maxima of x, (batch, channels, height, width), over grids of 1, 4, 16, ... bins.

    The result is (batch, channels * bins of all `pyramid_height` levels, 1, 1), for any size of
    image. A level's bins are equal windows over the evenly padded image. If that would leave one
    empty, they are those of `roi_max_pooling_2d`. `pooling` is 'max', which None also means.
    """
    op = "spatial_pyramid_pooling_2d"
    x = images_input(op, x)
    check_choice(op, "pooling", pooling, "max", None)
    levels = range(as_integer(op, "pyramid_height", pyramid_height, 1))
    return concat([reshape(_level(x, 2**n), (len(x), x.shape[1] * 4**n, 1, 1)) for n in levels])

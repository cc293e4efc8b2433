"""Resizing and warping images, and deformable convolution."""

import numpy as np
from scipy import ndimage

from tests.ops.sampling import read
from tests.ops.table import Refusal, Sample, uniform


def between_pixels(*shape, low, high):
    """Away from whole numbers, where interpolation has kinks."""
    return lambda rng: rng.randint(low, high, shape) + rng.uniform(0.1, 0.9, shape)


def resize(case, shape, size, unlike_chainer="", **options):
    def reference(x):
        if options.get("mode") == "nearest":
            repeated = x.repeat(size[0], 2).repeat(size[1], 3)
            return repeated[:, :, :: shape[2], :: shape[3]]
        y = np.empty((*shape[:2], *size))
        by_edges = not options.get("align_corners", True)
        for plane in np.ndindex(*shape[:2]):
            factors = np.divide(size, shape[2:])
            y[plane] = ndimage.zoom(x[plane], factors, order=1, mode="nearest", grid_mode=by_edges)
        return y

    return Sample(
        "resize_images",
        lambda F, x: F.resize_images(x, size, **options),
        reference,
        (uniform(*shape),),
        case,
        unlike_chainer=unlike_chainer,
        chainer_dtype="float32",
    )


def grid(case, batch, size):
    def reference(theta):
        y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in size), indexing="ij")
        a, b, c = np.moveaxis(theta, 2, 0)[..., None, None]
        return a * x + b * y + c

    def call(F, theta):
        return F.spatial_transformer_grid(theta, size)

    return Sample("spatial_transformer_grid", call, reference, (uniform(batch, 2, 3),), case)


def sampler(case, shape, size):
    half = np.reshape([shape[3] - 1, shape[2] - 1], (2, 1, 1)) / 2

    def points(rng):
        return between_pixels(shape[0], 2, *size, low=-2, high=5)(rng) / half - 1

    def reference(x, grid):
        images = [read(image, v, u) for image, (u, v) in zip(x, (grid + 1) * half, strict=True)]
        return np.reshape(images, (*shape[:2], *size))

    def call(F, x, grid):
        return F.spatial_transformer_sampler(x, grid)

    return Sample("spatial_transformer_sampler", call, reference, (uniform(*shape), points), case)


def deformable(case, shape, filters, size, bias=True, stride=(1, 1), pad=(0, 0), **row):
    def reference(x, offset, W, b=0):
        right, down = np.moveaxis(offset.reshape(len(x), 2, *W.shape[2:], *size), 1, 0)
        y = np.zeros((len(x), len(W), *size))
        for n, k, m, i, j in np.ndindex(*down.shape):
            v = i * stride[0] - pad[0] + k + down[n, k, m, i, j]
            u = j * stride[1] - pad[1] + m + right[n, k, m, i, j]
            y[n, :, i, j] += W[:, :, k, m] @ read(x[n], v, u)[:, 0]
        return y + np.reshape(b, (-1, 1, 1))

    def call(F, *xs):
        return F.deformable_convolution_2d_sampler(*xs, stride=stride, pad=pad)

    offset = between_pixels(shape[0], 2 * filters[2] * filters[3], *size, low=-2, high=2)
    inputs = (uniform(*shape), offset, uniform(*filters), uniform(filters[0]))[: 3 + bias]
    return Sample("deformable_convolution_2d_sampler", call, reference, inputs, case, **row)


def refusal(name, message, shapes, *arguments, **options):
    return Refusal(
        f"{name}: {message}",
        lambda F, *xs: getattr(F, name)(*xs, *arguments, **options),
        tuple(uniform(*shape) for shape in shapes),
    )


IMAGE = (1, 1, 3, 3)

ROWS = [
    resize("corners", (2, 2, 3, 6), (7, 4)),
    resize("edges", (2, 2, 3, 6), (7, 4), align_corners=False),
    resize("line", (2, 2, 1, 5), (3, 1)),
    resize("line_by_edges", (2, 2, 1, 4), (3, 1), align_corners=False),
    resize("nearest", (2, 2, 3, 6), (7, 4), mode="nearest"),
    resize(
        "nearest_exactly",
        (1, 1, 1, 30),
        (1, 22),
        "rounding errors can pick the pixel before",
        mode="nearest",
    ),
    resize("empty", (0, 2, 3, 3), (2, 2)),
    grid("plain", 2, (3, 4)),
    grid("line", 1, (1, 3)),
    grid("empty", 0, (3, 4)),
    sampler("plain", (2, 3, 4, 5), (4, 6)),
    sampler("empty", (0, 3, 4, 5), (2, 2)),
    deformable("plain", (2, 2, 4, 4), (3, 2, 3, 2), (2, 3)),
    deformable("strided", (1, 2, 4, 5), (2, 2, 2, 3), (3, 3), False, stride=(2, 1), pad=(1, 0)),
    deformable(
        "line", (1, 2, 1, 5), (2, 2, 1, 2), (1, 4), unlike_chainer="images one pixel high or wide"
    ),
    deformable("empty", (0, 2, 4, 4), (3, 2, 3, 2), (2, 3)),
    refusal("resize_images", "mode must be 'bilinear' or 'nearest'", [IMAGE], (2, 2), mode="cubic"),
    refusal("resize_images", "output_shape must be integers", [IMAGE], (2.5, 2)),
    refusal("resize_images", "the images have no pixels", [(1, 1, 0, 3)], (2, 2)),
    refusal("spatial_transformer_grid", r"theta must have shape \(batch, 2, 3\)", [(2, 3)], (2, 2)),
    refusal("spatial_transformer_sampler", "grid must have shape", [IMAGE, (1, 3, 3, 2)]),
    refusal(
        "deformable_convolution_2d_sampler", r"offset must have shape \(1, 18, 1, 1\)", [IMAGE] * 3
    ),
]

"""The relatives of convolution_2d."""

import numpy as np

from tests.ops import windows
from tests.ops.table import Refusal, Sample, uniform


def layer(name, case, reference, shapes, options, **row):
    def call(F, *xs):
        return getattr(F, name)(*xs, **options)

    return Sample(name, call, reference, tuple(uniform(*shape) for shape in shapes), case, **row)


def convolution(name, case, *shapes, **options):
    return layer(name, case, lambda *xs: windows.convolution(*xs, **options), shapes, options)


def deconvolution(name, case, *shapes, size, outsize=None, unlike_chainer_gradient="", **options):
    return layer(
        name,
        case,
        lambda *xs: windows.deconvolution(*xs, size=size, **options),
        shapes,
        dict(options, outsize=outsize),
        unlike_chainer_gradient=unlike_chainer_gradient,
    )


def depthwise(case, *shapes, stride=1, pad=0):
    def reference(x, W, b=0):
        y = np.einsum("ncijkl,mckl->ncmij", windows.windows(x, W.shape[2:], stride, pad), W)
        return y.reshape(len(x), len(W) * x.shape[1], *y.shape[3:]) + np.reshape(b, (-1, 1, 1))

    return layer(
        "depthwise_convolution_2d", case, reference, shapes, {"stride": stride, "pad": pad}
    )


def local(case, *shapes, stride=1):
    def reference(x, W, b=0):
        return np.einsum("ncijkl,oijckl->noij", windows.windows(x, W.shape[4:], stride, 0), W) + b

    return layer("local_convolution_2d", case, reference, shapes, {"stride": stride})


def im2col(case, shape, ksize, stride=1, pad=0, **options):
    def reference(x):
        seen = np.moveaxis(windows.flat_windows(x, ksize, stride, pad, **options), -1, 2)
        return seen.reshape(len(x), seen.shape[1] * seen.shape[2], *seen.shape[3:])

    return layer(
        "im2col", case, reference, [shape], dict(options, ksize=ksize, stride=stride, pad=pad)
    )


def shift(case, shape, moves, **options):
    """`moves` says how far down and right each channel goes."""

    def reference(x):
        framed = np.pad(x, [(0, 0), (0, 0), (9, 9), (9, 9)])
        moved = [np.roll(framed[:, c], move, (1, 2)) for c, move in enumerate(moves)]
        return np.stack(moved, axis=1)[..., 9:-9, 9:-9]

    return layer("shift", case, reference, [shape], options)


def refusal(name, message, *shapes, **options):
    inputs = tuple(uniform(*shape) for shape in shapes)
    return Refusal(f"{name}: {message}", lambda F, *xs: getattr(F, name)(*xs, **options), inputs)


AROUND = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (1, 1), (0, 1), (1, -1), (1, 0), (0, 0)]
ALONG = {"stride": 2, "pad": 1, "dilate": 2, "groups": 2}
ACROSS = {"stride": (2, 3), "pad": (0, 2)}
THROUGH = {"stride": (1, 2, 2), "pad": (1, 0, 1), "dilate": (2, 1, 1), "groups": 2}
IMAGE = (1, 2, 3, 3)

ROWS = [
    convolution("convolution_1d", "", (2, 4, 8), (6, 2, 3), (6,), cover_all=True, **ALONG),
    convolution(
        "convolution_3d", "", (2, 2, 3, 5, 3), (4, 1, 2, 2, 2), (4,), cover_all=True, **THROUGH
    ),
    convolution("convolution_nd", "1", (2, 4, 8), (6, 2, 3), (6,), cover_all=True, **ALONG),
    convolution("convolution_nd", "4", (1, 2, 3, 2, 3, 2), (2, 2, 2, 1, 2, 2)),
    convolution("convolution_nd", "empty", (0, 2, 4), (3, 2, 3), (3,)),
    convolution(
        "dilated_convolution_2d",
        "",
        (2, 1, 7, 8),
        (2, 1, 3, 3),
        (2,),
        stride=(1, 2),
        pad=1,
        dilate=2,
        cover_all=True,
    ),
    deconvolution(
        "deconvolution_1d", "", (2, 4, 3), (4, 3, 3), (6,), size=[8], outsize=(8,), **ALONG
    ),
    deconvolution("deconvolution_2d", "plain", (2, 3, 3, 2), (3, 4, 3, 2), (4,), size=(5, 3)),
    deconvolution("deconvolution_2d", "strided", (1, 2, 2, 3), (2, 2, 3, 2), size=(5, 4), **ACROSS),
    deconvolution(
        "deconvolution_2d",
        "shorter",
        (1, 2, 2, 3),
        (2, 2, 3, 2),
        size=(4, 2),
        outsize=(4, 2),
        **ACROSS,
    ),
    deconvolution(
        "deconvolution_2d",
        "longer",
        (1, 2, 2, 3),
        (2, 2, 3, 2),
        size=(5, 6),
        outsize=(None, 6),
        **ACROSS,
    ),
    deconvolution(
        "deconvolution_2d",
        "mixed",
        (1, 2, 2, 3),
        (2, 2, 3, 2),
        size=(4, 6),
        outsize=(4, 6),
        unlike_chainer_gradient="shorter on one axis and longer on another",
        **ACROSS,
    ),
    deconvolution(
        "deconvolution_2d",
        "dilated",
        (2, 4, 3, 2),
        (4, 1, 3, 3),
        (2,),
        size=(5, 5),
        stride=(1, 2),
        pad=1,
        dilate=2,
        groups=2,
    ),
    deconvolution("deconvolution_2d", "empty", (0, 2, 2, 2), (2, 3, 3, 3), (3,), size=(4, 4)),
    deconvolution(
        "deconvolution_3d",
        "",
        (2, 2, 2, 2, 3),
        (2, 2, 2, 2, 2),
        (4,),
        size=(2, 5, 4),
        outsize=(2, 5, 4),
        **THROUGH,
    ),
    deconvolution(
        "deconvolution_nd", "1", (2, 4, 3), (4, 3, 3), (6,), size=[6], outsize=(6,), **ALONG
    ),
    deconvolution(
        "deconvolution_nd", "4", (1, 2, 2, 2, 2, 1), (2, 2, 2, 1, 2, 2), size=(3, 2, 3, 2)
    ),
    depthwise("multiplied", (2, 3, 5, 4), (2, 3, 3, 3), (6,), stride=2, pad=1),
    depthwise("plain", (2, 3, 4, 4), (1, 3, 3, 2)),
    depthwise("empty", (0, 3, 4, 4), (1, 3, 3, 2)),
    depthwise("no_channels", (2, 0, 4, 4), (1, 0, 3, 2)),
    local("plain", (2, 2, 4, 4), (3, 2, 3, 2, 3, 2), (3, 2, 3)),
    local("strided", (2, 2, 4, 5), (3, 2, 3, 2, 1, 1), stride=2),
    local("empty", (0, 2, 4, 4), (3, 2, 3, 2, 3, 2)),
    im2col("plain", (2, 2, 4, 4), (3, 2)),
    im2col("dilated", (2, 2, 5, 6), 3, stride=(1, 2), pad=1, dilate=2, cover_all=True),
    im2col("empty", (0, 2, 4, 4), (3, 2)),
    shift("plain", (2, 11, 3, 4), [*AROUND, (0, 0), (0, 0)]),
    shift(
        "pairs", (1, 7, 2, 5), [(0, -2)] * 2 + [(0, 2)] * 2 + [(0, 0)] * 3, ksize=(1, 3), dilate=2
    ),
    shift("far", (1, 9, 3, 4), np.multiply(AROUND, (4, 3)).tolist(), dilate=(4, 3)),
    shift("empty", (0, 9, 3, 3), AROUND),
    refusal("convolution_1d", r"x must have shape \(batch, channels, length\)", IMAGE, IMAGE),
    refusal("convolution_3d", r"x must have shape \(batch, channels, depth,", IMAGE, IMAGE),
    refusal("convolution_nd", r"W must have shape .*, height, width\)", IMAGE, (1, 2, 3)),
    refusal("convolution_nd", "groups must be at least 1", IMAGE, IMAGE, groups=0),
    refusal("deconvolution_1d", "x must have shape", IMAGE, IMAGE),
    refusal("deconvolution_3d", "x must have shape", IMAGE, IMAGE),
    refusal("deconvolution_2d", "x has 2 channels, but W expects 1", IMAGE, IMAGE),
    refusal("deconvolution_2d", "2 channels cannot be divided", IMAGE, (2, 1, 1, 1), groups=3),
    refusal("deconvolution_2d", r"b must have shape \(6,\)", IMAGE, (2, 3, 1, 1), (3,), groups=2),
    refusal("deconvolution_2d", "the input or the output has no", IMAGE, (2, 1, 1, 1), pad=2),
    refusal(
        "deconvolution_2d",
        "outsize .* of 8 .* from 5 to 7",
        IMAGE,
        (2, 1, 2, 2),
        stride=2,
        outsize=(7, 8),
    ),
    refusal(
        "deconvolution_2d",
        "outsize .* of 4 .* from 5 to 7",
        IMAGE,
        (2, 1, 2, 2),
        stride=2,
        outsize=(5, 4),
    ),
    refusal(
        "deconvolution_nd",
        "outsize must have one entry for each",
        IMAGE,
        (2, 1, 1, 1),
        outsize=(3, 3, 3),
    ),
    refusal("depthwise_convolution_2d", "x has 2 channels, but W expects 1", IMAGE, (2, 1, 1, 1)),
    refusal("local_convolution_2d", "W must have shape", IMAGE, IMAGE),
    refusal("local_convolution_2d", r"the output has size \(2, 2\)", IMAGE, (1, 1, 2, 2, 2, 2)),
    refusal(
        "local_convolution_2d", r"b must have shape \(1, 2, 2\)", IMAGE, (1, 2, 2, 2, 2, 2), (1,)
    ),
    refusal("im2col", "the window is larger", IMAGE, ksize=2, dilate=3),
    refusal("shift", "ksize must be odd", IMAGE, ksize=(1, 2)),
    refusal("shift", "x needs a channel for each tap", IMAGE),
]

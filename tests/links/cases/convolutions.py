"""Convolutions and deconvolutions."""

import numpy as np

from tests.links.table import Case
from tests.ops import windows
from tests.ops.sampling import read
from tests.ops.table import uniform

GEOMETRY = {"stride", "pad", "dilate", "groups", "cover_all"}


def row(name, case, reference, shape, arguments, options, **marks):
    """The reference gets x, W, b, and the options that shape the output."""
    geometry = {key: options[key] for key in GEOMETRY & set(options)}
    return Case(
        name,
        lambda L: getattr(L, name)(*arguments, **options),
        lambda state, x: reference(x, state["W"], state.get("b"), **geometry),
        (uniform(*shape),),
        case,
        **marks,
    )


def convolution(name, case, shape, *arguments, **options):
    return row(name, case, windows.convolution, shape, arguments, options)


def deconvolution(name, case, shape, *arguments, size, **options):
    def reference(*arrays, **geometry):
        return windows.deconvolution(*arrays, size=size, **geometry)

    return row(name, case, reference, shape, arguments, options)


def depthwise(case, *arguments, **options):
    def reference(x, W, b, **geometry):
        filters = W.swapaxes(0, 1).reshape(-1, 1, *W.shape[2:])
        return windows.convolution(x, filters, b, groups=x.shape[1], **geometry)

    return row("DepthwiseConvolution2D", case, reference, (2, 3, 4, 5), arguments, options)


def local(case, *arguments, unlike_chainer="", **options):
    def reference(x, W, b, stride=1):
        y = np.einsum("ncijkl,oijckl->noij", windows.windows(x, W.shape[4:], stride, 0), W)
        return y if b is None else y + b

    return row(
        "LocalConvolution2D",
        case,
        reference,
        (2, 3, 4, 5),
        arguments,
        options,
        unlike_chainer=unlike_chainer,
    )


def deformable(case, in_channels, stride, pad, **options):
    def reference(state, x):
        W = state["deform_conv/W"]
        offset = (state["offset_conv/W"], state.get("offset_conv/b"))
        moves = windows.convolution(x, *offset, stride, pad)
        right, down = np.moveaxis(moves.reshape(len(x), 2, *W.shape[2:], *moves.shape[2:]), 1, 0)
        y = np.zeros((len(x), len(W), *moves.shape[2:]))
        for at in np.ndindex(*down.shape):
            n, k, m, i, j = at
            seen = read(x[n], i * stride - pad + k + down[at], j * stride - pad + m + right[at])
            y[n, :, i, j] += W[:, :, k, m] @ seen[:, 0]
        return y + np.reshape(state.get("deform_conv/b", 0), (-1, 1, 1))

    return Case(
        "DeformableConvolution2D",
        lambda L: L.DeformableConvolution2D(in_channels, 3, (2, 3), stride, pad, **options),
        reference,
        (uniform(2, 2, 3, 4),),
        case,
        chainer_dtype="float32",
    )


SEQUENCES, IMAGES, VOLUMES = (2, 4, 6), (2, 4, 4, 5), (1, 2, 3, 4, 3)
GIVEN = {"initialW": 0.25, "initial_bias": np.arange(6.0)}
SPREAD = {"stride": 2, "pad": 1, "dilate": 2, "groups": 2}

ROWS = [
    convolution("Convolution1D", "", SEQUENCES, 4, 6, 3),
    convolution("Convolution1D", "lazy", SEQUENCES, None, 6, 2, cover_all=True, **SPREAD, **GIVEN),
    convolution("Convolution2D", "", IMAGES, 4, 6, (3, 2), **SPREAD, **GIVEN),
    convolution("Convolution2D", "lazy", IMAGES, 6, 3, nobias=True, stride=(1, 2), pad=(0, 1)),
    convolution("Convolution3D", "", VOLUMES, 2, 3, (2, 3, 1), nobias=True),
    convolution("Convolution3D", "lazy", VOLUMES, None, 6, 2, cover_all=True, **SPREAD, **GIVEN),
    convolution("ConvolutionND", "", (1, 2, 3, 2, 2, 3), 4, 2, 3, 2),
    convolution("ConvolutionND", "lazy", IMAGES, 2, 6, 2, cover_all=True, **SPREAD, **GIVEN),
    convolution("DilatedConvolution2D", "", IMAGES, 4, 6, 2, stride=2, dilate=(2, 3), **GIVEN),
    convolution("DilatedConvolution2D", "lazy", IMAGES, 6, 3, pad=1, dilate=2, nobias=True),
    deconvolution("Deconvolution1D", "", SEQUENCES, 4, 6, 3, nobias=True, size=(8,)),
    deconvolution(
        "Deconvolution1D", "lazy", SEQUENCES, None, 6, 2, outsize=(12,), size=(12,), **SPREAD
    ),
    deconvolution("Deconvolution2D", "", IMAGES, 4, 6, (3, 2), size=(9, 9), **SPREAD, **GIVEN),
    deconvolution(
        "Deconvolution2D",
        "lazy",
        IMAGES,
        3,
        2,
        stride=2,
        nobias=True,
        outsize=(9, 11),
        size=(9, 11),
    ),
    deconvolution("Deconvolution3D", "", VOLUMES, 2, 3, (2, 1, 2), size=(4, 4, 4)),
    deconvolution(
        "Deconvolution3D", "lazy", VOLUMES, None, 6, 2, size=(5, 7, 5), **SPREAD, **GIVEN
    ),
    deconvolution("DeconvolutionND", "", (1, 2, 2, 1, 2, 1), 4, 2, 3, 2, size=(3, 2, 3, 2)),
    deconvolution("DeconvolutionND", "lazy", IMAGES, 2, 6, 2, size=(7, 9), **SPREAD, **GIVEN),
    depthwise("", 3, 2, (3, 2), stride=2, pad=(1, 0), **GIVEN),
    depthwise("lazy", None, 2, 3),
    depthwise("nobias", 3, 1, 3, nobias=True),
    local("", 3, 2, (4, 5), (3, 2), initialW=0.25, initial_bias=1),
    local(
        "strides", 3, 2, (4, 5), 2, stride=(1, 2), unlike_chainer="works with a stride other than 1"
    ),
    local("lazy", None, 2, ksize=3),
    local("lazy-size", 3, 2, ksize=3, nobias=True),
    deformable("", 2, 1, 0),
    deformable("lazy", None, 2, 1, offset_nobias=True, deform_nobias=True),
    deformable(
        "given",
        2,
        1,
        1,
        offset_initialW=0.1,
        offset_initial_bias=0.2,
        deform_initialW=0.3,
        deform_initial_bias=0.4,
    ),
]

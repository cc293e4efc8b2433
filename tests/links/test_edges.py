"""What the table of cases does not reach: mistakes, rare arguments and chance."""

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import initializers
from chainer_lite import links as L
from tests.helpers import assert_close, f32, i32
from tests.ops import windows


def ones(*shape):
    return np.ones(shape, "f")


def crf_of_sequences(xs, ys):
    return L.CRF1d(2)([ones(n, 2) for n in xs], [np.zeros(n, "i") for n in ys], transpose=True)


MISTAKES = {
    "Convolution1D: 3 input channels cannot be divided": lambda: L.Convolution1D(3, 4, 1, groups=2),
    "3 output channels cannot be divided": lambda: L.Deconvolution2D(4, 3, 1, groups=2),
    "into 0 groups": lambda: L.Convolution2D(4, 4, 1, groups=0),
    "ksize must be 1 or 3 integers": lambda: L.Convolution3D(None, 1, (2, 2)),
    "stride must be": lambda: L.DepthwiseConvolution2D(1, 1, 2, stride=0),
    "pad must be": lambda: L.DeconvolutionND(2, 1, 1, 2, pad=-1),
    "ndim must be": lambda: L.ConvolutionND(0, 1, 1, 2),
    r"Convolution1D: x must .* length\)": lambda: L.Convolution1D(1, 1, 1)(ones(1, 1, 2, 2)),
    r"Deconvolution3D: x must .*depth": lambda: L.Deconvolution3D(1, 1, 1)(ones(1, 1, 2)),
    "Convolution3D.from_params: W must": lambda: L.Convolution3D.from_params(ones(1, 1, 2)),
    "needs a ksize": lambda: L.LocalConvolution2D(1, 1, 3),
    "larger than the padded input": lambda: L.LocalConvolution2D(1, 1, 2, 3),
    "takes x and b, but got 1": lambda: L.Bias()(ones(1, 2)),
    "has its own W, so it takes only x": lambda: L.Scale(1, (2,))(ones(1, 2), ones(2)),
    "needs a W_shape or a bias_shape": lambda: L.Scale(bias_term=True),
    "a tuple for V1, V2 and b": lambda: L.Bilinear(1, 1, 1, initial_bias=0),
    "initialW must have 3 axes": lambda: L.Maxout(4, 2, 3, initialW=ones(6, 4)),
    r"initial_bias must .*\(2, 3\)": lambda: L.Maxout(4, 2, 3, initial_bias=ones(3, 2)),
    "Highway: x must have shape": lambda: L.Highway(2)(ones(2, 2, 1)),
    "GroupNormalization: 5 channels": lambda: L.GroupNormalization(2, 5),
    "BatchNormalization: 4 channels .* 16 groups": lambda: L.DecorrelatedBatchNormalization(4),
    "ys must have the lengths of xs": lambda: crf_of_sequences((1, 2), (2, 1)),
    "at least one step": lambda: crf_of_sequences((2, 0), (2, 0)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()


def test_missing_arguments():
    with pytest.raises(TypeError, match="needs out_channels and a ksize"):
        L.Deconvolution2D(None, 3)
    with pytest.raises(TypeError, match="needs an array, not a list"):
        L.Parameter([1.0])
    with pytest.raises(RuntimeError, match="needs a size"):
        L.BatchRenormalization(None)


@pytest.mark.parametrize(
    ("make", "bad"),
    [
        (lambda: L.Convolution1D(None, 2, 1), ones(1, 3, 2, 2)),
        (lambda: L.Deconvolution2D(2, 1, groups=2), ones(1, 3, 2, 2)),
        (lambda: L.DepthwiseConvolution2D(None, 2, 1), ones(3, 2, 2)),
        (lambda: L.LocalConvolution2D(None, 2, ksize=3), ones(1, 3, 2, 2)),
        (lambda: L.DeformableConvolution2D(None, 2, 1, 1, 0, True), ones(3, 2, 2)),
        (lambda: L.SimplifiedDropconnect(None, 2), ones(3)),
        (lambda: L.Swish(None), i32([1, 2])),
        (lambda: L.LayerNormalization(), ones()),
        (lambda: L.RMSNormalization(), ones()),
        (lambda: L.GroupNormalization(2), ones(1, 3, 2)),
        (lambda: L.GroupNormalization(2), ones(4)),
    ],
)
def test_a_bad_first_input_decides_no_shape(make, bad):
    link = make()
    lazy = [param for param in link.params() if param.array is None]
    with pytest.raises(InvalidType):
        link(bad)
    assert lazy
    assert all(param.array is None for param in lazy)


@pytest.mark.parametrize("link_class", [L.ConvolutionND, L.Convolution1D])
def test_from_params(link_class, xp):
    x, W, b = np.random.rand(2, 4, 8), np.random.rand(6, 2, 2), np.random.rand(6)
    options = {"stride": 2, "pad": 1, "cover_all": True, "dilate": 2, "groups": 2}
    link = link_class.from_params(xp.asarray(W), xp.asarray(b), **options)
    assert_close(link(xp.asarray(x)), windows.convolution(x, W, b, **options))


def test_sizes_are_stored_as_chainer_stores_them():
    flat, general = L.Deconvolution2D(1, 1, 3, 2), L.DeconvolutionND(2, 1, 1, 3, 2)
    assert (flat.ksize, flat.stride, flat.pad, flat.outsize) == (3, (2, 2), (0, 0), (None, None))
    assert (general.ksize, general.stride, general.pad, general.outsize) == ((3, 3), 2, 0, None)


def test_the_parameter_link_adopts_its_array(xp):
    array = xp.ones(2)
    link = L.Parameter(array)
    assert (link.W.array is array, link.xp) == (True, xp)


def test_bilinear_zero_grads():
    link = L.Bilinear(1, 1, 1, initial_bias=[1, 2, None])
    assert_close(link(f32([0]), f32([3])), [[6]])
    link.zero_grads()
    assert [param.grad.item() for param in link.params()] == [0] * 4


def test_layer_normalization_starts_from_arrays():
    link = L.LayerNormalization(eps=0, initial_gamma=f32(2, 3), initial_beta=f32(1, 0))
    assert_close(link(f32([0, 8])), [[-1, 3]])


@pytest.mark.parametrize("train", [True, False])
def test_dropconnect_drops_whatever_config_train_is(train):
    link, x = L.SimplifiedDropconnect(1, 500, ratio=0.75, initialW=1), ones(2, 1)
    with chainer_lite.using_config("train", train):
        own, shared = link(x).array, link(x, use_batchwise_mask=False).array
    assert set(own.ravel()) == {0, 4}
    assert_close(own.mean(), 1, atol=0.2)
    assert (own[0] != own[1]).any()
    assert (shared[0] == shared[1]).all()


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("ksize", [(3, 3), (4, 4), (5, 6)])
def test_resampling_filters_keep_a_ramp_straight(ksize, groups, xp):
    def ramps(rows, columns):
        return np.array([[rows[:, None] + 0 * columns, 0 * rows[:, None] + 3 * columns]], "f")

    stride = [(k + 1) // 2 for k in ksize]
    options = {"nobias": True, "groups": groups}
    up = L.Deconvolution2D(
        2, 2, ksize, stride, initialW=initializers.UpsamplingDeconvFilter(), **options
    )
    down = L.Convolution2D(
        2, 2, ksize, stride, initialW=initializers.DownsamplingConvFilter(), **options
    )
    pairs = list(zip(ksize, stride, strict=True))
    coarse = ramps(*(np.arange(5) * s + (k - 1) / 2 for k, s in pairs))
    fine = ramps(*(np.arange(4 * s + k) for k, s in pairs))
    inside = (..., slice(3, -3), slice(3, -3))
    device = -1 if xp is np else 0
    assert_close(up.to_device(device)(xp.asarray(coarse))[inside], fine[inside])
    assert_close(down.to_device(device)(xp.asarray(fine)), coarse)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3, 4)])
def test_resampling_filters_refuse(shape):
    with pytest.raises(ValueError, match="needs the shape"):
        initializers.UpsamplingDeconvFilter()(np.empty(shape))
    with pytest.raises(ValueError, match="must be 'linear'"):
        initializers.DownsamplingConvFilter("cubic")

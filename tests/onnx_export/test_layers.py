"""Convolution, pooling, sampling, normalization and activations, at sizes far from the example."""

import numpy as np
import pytest

from chainer_lite import functions as F
from chainer_lite.functions.activation.softmax import Softmax
from chainer_lite.onnx import ExportError, export
from tests.onnx_export.running import assert_same, check, eagerly, floats, node_types, run

IMAGES, SIZES = ("N", 4, "H", "W"), [(1, 3, 4), (5, 37, 3), (2, 20, 41)]
W, B = np.random.RandomState(0).randn(4, 2, 3, 2).astype("f"), np.arange(1, 5, dtype="f")
INF = np.inf

opsets = pytest.mark.parametrize("opset", [18, 23])


def rows(table):
    return pytest.mark.parametrize(("model", "node"), table.values(), ids=table)


def pooled_and_put_back(x, outsize=None, **geometry):
    y, indexes = F.max_pooling_2d(x, return_indices=True, **geometry)
    return indexes, F.upsampling_2d(y, indexes, outsize=outsize, **geometry)


def convolved_and_back(x):
    h = F.convolution_2d(x, W, None, 3, 1, groups=2)
    return F.deconvolution_2d(h, W, B, 3, 1, x.shape[2:], groups=2)


ON_IMAGES = {
    "convolution": (lambda x: F.convolution_2d(x, W, B, 2, 1, dilate=(1, 2), groups=2), "Conv"),
    "cover_all": (lambda x: F.convolution_2d(x, W, None, (3, 4), 1, True, groups=2), "Conv"),
    "depthwise": (lambda x: F.depthwise_convolution_2d(x, W.swapaxes(0, 1)), "Conv"),
    "deconvolution": (
        lambda x: F.deconvolution_2d(x, W, B, (2, 3), 1, dilate=2, groups=2),
        "ConvTranspose",
    ),
    "outsize": (convolved_and_back, "ConvTranspose"),
    "im2col": (lambda x: F.im2col(x, (2, 3), (3, 2), 1, True, (2, 1)), None),
    "shift": (lambda x: F.shift(F.concat([x, x * 2, x[:, 1:]]), 3, (1, 5)), None),
    "max": (lambda x: F.max_pooling_2d(x, 3, 2, (1, 0)), "MaxPool"),
    "max_of_whole_windows": (lambda x: F.max_pooling_2d(x, 2, cover_all=False), "MaxPool"),
    "max_of_padding": (lambda x: F.max_pooling_2d(x, 2, 3, 1), None),
    "global_max": (lambda x: F.max_pooling_2d(x, x.shape[2:]), "ReduceMax"),
    "average": (lambda x: F.average_pooling_2d(x, 3, 2, 1), "AveragePool"),
    "average_inside": (lambda x: F.average_pooling_nd(x, 3, 2, 1, None), "AveragePool"),
    "average_of_padding": (lambda x: F.average_pooling_2d(x, 2, 1, 2), None),
    "global_average": (lambda x: F.average_pooling_2d(x, x.shape[2:]), "ReduceMean"),
    "unpooling": (lambda x: F.unpooling_2d(x, (2, 3), 2, (0, 1)), "ConvTranspose"),
    "unpooling_outsize": (
        lambda x: F.unpooling_2d(F.max_pooling_2d(x, 3), 3, outsize=x.shape[2:]),
        "ConvTranspose",
    ),
    "upsampling": (lambda x: pooled_and_put_back(x, ksize=3, stride=2, pad=1), None),
    "upsampling_outsize": (
        lambda x: pooled_and_put_back(x, x.shape[2:], ksize=(2, 3), cover_all=False),
        None,
    ),
    "resize": (lambda x: F.resize_images(x, (2 * x.shape[2], x.shape[3] // 2 + 1)), "Resize"),
    "resize_edges": (lambda x: F.resize_images(x, (1, 11), align_corners=False), "Resize"),
    "resize_nearest": (lambda x: F.resize_images(x, (x.shape[3], 123), mode="nearest"), None),
    "warp": (lambda x: F.spatial_transformer_sampler(x, 1.5 * x[:, :2]), "GridSample"),
    "fixed_batch": (lambda x: F.fixed_batch_normalization(x, B, -B, B, B), "BatchNormalization"),
    "fixed_batch_last": (
        lambda x: F.fixed_batch_normalization(F.moveaxis(x, 1, 3), B, B, B, B, axis=(0, 1, 2)),
        None,
    ),
    "batch": (lambda x: F.batch_normalization(x, B, -B), None),
    "group": (lambda x: F.group_normalization(x, 2, B, -B), "InstanceNormalization"),
    "layer": (lambda x: F.layer_normalization(F.moveaxis(x, 1, 3), B, -B), "LayerNormalization"),
    "rms": (lambda x: F.rms_normalization(F.moveaxis(x, 1, 3), B), None),
    "l2": (lambda x: (F.normalize(x), F.batch_l2_norm_squared(x)), None),
    "local_response": (lambda x: F.local_response_normalization(x, 4, 1, 0.5), None),
    "decorrelated": (
        lambda x: F.fixed_decorrelated_batch_normalization(x, W[0, :, 0], W[0, :, :2], 2),
        None,
    ),
    "noise": (lambda x: (F.dropout(x), F.zoneout(-x, x), F.rrelu(x)), None),
}


@rows(ON_IMAGES)
def test_fixed_images(model, node):
    exported = export(model, floats(2, 4, 7, 8), opset_version=18)
    assert_same(exported, model, floats(2, 4, 7, 8))


@rows(ON_IMAGES)
def test_varying_images(model, node):
    exported = check(model, IMAGES, example=(2, 8, 8), others=SIZES)
    assert node in [None, *node_types(exported)]


@pytest.mark.parametrize("ndim", [1, 3, 4])
def test_other_dimensions(ndim):
    filters = floats(2, 2, *[2] * ndim)

    def model(x):
        y = F.deconvolution_nd(F.convolution_nd(x, filters, None, 2, 1, True), filters, None, 2)
        return F.max_pooling_nd(y, 3), F.unpooling_nd(F.average_pooling_nd(y, 2, pad=1), 2)

    check(model, ("N", 2, *[3] * (ndim - 1), "T"), example=(2, 6), others=[(1, 1), (3, 29)])


def test_an_outsize_that_is_the_default_at_all_the_sizes_tried():
    def model(x):
        return F.deconvolution_1d(x, W[..., 0], None, 2, 0, 2 * x.shape[2] + 1 + x.shape[2] // 100)

    check(model, (1, 4, "T"), example=5, others=[1, 150])


def test_a_stride_far_beyond_the_example():
    def model(x):
        y = F.average_pooling_1d(x, 1, 64)
        return y / y.shape[2]

    check(model, (1, 4, "T"), example=5, others=[64, 65, 1000])


REFUSED = {
    "half_window": (lambda x: F.max_pooling_2d(x, (x.shape[2], 2)), "not the whole input"),
    "global_when_small": (
        lambda x: F.max_pooling_2d(x, (np.minimum(x.shape[2], 100), x.shape[3])),
        "not the whole input",
    ),
    "pyramid": (lambda x: F.spatial_pyramid_pooling_2d(x, 2), "other work"),
    "regions": (lambda x: F.roi_pooling_2d(x, np.zeros((1, 5), "f"), 2, 2, 1), "no counterpart"),
    "dropconnect": (lambda x: F.simplified_dropconnect(x[..., 0, 0], B[None]), "no counterpart"),
}


@pytest.mark.parametrize(("model", "message"), REFUSED.values(), ids=REFUSED)
def test_refused(model, message):
    with pytest.raises(ExportError, match=message):
        export(model, floats(2, 4, 8, 8), input_shapes=[IMAGES])


def test_layers_that_need_a_fixed_image():
    def model(x, theta):
        grid = F.spatial_transformer_grid(theta, (3, 5))
        return F.spatial_pyramid_pooling_2d(x, 3), F.spatial_transformer_sampler(x, grid)

    check(model, ("N", 2, 8, 11), ("N", 2, 3), example=2, others=[1, 9])


@pytest.mark.parametrize("mask", [("N", 4, 3), (4, 3)])
def test_dropconnect_with_a_mask(mask):
    def model(x, mask):
        return F.simplified_dropconnect(x, W[:, 0, :, 0], B, 0.25, mask=mask.array > 0)

    check(model, ("N", 3), mask, example=2, others=[1, 9])


@pytest.mark.parametrize("ignored", [None, -1, 0, 9])
def test_embed_id(ignored):
    table = np.array([[INF, 1], [2, 3], [4, np.nan]], "f")

    def ids(shape):
        return (np.random.choice([0, 1, 2, ignored or 0], shape).astype(np.int16),)

    def model(ids):
        return F.embed_id(ids, table, ignored)

    check(model, ("N", "T"), example=(2, 3), others=[(9, 11), (0, 1)], make=ids)


@opsets
def test_rms_normalization_has_a_node_from_opset_23(opset):
    exported = export(lambda x: F.rms_normalization(x, B), floats(2, 4), opset_version=opset)
    assert (node_types(exported) == ["RMSNormalization"]) == (opset == 23)


def test_normalizations_keep_small_differences():
    def model(x):
        rows = x.reshape(-1, 4)
        return F.group_normalization(x, 2, B, B), F.layer_normalization(rows, B, B, 0.1)

    x = 1000 + floats(2, 4, 50, 50)
    assert_same(export(model, x), model, x, tolerance=5e-3)  # x itself has steps of 6e-5


def test_a_large_channel_leaves_distant_ones_alone():
    def model(x):
        return F.local_response_normalization(x, 3, 1, 1)

    x = np.array([1e6, 1, 2, 3, 4], "f").reshape(1, 5, 1, 1)
    assert_same(export(model, x), model, x)


EDGES = [
    [-INF, -1e30, -90, -3],
    [-0.5, 0, 0.5, 3],
    [30, 1e30, INF, INF],
    [-INF, -INF, -INF, -INF],
    [1, np.nan, 2, INF],
]
ACTIVATIONS = {
    "clipped_relu": (F.relu6, "Clip"),
    "elu": (lambda x: F.elu(x, 0.3), "Elu"),
    "gelu": (F.gelu, "Gelu"),
    "gelu_approximate": (lambda x: F.gelu(x, True), "Gelu"),
    "hard_sigmoid": (F.hard_sigmoid, "HardSigmoid"),
    "leaky_relu": (F.leaky_relu, "LeakyRelu"),
    "log_softmax": (F.log_softmax, "LogSoftmax"),
    "prelu": (lambda x: F.prelu(x, B), "PRelu"),
    "selu": (F.selu, "Selu"),
    "softmax": (F.softmax, "Softmax"),
}


@opsets
@rows(ACTIVATIONS)
def test_activations(model, node, opset):
    x = np.array(EDGES, "f")
    exported = export(model, x, opset_version=opset)
    assert node in node_types(exported) or (node, opset) == ("Gelu", 18)
    with np.errstate(invalid="ignore"):
        assert_same(exported, model, x)


def test_softmax_over_several_axes():
    def model(x):
        return Softmax((0, 2)).apply((x,))

    check(model, ("N", 2, "T"), example=(2, 3), others=[(1, 9)])


def test_float64_keeps_its_digits():
    def model(x):
        h = F.leaky_relu(F.max_pooling_1d(x, 2) + F.average_pooling_1d(x, 2), 0.1)
        gamma = B.astype(float)
        return F.softmax(F.group_normalization(h, 2, gamma, gamma, 0.1))

    x = np.random.randn(2, 4, 6)
    np.testing.assert_allclose(run(export(model, x), x), eagerly(model, x), 1e-12)

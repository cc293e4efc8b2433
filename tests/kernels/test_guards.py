"""Arrays that a kernel without bounds checks must never be given."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close

IMAGES, FILTERS = (2, 4, 6, 6), (4, 4, 3, 3)
OPS = {
    "convolution": (F.convolution_2d, [IMAGES, FILTERS]),
    "deconvolution": (F.deconvolution_2d, [IMAGES, FILTERS]),
    "max_pooling": (lambda x: F.max_pooling_2d(x, 2), [IMAGES]),
    "average_pooling": (lambda x: F.average_pooling_2d(x, 2), [IMAGES]),
    "layer_normalization": (F.layer_normalization, [(3, 8), (8,), (8,)]),
    "linear": (F.linear, [(9, 8), (7, 8)]),
    "attention": (F.scaled_dot_product_attention, [IMAGES] * 3),
    "cross_entropy": (lambda x: F.softmax_cross_entropy(x, np.arange(3)), [(3, 8)]),
}


def random_variables(shapes, dtype):
    rng = np.random.default_rng(0)
    return [Variable(rng.standard_normal(shape, "f").astype(dtype)) for shape in shapes]


@pytest.mark.parametrize("dtype", [">f4", ">f8", "longdouble"])
@pytest.mark.parametrize("name", OPS)
def test_unusual_floats_give_the_usual_gradients(name, dtype, compiled):
    function, shapes = OPS[name]
    unusual, usual = random_variables(shapes, dtype), random_variables(shapes, "d")
    for inputs in (unusual, usual):
        F.sum(F.square(function(*inputs))).backward()
    for x, reference in zip(unusual, usual, strict=True):
        assert_close(x.grad, reference.grad, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "index", "axis"),
    [
        *[(name, 0, axis) for name in ("convolution", "deconvolution") for axis in (0, 2)],
        *[(name, 1, 2) for name in ("convolution", "deconvolution")],
        ("layer_normalization", 0, 0),
        ("layer_normalization", 0, 1),
        ("layer_normalization", 1, 0),
    ],
)
def test_an_input_that_is_replaced_before_backward(name, index, axis, device):
    function, shapes = OPS[name]
    inputs = [Variable(device.xp.ones(shape, "f")) for shape in shapes]
    loss = F.sum(function(*inputs))
    inputs[index].array = inputs[index].array.repeat(50, axis)
    with pytest.raises(ValueError, match="replaced between the forward and the backward pass"):
        loss.backward()


@pytest.mark.parametrize("cache_score", [True, False])
def test_labels_that_are_replaced_before_backward(cache_score, device):
    x, t = Variable(device.xp.ones((3, 8), "f")), chainer_lite.as_variable(device.xp.arange(3))
    loss = F.softmax_cross_entropy(x, t, cache_score=cache_score)
    t.array = t.array.repeat(50)
    with pytest.raises(ValueError, match="replaced"):
        loss.backward()


@pytest.mark.parametrize("name", ["max_pooling", "average_pooling"])
def test_an_output_that_is_replaced_before_backward(name, device):
    y = OPS[name][0](Variable(device.xp.ones(IMAGES, "f")))
    y.array = y.array[..., :1]
    with pytest.raises(ValueError, match="replaced"):
        F.sum(y).backward()


def test_zero_times_nan_is_nan_in_a_product_with_one_number():
    row = np.array([[np.nan, 1.0]])
    np.testing.assert_array_equal(F.matmul(np.zeros((1, 1)), row).array, [[np.nan, 0]])
    np.testing.assert_array_equal(F.matmul(row.T, np.zeros((1, 1))).array, [[np.nan], [0]])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_batch_index_just_below_zero_is_out_of_range(dtype, device):
    x = device.xp.ones((2, 3, 8, 8), dtype)
    rois = device.xp.array([[-0.5, 0, 0, 5, 5]], dtype)
    with (
        chainer_lite.using_config("debug", device.xp is not np),
        pytest.raises(ValueError, match=r"batch index -0\.5 is out of range"),
    ):
        F.roi_pooling_2d(x, rois, 1, 1, 1.0)

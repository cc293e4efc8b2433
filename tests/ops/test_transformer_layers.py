"""The edges of GELU, SiLU, RMS normalization, rotary embedding and label smoothing."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host, i32
from tests.ops.samples.attention import rotated

GATED = {"gelu": F.gelu, "tanh_gelu": lambda x: F.gelu(x, True), "silu": F.silu}


@pytest.mark.parametrize("function", GATED.values(), ids=GATED)
def test_gated_activations_end_like_relu(function, xp):
    x = chainer_lite.Variable(xp.asarray(f32(-np.inf, -3e38, -1e4, 1e4, 3e38, np.inf)))
    y = function(x)
    assert_close(y, np.maximum(host(x), 0))
    (slope,) = chainer_lite.grad([y], [x], [F.sign(abs(x))], enable_double_backprop=True)
    assert_close(slope, [0, 0, 0, 1, 1, 1])
    assert_close(chainer_lite.grad([F.sum(slope)], [x])[0], np.zeros(6))


def test_gelu_keeps_its_digits_in_the_negative_tail(xp):
    x = xp.asarray(f32(-8, -8))
    assert_close(F.gelu(x)[0], -8 * 6.220960574e-16, 1e-4)  # the normal tail at 8 deviations
    u = np.sqrt(2 / np.pi) * (8 + 0.044715 * 8**3)
    assert_close(F.gelu(x, True)[0], -8 * np.exp(-2 * u), 1e-4)


def test_rms_normalization_of_zeros_and_of_large_float16(xp):
    x, gamma = xp.array([[0, 0], [6e4, -6e4]], "e"), xp.asarray(f32(1, 2))
    assert_close(F.rms_normalization(x, gamma), [[0, 0], [1, -2]])
    assert_close(gradient_of(lambda x: F.rms_normalization(x, gamma, 0.25), x)[0], [2, 4])


def test_rotary_angles_are_precise_far_out(xp):
    x = np.random.uniform(-1, 1, (3, 8)).astype("f")
    y = F.rotary_embedding(xp.asarray(x), offset=10**7)
    assert_close(y, rotated(x.astype("d"), offset=10**7), atol=1e-6)


def test_smoothing_skips_ignored_positions_and_takes_huge_logits(xp):
    x, t = xp.asarray(f32([np.nan, np.inf], [1e30, -1e30])), xp.asarray(i32(-1, 0))

    def loss(x):
        return F.softmax_cross_entropy(x, t, label_smoothing=0.2)

    with np.errstate(invalid="ignore"):
        assert_close(loss(x), 0.1 * 2e30)
        assert_close(gradient_of(loss, x), [[0, 0], [0.1, -0.1]])

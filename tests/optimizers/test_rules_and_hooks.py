"""Every rule and hook on every path. The comparison with Chainer vouches for NumPy's float64."""

from unittest import mock

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import optimizer_hooks as hooks
from chainer_lite import optimizers
from tests.helpers import assert_close, f32, link_of, needs_bfloat16
from tests.tape import recording
from tests.training.scenarios import HOOKS, OPTIMIZERS, optimized

CASES = [(text, None) for text in OPTIMIZERS]
CASES += [("SGD()", text) for text in HOOKS if "Noise" not in text]


@pytest.mark.parametrize(("optimizer", "hook"), CASES)
@pytest.mark.parametrize(("dtype", "atol"), [("e", 1e-2), ("f", 1e-5)])
def test_every_path_takes_the_same_steps(optimizer, hook, dtype, atol, device):
    with chainer_lite.using_config("use_numba", "never"):
        expected = optimized(chainer_lite, optimizer, hook)
    assert_close(optimized(chainer_lite, optimizer, hook, dtype, device), expected, 0, atol)


@needs_bfloat16
@pytest.mark.parametrize(("optimizer", "hook"), CASES)
def test_bfloat16_takes_the_same_steps(optimizer, hook, device, host_gpu):
    if host_gpu and optimizer not in ("Adam()", "MomentumSGD()"):
        pytest.skip("each kernel would be compiled again")
    expected = optimized(chainer_lite, optimizer, hook)
    actual = optimized(chainer_lite, optimizer, hook, "bfloat16", device)
    assert_close(actual, expected, 0, 8 * 1e-2)  # it has 3 bits fewer than float16


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_gradient_of_zero_moves_nothing(optimizer):
    link = link_of(a=f32(0))
    eval(optimizer, vars(optimizers)).setup(link).update(lambda: F.sum(link.a * 0))
    assert link.a.array == 0


@pytest.mark.parametrize("hook", HOOKS)
def test_hooks_replay_and_pass_over_lazy_parameters(hook):
    def run(replays):
        np.random.seed(0)
        link = link_of(a=f32(1, -2), lazy=None)
        optimizer = optimizers.SGD(0.1).setup(link)
        optimizer.add_hook(eval(hook, vars(hooks)))
        with recording([x := f32(3, 4)]) as tape:
            optimizer.update(lambda: F.sum(link.a * x))
        if replays:
            tape.replay([f32(-9, 1)], [])
        else:
            optimizer.update(lambda: F.sum(link.a * f32(-9, 1)))
        return link.a.array

    assert_close(run(replays=True), run(replays=False), rtol=0)


@pytest.mark.parametrize(("dtype", "size"), [("e", 1e4), ("f", 1), ("f", 1e30)])
def test_clipping_gives_four_equal_gradients_a_half_each(dtype, size, xp):
    link = link_of(a=xp.zeros(2, dtype), b=xp.zeros(2, dtype))
    link.twin = link.a
    link._params.add("twin")
    optimizer = optimizers.SGD(1).setup(link)
    optimizer.add_hook(hooks.GradientClipping(1))
    optimizer.update(lambda: F.sum((link.a + link.b) * size))
    assert_close(F.concat([link.a, link.b], 0), np.full(4, -0.5))


def test_the_loss_scale_does_not_change_clipping():
    link = link_of(a=f32(0))
    optimizer = optimizers.SGD(1).setup(link)
    optimizer.add_hook(hooks.GradientClipping(1))
    F.sum(link.a * 0.1).backward(loss_scale=1024)
    optimizer.update()
    assert_close(link.a, [-0.1])


def test_gradient_noise_has_the_annealed_variance(xp):
    link = link_of(a=xp.zeros(10000, "f"))
    optimizer = optimizers.SGD(1).setup(link)
    optimizer.t = link.a.update_rule.t = 15
    optimizer.add_hook(hooks.GradientNoise(0.3))
    optimizer.update(lambda: F.sum(link.a * 0))
    assert_close(link.a.array.var(), 0.3 / 16**0.55, rtol=0.05)


def test_bad_settings():
    with pytest.raises(ValueError, match="threshold"):
        hooks.GradientClipping(-1)
    with pytest.raises(ValueError, match="lower bound 1 is above -1"):
        hooks.GradientHardClipping(1, -1)


def test_a_patched_hook_is_called():
    optimizer = optimizers.SGD().setup(link_of(a=f32(1), b=f32(2)))
    optimizer.add_hook(hooks.WeightDecay(1))
    with mock.patch.object(hooks.WeightDecay, "__call__") as call:
        optimizer.update()
    assert call.call_count == 2

"""Optimizers on a GPU: few launches, and no waiting."""

import copy
import warnings

import numpy as np
import pytest

import chainer_lite
from chainer_lite import cuda, optimizer_hooks, optimizers
from chainer_lite import functions as F
from tests.gpu.test_steps import waits
from tests.helpers import assert_close, copy_state, host, link_of

pytestmark = pytest.mark.gpu


def many_parameters(dtype="f", count=300):
    link = link_of(**{f"p{i}": np.full(i % 7, 1, dtype) for i in range(count)}).to_gpu()
    for param in link.params():
        param.grad = param.array * 2
    return link


@pytest.mark.parametrize("name", ["SGD", "MomentumSGD", "Adam", "AMSBound", "RMSprop", "MSVAG"])
def test_one_launch_for_all_parameters(name, log):
    optimizer = getattr(optimizers, name)().setup(many_parameters())
    optimizer.update()
    log.reset()
    optimizer.update()
    assert (len(log.launches), waits(log)) == (1, 0)


def test_the_launches_of_a_full_update_do_not_grow_with_the_model(log):
    def launches(count):
        link = many_parameters("e", count)
        optimizer = optimizers.Adam().setup(link)
        optimizer.add_hook(optimizer_hooks.GradientClipping(1))
        optimizer.add_hook(optimizer_hooks.WeightDecay(0.1))
        optimizer.use_fp32_update()
        optimizer.loss_scaling()
        for _ in range(2):
            loss = F.sum(F.concat(list(link.params()), 0))
            link.cleargrads()
            loss.backward(loss_scale=optimizer._loss_scale)
            assert waits(log) == 0
            log.reset()
            optimizer.update()
        assert waits(log) == 0
        return len(log.launches)

    assert launches(5) == launches(100) <= 17


def history(device, prepare=lambda optimizer: None):
    """The loss scale and the parameter at each step. The gradient overflows from a scale of 8."""
    link, steps = link_of(a=np.zeros(2, "e")).to_device(device), []
    optimizer = optimizers.MomentumSGD(1e-4).setup(link)
    optimizer.loss_scaling(interval=2)
    prepare(optimizer)
    for _ in range(8):
        optimizer.update(lambda: F.sum(F.cast(link.a, "f")) * 10_000)
        steps.append((optimizer._loss_scale, link.a.array.copy()))
    return optimizer, steps


def expected_history():
    with np.errstate(over="ignore"), pytest.warns(UserWarning, match="step is skipped"):
        return history(-1)


def assert_same_steps(actual, expected):
    for (scale, array), (true_scale, true_array) in zip(actual, expected, strict=True):
        assert float(scale) == pytest.approx(true_scale)
        assert_close(array, true_array, rtol=2e-3)


@pytest.mark.parametrize("clears", [True, False])
def test_the_device_skips_an_overflow_by_itself(clears, host_gpu):
    with pytest.warns(UserWarning, match="not finite at step [35], so the step is skipped"):
        optimizer, steps = history(0, lambda optimizer: optimizer.use_cleargrads(clears))
    assert not host_gpu or waits(host_gpu) == 0
    assert_same_steps(steps, expected_history()[1])
    assert [float(scale) for scale, _ in steps[:4]] == [2, 4, 8, 4]
    assert (host(steps[2][1]) == host(steps[3][1])).all()
    assert optimizer.t == optimizer.target.a.update_rule.t == expected_history()[0].t == 6


@pytest.mark.parametrize("owner", [lambda o: o, lambda o: o.target.a.update_rule])
def test_a_users_hook_never_sees_an_overflow(owner):
    def watch(*_):
        seen.append(bool(cuda.cupy.isfinite(optimizer.target.a.grad).all()))

    def prepare(made):
        nonlocal optimizer
        owner(optimizer := made).add_hook(watch)

    seen, optimizer = [], None
    with pytest.warns(UserWarning, match="gradient of /a is not finite"):
        _, steps = history(0, prepare)
    on_cpu, expected = expected_history()
    assert_same_steps(steps, expected)
    assert seen == [True] * on_cpu.target.a.update_rule.t


@pytest.mark.parametrize("look", [lambda o: o, copy.deepcopy])
def test_a_step_that_the_device_skipped_does_not_count(look):
    link = link_of(a=np.zeros(2, "e")).to_gpu()
    optimizer = optimizers.Adam(0.25).setup(link)
    optimizer.loss_scaling()
    optimizer.update(lambda: F.sum(link.a * np.nan))
    with pytest.warns(UserWarning, match="not finite at step 0"):
        assert look(optimizer).t == link.a.update_rule.t == 0
    optimizer.update(lambda: F.sum(link.a))
    assert_close(link.a, [-0.25] * 2, rtol=1e-3)  # Adam's first step has the size of alpha


def test_debug_mode_warns_of_an_overflow():
    with chainer_lite.using_config("debug", True), pytest.warns(UserWarning, match="not finite"):
        history(0)


@pytest.mark.filterwarnings("ignore:A gradient is not finite")
def test_the_scale_is_saved_and_follows_the_model_to_the_cpu():
    optimizer, steps = history(0)
    resumed = optimizers.MomentumSGD().setup(link_of(a=np.zeros(2, "e")))
    resumed.use_fp32_update()
    resumed.loss_scaling(interval=2)
    copy_state(optimizer, resumed)
    assert (resumed._loss_scale, resumed._ever_overflowed) == (float(steps[-1][0]), True)

    optimizer, _ = history(0)
    link = optimizer.target.to_cpu()
    with warnings.catch_warnings(action="error"):
        optimizer.update(lambda: F.sum(link.a))
    assert optimizer._loss_scale == pytest.approx(resumed._loss_scale * 2**0.5)
    assert_close(link.a.grad, [1, 1], rtol=2e-3)


def test_parameters_that_are_strided_or_share_memory():
    memory = cuda.cupy.zeros((3, 4), "f")
    link = link_of(first=memory[0], again=memory[0], odd=memory[1:, 1::2])
    for param in link.params():
        param.grad = cuda.cupy.ones(param.shape[::-1], "f").T
    optimizers.SGD(1).setup(link).update()
    assert_close(memory, [[-2] * 4, [0, -1] * 2, [0, -1] * 2])


def test_state_of_another_shape_is_refused():
    optimizer = optimizers.Adam().setup(link := many_parameters(count=3))
    optimizer.update()
    link.p2.array = cuda.cupy.ones(5000, "f")
    link.p2.grad = link.p2.array * 2
    with pytest.raises(ValueError, match=r"arrays of one shape .*\(5000,\).*\(2,\)"):
        optimizer.update()

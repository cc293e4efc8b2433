import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import Parameter, Variable, backward, grad
from chainer_lite import functions as F
from chainer_lite.autograd.elementwise import Elementwise
from tests.helpers import assert_close, f32


class Counted(chainer_lite.FunctionNode):
    """Returns its input twice, and counts its backward passes."""

    calls = 0

    def forward(self, inputs):
        return inputs * 2

    def backward(self, indexes, gys):
        self.calls += 1
        return (F.add(*(gy for gy in gys if gy is not None)),)


def test_each_node_runs_once_after_all_its_users():
    x, node = Variable(f32(3)), Counted()
    a, b = node.apply((x,))
    (a * F.square(b * 1 + 0) + a).backward()
    assert node.calls == 1
    assert_close(x.grad, [28])


def test_gradients_add_up_and_leave_the_old_array_alone(xp):
    x = Variable(xp.ones(1))
    (x * 2).backward()
    first = x.grad
    (x * 3).backward()
    assert_close([host[0].item() for host in (first, x.grad)], [2, 5])


def test_retain_grad():
    x = Variable(f32(1, 2))
    h = x * 2
    y = F.sum(h * 3)
    y.backward()
    assert (y.grad, h.grad) == (None, None)
    y.backward(retain_grad=True)
    assert_close(y.grad, 1)
    assert_close([h.grad, x.grad], [[3, 3], [12, 12]])


def test_a_larger_output_needs_a_gradient():
    x = Variable(f32(1, 2))
    y = x * 2
    with pytest.raises(InvalidType, match="no default gradient"):
        y.backward()
    y.grad = f32(1, 10)
    y.backward()
    assert_close(x.grad, [2, 20])


def test_loss_scales_of_accumulated_passes_are_reconciled():
    x = Variable(f32(1))
    (x * 2).backward(loss_scale=4)
    assert_close(x.grad, [8])
    (x * 3).backward(loss_scale=16)
    assert_close(x.grad, [80])


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize(
    "join", [F.add, lambda a, b: F.concat([a, b], 0), lambda a, b: a.T + b.reshape(2)]
)
def test_a_parameters_gradient_is_writable_and_its_own(join, double):
    a, b = Parameter(f32(0, 0)), Parameter(f32(0, 0))
    F.sum(join(a, b)).backward(enable_double_backprop=double)
    a.grad[...] = 7
    assert_close(b.grad, [1, 1])


def test_the_callers_gradient_is_not_overwritten():
    x, gy = Variable(f32(1, 1)), f32(1, 2)
    backward([x + x + x], [Variable(gy)])
    assert_close([gy, x.grad], [[1, 2], [3, 6]])


def test_derivatives_of_any_order(device):
    x = y = Variable(device.send(np.array([0.0, 2.0])))
    y = x**3 + F.exp(2 * x)
    for order, polynomial in enumerate([[0, 12], [0, 12], [6, 6], [0, 0], [0, 0]], 1):
        (y,) = grad([y], [x], enable_double_backprop=True)
        assert_close(y, polynomial + 2**order * np.exp([0, 4]), rtol=1e-12)


def test_double_backprop_through_grad_var():
    x = Variable(np.array(3.0))
    (x * x * x).backward(enable_double_backprop=True)
    gx = x.grad_var
    x.cleargrad()
    gx.backward()
    assert_close([gx.array, x.grad], [27, 18])


def test_backward_from_several_outputs():
    x, node = Variable(f32(1)), Counted()
    a, b = node.apply((x,))
    c = b * 10
    a.grad, c.grad = f32(1), f32(2)
    backward([a, c])
    assert (node.calls, a.grad, c.grad) == (1, None, None)
    assert_close(x.grad, [21])


def test_backward_warns_of_outputs_that_it_leaves_out():
    x = Variable(f32(1))
    y, one = x * 2, Variable(f32(1))
    with pytest.warns(RuntimeWarning, match="output 1 repeats"):
        backward([y, y], [one, one])
    with pytest.warns(RuntimeWarning, match="output 0 has no gradient"):
        backward([y])
    backward([])
    backward([], [])
    assert_close(x.grad, [2])


@pytest.mark.parametrize("function", [backward, lambda ys, gys=None: grad(ys, [], gys)])
def test_bad_lists(function):
    y = Variable(f32(1)) * 2
    with pytest.raises(TypeError, match="outputs must be a list"):
        function(y)
    with pytest.raises(TypeError, match="grad_outputs must be a list"):
        function([y], y)
    with pytest.raises(ValueError, match="1 outputs but 2 grad_outputs"):
        function([y], [y, y])
    with pytest.raises(InvalidType, match="has shape"):
        function([y], [Variable(f32(1, 2))])


def test_grad_runs_only_what_lies_between():
    x, other, node = Variable(f32(2), requires_grad=False), Variable(f32(5)), Counted()
    h = x * 3
    y = h * node.apply((other,))[0]
    gx, gh, nothing = grad([y], [x, h, Variable(f32(0))])
    assert_close([gx.array, gh.array], [[15], [5]])
    assert (nothing, node.calls, x.grad, other.grad, gx.creator) == (None, 0, None, None, None)


def test_options_of_grad():
    x = Variable(f32(1))
    h = x * 2
    y = h * 3
    (gx,) = grad(
        [y, y],
        [x],
        [None, Variable(f32(1))],
        [Variable(f32(100))],
        set_grad=True,
        retain_grad=True,
        loss_scale=4,
    )
    assert_close([gx.array, x.grad, h.grad], [[130], [130], [15]])


def test_unchain_backward():
    x = Variable(f32(1))
    h = x * 2
    y = h * 3
    z = y * 4
    y.unchain_backward()
    z.backward()
    assert (h.creator, y.creator, x.grad) == (None, None, None)
    assert_close(y.grad, [4])


def test_a_failed_pass_changes_no_gradient():
    x, node = Variable(f32(1), grad=f32(5)), Counted()
    node.backward = lambda *arguments: 1 / 0
    with pytest.raises(ZeroDivisionError):
        (node.apply((x,))[0] + x).backward()
    assert_close(x.grad, [5])


def test_memory_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        h = Variable(f32(1, 2)) + 1
        unretained = weakref.ref(h.array)
        h = F.tanh(h)
        retained, node = weakref.ref(h.array), weakref.ref(h.creator)
        y = F.sum(h)
        del h
        assert unretained() is None
        assert retained() is not None
        y.backward(enable_double_backprop=True)
        del y
        assert (retained(), node()) == (None, None)
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_chain_of_a_million_ops_fits_in_700_mb():
    code = """
import re, weakref, numpy, chainer_lite
x = y = chainer_lite.Variable(numpy.ones(1))
first = weakref.ref((y := y + 1.0).creator)
for _ in range(999_999):
    y = y + 1.0
y.backward()
del y
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(x.grad, first(), peak < 700e6 or peak)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[1.] None True\n"


def test_random_graphs_agree_with_forward_differences():
    steps = [F.add, lambda a, b: a * F.tanh(b), lambda a, b: F.sigmoid(a) - b[::-1], lambda a, b: a]

    def program(seed, *values):
        rng, values = np.random.default_rng(seed), list(values)
        for _ in range(12):
            a, b = rng.integers(len(values), size=2)
            values.append(steps[rng.integers(len(steps))](values[a], values[b]))
        return values[-3:]

    for seed in range(30):
        x, y, *gys = np.random.uniform(-1, 1, (5, 3))
        function = lambda *values, seed=seed: program(seed, *values)  # noqa: E731
        chainer_lite.gradient_check.check_backward(function, (x, y), gys, atol=1e-8, rtol=1e-7)
        chainer_lite.gradient_check.check_double_backward(function, (x, y), gys, (y, x))


def test_one_of_several_outputs_can_be_unchained():
    x = Variable(f32(1))
    a, b = F.identity(x * 2, x * 3)
    a.unchain()
    (a + b).backward()
    assert (x.grad, a.grad) == (3, 1)


def test_equal_partial_derivatives_are_separate_arrays():
    class Midpoint(Elementwise):
        @staticmethod
        def value(a, b):
            return (a + b) * 0.5

    a, b = Variable(f32(1, 2)), Variable(f32(3, 4))
    F.sum(a * 5 * 1 * 1 + Midpoint().apply((a, b))[0]).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([5.5, 5.5], [0.5, 0.5])


def test_addgrad_keeps_the_gradients_graph():
    x, total = Variable(f32(3)), Variable(f32(0))
    (x**3).backward(enable_double_backprop=True)
    total.addgrad(x)
    assert chainer_lite.grad([total.grad_var], [x])[0].item() == 18


def test_backward_of_a_loss_without_a_graph_raises():
    x = Variable(f32(1))
    with chainer_lite.no_backprop_mode():
        made_without = F.sum(x * x)
        prediction_made_without = F.sum(x).reshape(1)
    unchained = F.sum(x * x)
    unchained.unchain_backward()
    on_top = F.sum(prediction_made_without * 2)
    for loss in (made_without, unchained, on_top):
        with pytest.raises(RuntimeError, match=r"no graph.*no_backprop_mode"):
            loss.backward()
        with pytest.raises(RuntimeError, match="no graph"):
            chainer_lite.backward([loss], [np.ones((), "f")])


def test_features_made_without_a_graph_can_be_trained_on_and_looked_at():
    x, weight = Variable(f32(3)), Variable(f32(1))
    with chainer_lite.no_backprop_mode():
        features, others = x * 2, [x * 2]
    F.sum(others.pop() * weight).backward()
    features.requires_grad = True
    F.sum(features * 5).backward()
    assert (x.grad, weight.grad, features.grad) == (None, 6, 5)


def test_the_starting_gradient_of_an_inner_input_flows_on():
    """The values are those of Chainer 7.8.1."""
    x = Variable(f32(1))
    h, aside = x * 2, x * 5
    starts = [Variable(f32(value)) for value in (0, 10, 100)]
    results = chainer_lite.grad([h * 3], [x, h, aside], grad_inputs=starts)
    assert [g.item() for g in results] == [26, 13, 100]


@pytest.mark.parametrize(
    "loss_of",
    [
        lambda score, slope: F.sum(slope**2),
        lambda score, slope: F.sum(score) + 10 * F.mean((abs(slope) - 1) ** 2),
        lambda score, slope: F.mean(slope**2 / 2 - score),
    ],
)
def test_a_gradient_penalty_without_a_graph_is_reported(loss_of):
    x = Variable(f32(1, 2))
    score = x**3
    (slope,) = chainer_lite.grad([score], [x])
    with pytest.warns(UserWarning, match="enable_double_backprop=True"):
        loss_of(score, slope).backward()


def test_a_constant_gradient_may_move_an_input_or_weigh_a_loss():
    x = Variable(f32(1))
    (slope,) = chainer_lite.grad([x**2], [x])
    (F.sum((x + slope) ** 2) + F.sum(slope) * F.sum(x)).backward()
    assert_close(x.grad, [2 * 3 + 2])

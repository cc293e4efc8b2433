"""`check_op` passes what is right, says what it has not proved, and leaves no trace."""

import collections
import contextlib
import pickle
import random
import subprocess
import sys
import types

import numpy as np
import pytest
from scipy import linalg

import chainer_lite as ch
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.compiler.function import CompiledFunction
from chainer_lite.gradient_check import OpCheckError, check_op
from chainer_lite.gradient_check.op_checks.table import CHECKS
from chainer_lite.gradient_check.op_checks.variations import proper_subsets
from chainer_lite.utils import type_check
from tests.gradient_check import planted
from tests.gradient_check.planted import point
from tests.transforms import users_ops

# What depends on the machine, or on how many inputs and outputs there are
OPTIONAL = {"gpu", "bfloat16", "some_inputs", "some_outputs", "repeated_input"}


def not_proved(report):
    assert {*report.passed, *report.passed_over} == set(CHECKS)
    return {name for name, why in report.passed_over.items() if "own dtype" not in why} - OPTIONAL


def only(*names):
    return set(CHECKS) - set(names)


def uniform(*shape, dtype="f"):
    return np.random.uniform(-1, 1, shape).astype(dtype)


# Right ops


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("kind", users_ops.TWICE_DIFFERENTIABLE)
def test_ops_that_have_two_derivatives(kind, dtype):
    report = check_op(kind, *point(dtype=dtype))
    assert not not_proved(report)
    assert {"some_inputs", "repeated_input"} < set(report.passed)
    assert report.differentiated == ("inputs[0]", "inputs[1]")


@pytest.mark.parametrize("kind", users_ops.ALL[len(users_ops.TWICE_DIFFERENTIABLE) : -1])
def test_a_function_node_with_one_derivative_must_say_so(kind):
    with pytest.raises(OpCheckError, match='skip="double_backward"') as caught:
        check_op(kind, *point())
    assert (list(caught.value.failures), caught.value.consequences) == (["double_backward"], ())
    assert not_proved(check_op(kind, *point(), skip="double_backward")) == {"double_backward"}


def test_an_old_style_function():
    report = check_op(users_ops.OldStyle, *point())
    assert not_proved(report) == {"double_backward"}
    assert "OldStyle is an old-style Function" in report.passed_over["double_backward"]


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize("kind", [planted.RightWithRules, planted.RightPair])
def test_other_units_leave_out_only_float16(kind, unit, dtype):
    report = check_op(kind, *point(unit, dtype))
    assert not_proved(report) == {"float16"}
    assert "flow" in report.passed_over["float16"] or "range" in report.passed_over["float16"]


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_an_intermediate_that_leaves_the_range_of_float32(unit):
    report = check_op(lambda x, w: (x * x * x * x + w * w * w * w) ** 0.25, *point(unit))
    assert not_proved(report) == {"float16", "float32"}
    assert "overflows or underflows float32" in report.passed_over["float32"]


def test_an_ill_conditioned_op():
    report = check_op(F.inv, linalg.hilbert(4), skip="double_backward")
    assert not_proved(report) <= {"double_backward", "float16"}


@pytest.mark.parametrize(
    "func",
    [F.max, lambda x: F.relu(x - 1), lambda x: F.floor(x * 3) + x, lambda x: F.sort(x) * x],
)
def test_ties_and_kinks_that_only_a_narrow_dtype_has(func):
    x = np.array([1 + 1e-4, 1 + 2e-4, 1 - 1e-4, 0.3334, -0.9])
    assert "float32" in check_op(func, x, skip=only("float32", "float16", "bfloat16")).passed


def test_a_gradient_that_is_only_rounding_noise():
    def func(x, b):
        return F.softmax(x + F.broadcast_to(b, x.shape))

    assert not not_proved(check_op(func, uniform(3, 4), uniform(3, 1)))


def test_infinite_outputs_are_compared_but_not_differentiated():
    mask = np.array([0, -np.inf, 0, 0])
    report = check_op(lambda x: F.tanh(x) + mask, uniform(3, 4))
    assert not not_proved(report)
    assert any("output 0 is not finite in 3 of 12 elements" in text for text in report.caveats)


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(
    ("func", "x"),
    [
        (F.sigmoid, np.linspace(-30, 30, 24)),
        (F.tanh, [1e-9, 1, 9, 20]),
        (lambda x: F.log(1 - x), [1e-9, 1e-7, 0.3, 0.5]),
        (lambda x: 1 - F.cos(x), np.linspace(-1, 1.1, 2000)),
        (lambda x: x - F.sin(x), np.linspace(-1, 1.1, 2000)),
        (lambda x: x[1:] - x[:-1], np.sin(np.arange(2000))),
        (F.softmax, np.outer([1, -2, 3], [5, -3, 0.1, 9])),
        (lambda x: F.matmul(x, x), np.outer([1e5, -1, 1e-3], [1, 2e-3, -30])),
        (lambda x: F.qr(x)[0], np.sin(np.arange(6.0) + 1).reshape(2, 3)),
        (lambda x: F.mean(x + 1000, 0), np.sin(np.arange(2000)).reshape(-1, 2)),
    ],
)
def test_tails_cancellation_and_mixed_units(func, x, dtype):
    report = check_op(func, np.array(x, dtype), skip=["backward", "double_backward", "compile"])
    assert {"layouts", "jvp", "vmap", "jacobian"} < set(report.passed)


@pytest.mark.parametrize("margin", [8, 12])
def test_a_result_that_is_all_in_a_tail(margin):
    x = (abs(point()[0]) + margin * np.eye(3, 4)).astype("f")
    report = check_op(
        F.softmax_cross_entropy, x, np.arange(3), skip=["backward", "double_backward"]
    )
    assert {"float64", "jvp", "vmap"} < set(report.passed)


def test_arguments_of_every_kind():
    def func(xs, options, labels, nothing, factor, constant):
        assert (nothing, options["axis"], options["name"], factor) == (None, 1, "loss", 0.5)
        y = F.concat([*xs, options["more"]], options["axis"]) * factor * constant
        return {"loss": F.softmax_cross_entropy(y, labels), "rest": [None, F.argmax(y, 1)]}

    xs, options = [uniform(3, 2), ch.Variable(uniform(3, 1))], {"axis": 1, "name": "loss"}
    options["more"], constant = uniform(3, 2), ch.as_variable(uniform(3, 5))
    report = check_op(func, xs, options, np.array([0, 4, 2]), None, 0.5, constant)
    assert not not_proved(report)
    assert report.differentiated == ("inputs[0][0]", "inputs[0][1]", "inputs[1]['more']")


def test_a_numpy_scalar_and_one_array_in_two_places():
    x = uniform(3)
    assert check_op(F.exp, x[0], skip=only("backward")).differentiated == ("inputs[0]",)
    assert not not_proved(check_op(planted.Right, x, x))


def test_inside_no_backprop_mode():
    with ch.no_backprop_mode():
        assert not not_proved(check_op(F.tanh, uniform(3)))


# What is passed over


def test_a_random_op_is_checked_with_the_same_draws():
    report = check_op(F.dropout, uniform(4, 5))
    assert not_proved(report) == {"vmap"}
    assert "random" in report.passed_over["vmap"]


@pytest.mark.filterwarnings("error")
def test_dtypes_that_the_op_refuses():
    class OnlyFloat32(planted.Right):
        def check_type_forward(self, in_types):
            type_check.expect(in_types[0].dtype == np.float32)

    report = check_op(OnlyFloat32, *point(dtype="f"))
    assert not_proved(report) == {"float16", "float64"}
    assert report.passed_over["float64"].startswith("func refuses it (InvalidType")


def test_an_array_that_func_holds_keeps_its_dtype():
    x, w = point(dtype="f")
    report = check_op(lambda x: planted.Right().apply((x, w)), x)
    assert not_proved(report) == {"float16", "float64"}
    assert "an array of its own" in report.passed_over["float64"]


def test_a_graph_break_is_no_proof():
    def func(x):
        return x * len(np.asarray(ch.as_array(x)).tolist())

    report = check_op(func, uniform(3), skip="vmap")
    assert "runs eagerly, because" in report.passed_over["compile"]
    with ch.using_config("debug", True):
        assert "eagerly" in check_op(F.tanh, uniform(3)).passed_over["compile"]


def test_compile_is_given_new_values():
    seen = []

    class Noting(planted.Right):
        def forward(self, inputs):
            frame = sys._getframe()
            while frame and not frame.f_code.co_filename.startswith("<replay"):
                frame = frame.f_back
            if frame:
                seen.append(inputs[0].tobytes())
            return super().forward(inputs)

    x, w = point()
    assert check_op(Noting, x, w, skip=only("compile")).passed == ("compile",)
    assert set(seen) - {x.tobytes()}


def test_compile_must_replay_the_new_values(monkeypatch):
    x, call = uniform(3), CompiledFunction.__call__

    def eager_for_new_values(self, inputs, *rest):
        is_traced = np.array_equal(inputs[0].array, x)
        return call(self, inputs, *rest) if is_traced else self._function(inputs, *rest)

    monkeypatch.setattr(CompiledFunction, "__call__", eager_for_new_values)
    report = check_op(F.tanh, x, skip=only("compile", "backward"))
    assert "is traced again for other values" in report.passed_over["compile"]


def test_examples_with_the_same_results_prove_nothing():
    report = check_op(lambda n: F.sum(F.cast(n, "f")), np.array([3, 0, 7]))
    for name in ("independent_calls", "vmap", "compile"):
        assert "change the results" in report.passed_over[name]


def test_an_operand_that_cannot_be_permuted_keeps_its_order():
    checks = "independent_calls", "vmap", "compile"
    a, x = np.eye(3) + 0.1, uniform(3, 2, dtype="d")
    assert check_op(lambda a, x: F.cholesky(a) @ x, a, x, skip=only(*checks)).passed == checks


def test_the_inputs_own_dtype_is_proved_only_of_your_ops():
    x, w = point(dtype="f")
    assert "float32" in check_op(planted.Right, x, w, skip=only("float32")).passed
    assert (
        "own dtype" in check_op(F.tanh, x, skip=only("float32", "backward")).passed_over["float32"]
    )


def test_an_op_without_gradients():
    report = check_op(lambda x: F.argmax(x, 1), uniform(3, 4))
    assert report.passed_over["backward"] == "there is no gradient"
    assert {"layouts", "vmap", "compile"} < set(report.passed)


def test_zeros_are_no_evidence():
    report = check_op(lambda x, unused: x * 0 + 1, uniform(3), uniform(2))
    assert "zero or not finite" in report.passed_over["backward_twice"]
    assert any("gradient of inputs[1] is all zero" in text for text in report.caveats)


def test_a_constant_whose_array_is_taken_stays_shared():
    report = check_op(lambda x, t: x[t.array] ** 2, uniform(4), np.array([0, 2]))
    assert "vmap" in report.passed
    assert any("vmap: func takes the array of a constant" in text for text in report.caveats)


def test_the_summary_reads_well():
    text = str(check_op(F.tanh, uniform(3), skip=only("backward", "some_inputs", "jvp")))
    assert text.startswith("Passed: backward, jvp\nGradients of: inputs[0]\nPassed over:\n")
    assert "\n  some_inputs: fewer than two inputs have a gradient" in text


def test_the_manual_names_every_check(request):
    page = (request.config.rootpath / "docs/check_op.md").read_text()
    assert all(f"`{name}`" in text for name in CHECKS for text in (page, check_op.__doc__))


# Bad calls


@pytest.mark.parametrize(
    ("func", "inputs", "skip"),
    [
        (F.tanh, [np.ones(3)], list(CHECKS)),
        (F.tanh, [np.ones(3)], only("some_outputs")),
        (F.tanh, [np.ones(0)], ()),
        (F.relu, [-np.ones(3)], ()),
        (lambda x: x * np.nan, [np.ones(3)], ()),
        (lambda x: None, [np.ones(3)], ()),
        (lambda number: np.ones(3) * number, [2.0], ()),
    ],
)
def test_checking_nothing_does_not_pass(func, inputs, skip):
    with pytest.raises(OpCheckError, match="checked nothing"):
        check_op(func, *inputs, skip=skip)


@pytest.mark.parametrize(
    ("func", "skip", "error", "message"),
    [
        (F.tanh, ["vmap", "float"], ValueError, "no check is named 'float'.*repeatable, .*, gpu"),
        (planted.Right(), (), TypeError, r"Pass the class, or `lambda \*xs: Right\(...\).apply"),
        (users_ops.OldStyle(), (), TypeError, "instance of OldStyle serves one call"),
        (np.ones(3), (), TypeError, "must be callable"),
        (L.Linear, (), TypeError, "Pass a link, not the class Linear"),
        (lambda x: "text", (), OpCheckError, "must return Variables or arrays, not a str"),
        (lambda x: 1 / 0, (), OpCheckError, "could not call func.*ZeroDivisionError"),
    ],
)
def test_bad_calls(func, skip, error, message):
    with pytest.raises(error, match=message):
        check_op(func, np.ones(3), skip=skip)


def test_the_error_survives_pickling():
    with pytest.raises(OpCheckError) as caught:
        check_op(planted.WrongSign, *point())
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


# Links


@pytest.mark.parametrize(
    ("make", "shape", "params", "left_out"),
    [
        (lambda: L.Linear(None, 3), (2, 4), 2, set()),
        (lambda: L.Convolution2D(None, 2, 3), (2, 2, 4, 4), 2, set()),
        (lambda: L.BatchNormalization(axis=0), (5, 3), 2, {"vmap"}),
        (lambda: L.LayerNormalization(), (2, 5), 2, set()),
        (lambda: L.LSTM(None, 3), (2, 4), 2, set()),
        (lambda: ch.Sequential(L.Linear(5), F.tanh, F.dropout, L.Linear(2)), (2, 4), 4, {"vmap"}),
        (lambda: L.Linear(4, 3).add_hook(ch.link_hooks.WeightStandardization()), (2, 4), 2, set()),
    ],
)
def test_links(make, shape, params, left_out):
    link = make()
    before = pickle.dumps(link)
    report = check_op(link, uniform(*shape))
    assert not_proved(report) == left_out
    assert len(report.differentiated) == 1 + params
    assert pickle.dumps(link) == before


def test_a_link_goes_on_from_its_state():
    link, x = L.LSTM(4, 3), uniform(2, 4)
    h = link(x)
    assert "the parameter /lateral/W" in check_op(link, x).differentiated
    assert link.h is h
    F.sum(link(x)).backward()
    assert np.isfinite(link.upward.W.grad).all()


def test_only_parameters_that_are_used_and_not_frozen_get_gradients():
    model = ch.ChainList(L.EmbedID(5, 4), L.Linear(4, 2), L.Linear(2, 2))
    model[1].b.requires_grad = False
    report = check_op(lambda words: model[1](model[0](words)), np.array([0, 3, 3]))
    assert report.differentiated == ("the parameter /0/W", "the parameter /1/W")
    assert not not_proved(report)


def test_a_link_that_func_makes():
    assert check_op(lambda x: L.Linear(2)(x), uniform(3, 4)).differentiated == ("inputs[0]",)


def test_a_function_of_parameters_alone():
    link = L.Linear(3, 2)
    assert not_proved(check_op(lambda: F.sum(link.W**3))) == {"vmap", "independent_calls"}


# What is left behind


@pytest.mark.parametrize("kind", [planted.Right, planted.SquaresInPlace, None])
def test_nothing_is_changed(kind):
    x, w = point(dtype="f")
    norm, constant, weight = L.BatchNormalization(4), w.copy(), ch.Parameter(w)
    weight.grad, given = np.ones_like(w), ch.Variable(x, grad=np.ones_like(x))

    def func(x):
        y = norm(x) + np.random.rand() + random.random()
        return [y, *(kind().apply((first, y))[0] for first in (x, weight, constant))]

    def everything():
        arrays = (
            x,
            w,
            constant,
            weight.array,
            weight.grad,
            given.grad,
            norm.avg_mean,
            norm.gamma.array,
        )
        numbers = pickle.dumps((arrays, norm, random.getstate(), np.random.get_state()))
        return numbers, list(map(id, (*arrays, weight.node, norm.gamma.node)))

    before = everything()
    with contextlib.nullcontext() if kind is planted.Right else pytest.raises(OpCheckError):
        check_op(func, given)
    assert everything() == before


def test_nested_state_is_the_same_for_each_call_and_afterwards():
    class Tracking(ch.Link):
        def __init__(self):
            super().__init__()
            self.sums, self.last = [{"x": (np.ones(3),)}], collections.deque([1], maxlen=2)
            self.total, self.meter = ch.Variable(np.ones(())), types.SimpleNamespace(count=1)
            self.generator = np.random.default_rng(0)

        def forward(self, x):
            self.sums[0]["x"][0][...] += 1
            self.last.append(sum(self.last))
            self.total.array += 1
            self.meter.count += 1
            self.generator.random()
            return x * self.sums[0]["x"][0] * self.last[-1] * self.total.array * self.meter.count

    def state():
        return pickle.dumps((link.sums, link.last, link.total, link.meter, link.generator))

    link = Tracking()
    before = state()
    assert (
        len(check_op(link, uniform(3, dtype="d"), skip=only("repeatable", "backward")).passed) == 2
    )
    assert state() == before


def test_the_verdict_is_repeatable():
    def message():
        np.random.rand()
        with pytest.raises(OpCheckError) as caught:
            check_op(lambda x, w: planted.WrongTangent().apply((F.dropout(x), w)), *point())
        return str(caught.value)

    assert message() == message()


def test_the_compiler_loads_only_when_it_is_needed():
    code = """
import sys, numpy, chainer_lite.testing
from chainer_lite import functions, gradient_check
for skip in ("compile", ()):
    gradient_check.check_op(functions.tanh, numpy.ones(2), skip=skip)
    print("chainer_lite.compiler" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.split() == ["False", "True"], result.stderr


# Cost


def test_the_number_of_calls_does_not_grow_with_the_inputs():
    def calls(size):
        class Counting(users_ops.OldStyle):
            def backward(self, inputs, gys):
                counts.append(1)
                return super().backward(inputs, gys)

        counts = []
        check_op(Counting, *np.random.uniform(0.5, 2, (2, size)))
        return len(counts)

    assert calls(3000) <= 1.5 * calls(300)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 100])
def test_a_few_subsets_tell_any_two_inputs_apart(count):
    subsets = proper_subsets(range(count))
    assert len(subsets) <= 14
    assert all(0 < len(subset) < count for subset in subsets)
    for a in range(count):
        assert all(any(a in s and b not in s for s in subsets) for b in range(count) if b != a)


# On a GPU


@pytest.mark.gpu
def test_everything_on_the_gpu():
    cupy = ch.cuda.cupy
    cupy.random.seed(1)
    report = check_op(planted.RightWithRules, *ch.cuda.to_gpu(point(dtype="f")), skip="bfloat16")
    assert not not_proved(report)
    assert "gpu" in report.passed
    drawn = cupy.random.rand(3)
    cupy.random.seed(1)
    assert (drawn == cupy.random.rand(3)).all()


@pytest.mark.gpu
@pytest.mark.parametrize("device", [-1, 0])
def test_links_visit_the_other_device_and_come_back(device):
    device = ch.get_device(device)
    model = ch.Sequential(L.Linear(3), L.BatchNormalization(3)).to_device(device)
    mean = model[1].avg_mean
    assert check_op(model, device.send(uniform(5, 4)), skip=only("gpu")).passed == ("gpu",)
    assert (model.device, model[0].W.device, model[0].W.array) == (device, device, None)
    assert model[1].avg_mean is mean


@pytest.mark.gpu
def test_what_cannot_run_on_the_gpu_is_passed_over():
    class OnlyOnTheCpu(planted.Right):
        forward, forward_cpu = ch.FunctionNode.forward, planted.Right.forward

    x, w = point(dtype="f")
    for func, reason in [
        (OnlyOnTheCpu, "neither forward nor forward_gpu"),
        (lambda x, _: F.matmul(x, w, transb=True), "arrays of its own on the CPU"),
        (lambda x, w: F.dropout(x) * w, "random"),
    ]:
        assert reason in check_op(func, x, w, skip=only("gpu", "repeatable")).passed_over["gpu"]


@pytest.mark.parametrize("seed", [3, 7])
def test_a_gradient_that_has_nearly_cancelled_raises_no_alarm(seed):
    uniform = np.random.RandomState(seed).uniform
    arrays = uniform(-1, 1, (2, 3)), uniform(0.5, 1, 3), uniform(-1, 1, 3)
    assert "jacobian" in check_op(F.batch_normalization, *(x.astype("f") for x in arrays)).passed


def test_func_gets_ordinary_variables_inside_transforms_too():
    def twice_the_square(x):
        y = x
        y *= 2  # on a traced array, this would change x too
        return y * x

    assert {"jvp", "vmap", "jacobian"} <= set(check_op(twice_the_square, np.arange(1.0, 4)).passed)


def test_an_op_that_stops_the_derivative_must_say_so():
    class Sign(ch.FunctionNode):
        def forward(self, inputs):
            return (np.sign(inputs[0]),)

    class ConstantSign(Sign):
        def backward(self, indexes, grad_outputs):
            return (None,)

    x = np.array([-1.0, 2, 3])
    assert "jvp" in check_op(lambda x: x * ConstantSign().apply((x,))[0], x).passed
    with pytest.raises(OpCheckError, match="Sign has no `backward`"):
        check_op(lambda x: x * Sign().apply((x,))[0], x)

"""The test cases pass on right ops and links, and fail on wrong ones."""

import sys
import types
import unittest

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite import testing

TESTS = ("test_forward", "test_backward", "test_double_backward")


@pytest.fixture
def backend(xp):
    return testing.BackendConfig({"use_cuda": xp is not np})


def uniform(*shape, dtype=np.float32):
    return np.random.uniform(-1, 1, shape).astype(dtype)


class Cube(chainer_lite.FunctionNode):
    def __init__(self, fault=None):
        self.fault = fault

    def forward(self, inputs):
        self.retain_inputs((0,))
        (x,) = inputs
        y = x * x * x
        if self.fault == "value":
            y = y + 0.01
        if self.fault == "dtype":
            y = y.astype(np.float64)
        if self.fault == "layout" and not x.flags.c_contiguous:
            y = y[::-1].copy()
        return (chainer_lite.utils.force_array(y),)

    def backward(self, indexes, grad_outputs):
        (x,), (gy,) = self.get_retained_inputs(), grad_outputs
        if self.fault == "gradient layout" and not gy.array.flags.c_contiguous:
            gy = gy[::-1]
        factor = 3.01 if self.fault == "gradient" else 3
        return (factor * gy * x * (x.array if self.fault == "second" else x),)


def function_case(fault=None, **members):
    class Case(testing.FunctionTestCase):
        dtype = np.float32

        def generate_inputs(self):
            return uniform(2, 3, dtype=self.dtype), np.arange(2)

        def forward(self, inputs, device):
            assert inputs[0].device == device == self.backend_config.device
            return Cube(fault).apply(inputs[:1])

        def forward_expected(self, inputs):
            return (inputs[0] * inputs[0] * inputs[0],)

    return type("Case", (Case,), members)()


def failures(case, backend, error, tests=TESTS):
    failed = []
    for name in tests:
        try:
            getattr(case, name)(backend)
        except error:
            failed.append(name.removeprefix("test_"))
    return failed


@pytest.mark.parametrize(
    ("fault", "contiguous", "expected"),
    [
        (None, None, []),
        ("value", None, ["forward"]),
        ("gradient", None, ["backward"]),
        ("second", None, ["double_backward"]),
        ("layout", "C", []),
        ("gradient layout", "C", []),
    ],
)
def test_each_fault_fails_just_its_test(backend, fault, contiguous, expected):
    case = function_case(fault, contiguous=contiguous)
    assert failures(case, backend, testing.FunctionTestError) == expected


@pytest.mark.parametrize(
    ("fault", "test", "message"),
    [
        ("dtype", "test_forward", r"is float64 of shape \(2, 3\), not float32"),
        ("layout", "test_forward", "is not what was expected"),
        ("gradient layout", "test_backward", "gradient of x_data.0.* is wrong"),
    ],
)
def test_dtypes_and_layouts_are_checked(backend, fault, test, message):
    with pytest.raises(testing.FunctionTestError, match=message):
        getattr(function_case(fault), test)(backend)


CPU = testing.BackendConfig({})


def test_options_reach_the_checks_and_belong_to_one_instance():
    options = {"check_forward_options": {"atol": 0.02}, "check_backward_options": {"rtol": 0.01}}
    for fault in ("value", "gradient"):
        assert failures(function_case(fault, **options), CPU, AssertionError) == []
    case = function_case("second", check_double_backward_options={})
    case.check_double_backward_options.update(atol=100)
    with pytest.warns(UserWarning, match="atol=100 exceeds the whole gradient"):
        case.test_double_backward(CPU)
    assert type(case)().check_double_backward_options == {}


def test_numerical_grad_dtype():
    seen = set()

    def forward(self, inputs, device):
        seen.add(inputs[0].dtype.name)
        return (inputs[0] * 2,)

    case = function_case(forward=forward, dtype=np.float16, numerical_grad_dtype=np.float32)
    case.test_backward(CPU)
    assert seen == {"float16", "float32"}


def test_overwriting_an_input_fails():
    def forward(self, inputs, device):
        y = inputs[0] ** 3
        inputs[1].array[0] = 7
        return (y,)

    with pytest.raises(testing.FunctionTestError, match="forward changed input 1"):
        function_case(forward=forward).test_forward(CPU)


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({"generate_inputs": lambda s: uniform(2)}, TypeError, "generate_inputs must .* tuple"),
        ({"generate_inputs": lambda s: ([1.0],)}, TypeError, "NumPy arrays, not a list"),
        ({"forward": lambda s, xs, d: xs[0]}, TypeError, "forward must return a tuple"),
        ({"forward": lambda s, xs, d: (xs[0].array,)}, TypeError, "must return Variables"),
        ({"forward": lambda s, xs, d: xs}, AssertionError, "Expected 1 outputs, not 2"),
        ({"contiguous": "F"}, ValueError, "contiguous must be None or 'C'"),
        ({"skip_forward_test": True}, unittest.SkipTest, "skip_forward_test is set"),
    ],
)
def test_mistakes_in_a_case_are_named(members, error, message):
    with pytest.raises(error, match=message):
        function_case(**members).test_forward(CPU)


@pytest.mark.gpu
def test_an_output_on_the_wrong_device_fails():
    case = function_case(forward=lambda s, xs, d: (chainer_lite.Variable(uniform(2, 3)),))
    with pytest.raises(testing.FunctionTestError, match="is on @numpy, not on @cupy:0"):
        case.test_forward(testing.BackendConfig({"use_cuda": True}))


def test_before_test_and_settings():
    seen = []

    def forward(self, inputs, device):
        seen.append(chainer_lite.config.use_cudnn)
        return (inputs[0] ** 3,)

    case = function_case(forward=forward, before_test=lambda self, name: seen.append(name))
    failures(case, testing.BackendConfig({"use_cudnn": "always"}), ())
    assert set(seen) == {*TESTS, "always"}
    assert (case.test_name, chainer_lite.config.use_cudnn) == ("test_double_backward", "auto")


@pytest.mark.parametrize(
    ("dodges", "kinks", "message"),
    [(True, 3, None), (False, 1, "has a kink"), (True, 99, "No inputs were drawn")],
)
def test_inputs_on_a_kink_are_drawn_again(backend, dodges, kinks, message):
    draws = iter([0.0] * kinks + [0.5])
    case = function_case(
        dodge_nondifferentiable=dodges,
        generate_inputs=lambda self: (np.array([next(draws), -1]),),
        forward=lambda self, inputs, device: (F.relu(*inputs),),
    )
    if message is None:
        case.test_backward(backend)
        assert not list(draws)
    else:
        with pytest.raises(testing.FunctionTestError, match=message):
            case.test_backward(backend)


def test_dodging_kinks_hides_no_wrong_gradient():
    case = function_case("gradient", dodge_nondifferentiable=True)
    assert failures(case, CPU, testing.FunctionTestError) == ["backward"]


class LinearParts:
    param_names = ("W", "b")
    fault = None

    def generate_params(self):
        return uniform(3, 2), uniform(3)

    def generate_inputs(self):
        return (uniform(4, 2),)

    def create_link(self, initializers):
        W, b = initializers
        return L.Linear(3, initialW=W, initial_bias=None if self.fault == "initializer" else b)

    def forward_expected(self, link, inputs):
        return (inputs[0] @ link.W.array.T + link.b.array + (self.fault == "value"),)

    def get_initializers(self):
        biases = [testing.InitializerArgument(None, 0), 3]
        return [chainer_lite.initializers.Constant(2), uniform(3, 2)], biases


def link_case(base, **members):
    return type("Case", (LinearParts, base), members)()


def with_untrained_bias(self, link, inputs, device):
    y = link(*inputs)
    return (y - link.b + link.b.array,)


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({}, []),
        ({"fault": "value"}, ["forward"]),
        ({"forward": with_untrained_bias}, ["backward"]),
        ({"forward": with_untrained_bias, "param_names": ("W",)}, []),
        ({"forward": lambda s, link, xs, d: (link.forward(*xs),), "param_names": ("W",)}, []),
        ({"param_names": ("gamma",)}, ["backward"]),
    ],
)
def test_link_case(backend, members, expected):
    case = link_case(testing.LinkTestCase, **members)
    assert failures(case, backend, testing.LinkTestError, TESTS[:2]) == expected


@pytest.mark.parametrize("contiguous", [None, "C"])
def test_link_parameters_have_the_layout_asked_for(contiguous):
    def forward(self, link, inputs, device):
        seen.append(link.b.array.flags.c_contiguous)
        return (link(*inputs),)

    seen = []
    link_case(testing.LinkTestCase, forward=forward, contiguous=contiguous).test_forward(CPU)
    assert seen == [contiguous == "C"]


def test_initializers_case(backend):
    link_case(testing.LinkInitializersTestCase).test_initializers(backend)
    wrong = link_case(testing.LinkInitializersTestCase, fault="initializer")
    with pytest.raises(testing.LinkTestError, match="Parameter b"):
        wrong.test_initializers(backend)
    wrong.check_initializers_options["atol"] = 3
    wrong.test_initializers(backend)


class Exp(chainer_lite.Function):
    def forward(self, inputs):
        return (chainer_lite.utils.force_array(np.exp(inputs[0])),)

    def backward(self, inputs, grad_outputs):
        return (chainer_lite.utils.force_array(np.exp(inputs[0]) * grad_outputs[0]),)


def cube(fault=None):
    return lambda x: Cube(fault).apply((x,))[0]


def cubed(x, dtype):
    return (x.astype(float) ** 3).astype(dtype)


def vectors(shape, dtype):
    return positive_data((2,), dtype)


def positive_data(shape, dtype):
    return [np.random.uniform(0.5, 1, shape).astype(dtype) for _ in range(3)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"func": F.sqrt, "make_data": positive_data}, set()),
        ({"func": F.exp, "label_expected": "Exp"}, set()),
        ({"func": F.exp, "label_expected": "Log"}, {"label"}),
        ({"func": Exp()}, {"label"}),
        ({"func": Exp(), "label_expected": "Exp"}, set()),
        ({"func": lambda x: -x, "func_expected": np.negative, "is_linear": True}, set()),
        ({"func": cube("value"), "func_expected": cubed}, {"forward"}),
        ({"func": cube("value"), "func_expected": cubed, "forward_options": {"atol": 1}}, set()),
        ({"func": cube("gradient"), "func_expected": cubed}, {"backward"}),
        (
            {"func": cube("second"), "func_expected": cubed},
            {"double_backward"},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*exceeds the whole gradient")
def test_unary_math_function_unittest(arguments, expected, monkeypatch):
    monkeypatch.setitem(sys.modules, "suite", module := types.ModuleType("suite"))
    monkeypatch.setenv("CHAINER_TEST_GPU_LIMIT", "0")
    case = type("Case", (unittest.TestCase,), {"__module__": "suite"})
    testing.unary_math_function_unittest(**arguments)(case)
    suite = unittest.defaultTestLoader.loadTestsFromModule(module)
    result = suite.run(unittest.TestResult())
    assert not result.errors
    assert suite.countTestCases() - len(result.skipped) >= 18
    names = {test.id().rpartition(".test_")[2] for test, _ in result.failures}
    assert {name.removesuffix("_cpu") for name in names} == expected

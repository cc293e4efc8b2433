"""Parameters, backends, conditions and seeds."""

import sys
import types
import unittest
import warnings

import numpy as np
import pytest

import chainer_lite
from chainer_lite import testing
from chainer_lite.testing import attr, condition
from tests.helpers import host


@pytest.fixture
def run(monkeypatch):
    """Decorates a TestCase with these members, innermost first, and runs what comes of it."""

    def run(*decorators, **members):
        monkeypatch.setitem(sys.modules, "suite", module := types.ModuleType("suite"))
        case = type("Case", (unittest.TestCase,), {"__module__": "suite", **members})
        for decorator in decorators:
            case = decorator(case)
        module.Case = case
        return unittest.defaultTestLoader.loadTestsFromModule(module).run(unittest.TestResult())

    return run


def test_products():
    pairs = [{"a": 3, "b": 1}, {"a": 3, "b": 2}, {"a": 4, "b": 1}, {"a": 4, "b": 2}]
    assert testing.product({"b": [1, 2], "a": iter([3, 4])}) == pairs
    assert testing.product([[{"a": 3}, {"a": 4}], [{"b": 1}, {"b": 2}]]) == pairs
    assert testing.product_dict([{"a": 1}], [{"b": 1}, {"a": 5}]) == [{"a": 1, "b": 1}, {"a": 5}]


def test_several_names_in_one_key():
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert testing.product({"a,b": [(1, 2), (3, 4)]}) == rows
    assert testing.from_pytest_parameterize("a, b", iter([[1, 2], [3, 4]])) == rows
    assert testing.product({"a,b": [(1, 2)], "c": [(5, 6)]}) == [{"a": 1, "b": 2, "c": (5, 6)}]
    variants = testing.parameterize_pytest("a,b", [(1, 2), (3, 4)])(type("Rows", (), {}))
    assert [{"a": each.a, "b": each.b} for each in variants.classes] == rows


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: testing.product([{"a": 1}]), TypeError, "lists of dicts"),
        (lambda: testing.product({"a,b": [(1, 2, 3)]}), ValueError, "tuples of 2 values"),
        (lambda: testing.product({"a,b": ["xy"]}), ValueError, "tuples of 2 values"),
        (lambda: testing.product({"a,a": [(1, 2)]}), ValueError, "empty or repeated"),
        (lambda: testing.product({("a", "b"): [(1, 2)]}), TypeError, "one string"),
        (lambda: testing.product(3), TypeError, "a dict or a list"),
        (lambda: testing.parameterize([{"a": 1}]), TypeError, "Unpack"),
        (lambda: testing.parameterize({})(len), TypeError, "decorates a test class"),
        (lambda: testing.inject_backend_tests("test_a", [{}]), TypeError, "list of names"),
        (lambda: testing.inject_backend_tests(None, {}), TypeError, "list of dicts"),
        (lambda: testing.BackendConfig({"use_gpu": True}), ValueError, "no key 'use_gpu'"),
        (lambda: testing.fix_random()(type("Plain", (), {})), AttributeError, "no method setUp"),
        (lambda: condition.retry(0), ValueError, "min_success"),
        (lambda: condition.retry(2)(unittest.TestCase), TypeError, "not on a class"),
        (lambda: testing.unary_math_function_unittest(len), ValueError, "no function 'len'"),
    ],
)
def test_misuse_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_stacked_parameters_each_run_once(run):
    seen = []
    inner = testing.parameterize({"f": lambda x: -x}, {"f": lambda x: 10 * x})
    outer = testing.parameterize({"x": 1, "rng": object()}, {"x": 2})
    result = run(inner, outer, test=lambda self: seen.append((self.f(self.x), self.id())))
    assert result.wasSuccessful()
    assert sorted(value for value, _ in seen) == [-2, -1, 10, 20]
    assert not any("0x" in name for _, name in seen)


def test_stacked_backends_and_equal_backends_each_run(run):
    seen = []
    inner = testing.inject_backend_tests(None, [{"autotune": True}])
    outer = testing.inject_backend_tests(["test_a"], [{}, {}])
    run(inner, outer, test_a=lambda self, *configs: seen.append([c.autotune for c in configs]))
    assert seen == [[True, False]] * 2


def test_backend_config(xp):
    backend = testing.BackendConfig({"use_cuda": xp is not np, "autotune": True})
    sent, nothing = backend.get_array((np.arange(3), None))
    assert (backend.xp, type(sent), nothing) == (xp, xp.ndarray, None)
    assert backend.cuda_device == (None if xp is np else 0)
    assert backend.get_pytest_marks() == ([] if xp is np else [attr.gpu])
    with backend, backend:
        assert (chainer_lite.config.autotune, chainer_lite.config.use_cudnn) == (True, "never")
    assert (chainer_lite.config.autotune, chainer_lite.config.use_cudnn) == (False, "auto")


@pytest.mark.gpu
def test_gpu_tests_run_where_there_are_enough(run, monkeypatch):
    monkeypatch.delenv("CHAINER_TEST_GPU_LIMIT", raising=False)
    seen = []
    dicts = [{"use_cuda": True, "use_cudnn": "always"}, {"use_cuda": True, "cuda_device": 99}]
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "pytest")  # this suite registers no mark but `gpu`
        result = run(testing.inject_backend_tests(None, dicts), test_a=lambda _, c: seen.append(c))
    assert [config.device.name for config in seen] == ["@cupy:0"]
    assert "needs 100 GPUs, but CuPy finds" in result.skipped[0][1]


def test_noncontiguous_arrays(xp):
    x = xp.arange(6).reshape(2, 3)
    y, nothing = testing.array._as_noncontiguous_array((x, None))
    assert (y.flags.c_contiguous, y.flags.f_contiguous, nothing) == (False, False, None)
    np.testing.assert_array_equal(host(y), host(x), strict=True)


@pytest.mark.parametrize(
    ("decorator", "outcomes", "trials", "passes"),
    [
        (condition.retry(3), "-+-", 2, True),
        (condition.retry(3), "---+", 3, False),
        (condition.repeat(3), "+++-", 3, True),
        (condition.repeat(3), "+-+", 2, False),
        (condition.repeat_with_success_at_least(4, 2), "-+-+", 4, True),
        (condition.repeat_with_success_at_least(4, 3), "-+-+", 3, False),
    ],
)
def test_conditions(run, decorator, outcomes, trials, passes):
    log, remaining = [], iter(outcomes)

    def test(self):
        self.addCleanup(log.append, "c")
        if next(remaining) == "-":
            raise ValueError("bad luck")

    hooks = {"setUp": lambda self: log.append("("), "tearDown": lambda self: log.append(")")}
    result = run(test=decorator(test), **hooks)
    assert result.wasSuccessful() == passes
    assert "".join(log) == f"({'()c' * trials})"
    assert passes or "The first failure was: bad luck" in result.failures[0][1]


def test_a_trial_may_skip_or_fail_in_pytests_way(run):
    assert len(run(test=condition.retry(2)(lambda self: self.skipTest("why"))).skipped) == 1
    trials = iter([pytest.fail, str])
    condition.retry(2)(lambda: next(trials)("once"))()
    assert not list(trials)


def test_fix_random_repeats_and_restores(xp):
    draw = testing.fix_random()(lambda: (np.random.rand(), float(xp.random.rand())))
    np.random.seed(1), xp.random.seed(1)
    expected = float(xp.random.rand())
    np.random.seed(1), xp.random.seed(1)
    assert draw() == draw()
    assert draw()[0] == 0.5434049417909654  # as in Chainer
    assert float(xp.random.rand()) == expected


def test_fix_random_on_a_class_lets_trials_differ(run):
    drawn = []
    test = condition.repeat(2)(lambda self: drawn.append(self.x))
    members = {"setUp": lambda self: setattr(self, "x", np.random.rand())}
    assert run(testing.fix_random(), test_a=test, test_b=test, **members).wasSuccessful()
    assert drawn == list(np.random.RandomState(100).rand(3)[1:]) * 2


def test_fix_random_restores_after_a_skip_in_set_up(run):
    result = run(testing.fix_random(), setUp=lambda self: self.skipTest(""), test=print)
    assert len(result.skipped) == 1
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_assert_warns():
    with testing.assert_warns(Warning):
        warnings.warn("old", DeprecationWarning, stacklevel=1)
    with pytest.raises(AssertionError, match="old"), testing.assert_warns(UserWarning):
        warnings.warn("old", DeprecationWarning, stacklevel=1)


@pytest.mark.parametrize(
    ("requirements", "reasons"),
    [
        (("numpy>=2", "scipy", "absent-here; python_version < '3'"), []),
        (("numpy", "absent-here"), ["needs absent-here, which is not installed"]),
        (("numpy<2",), [f"needs numpy<2, but the version is {np.__version__}"]),
    ],
)
def test_with_requires(run, requirements, reasons):
    result = run(
        testing.parameterize({}), testing.with_requires(*requirements), test=lambda _: None
    )
    assert result.wasSuccessful()
    assert [reason for _, reason in result.skipped] == reasons

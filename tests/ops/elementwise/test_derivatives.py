"""Overridden derivatives, transforms, `compile`, and the tools that look at a graph."""

import types

import numpy as np
import pytest
from chainer_lite.utils.type_check import InvalidType

import chainer_lite
from chainer_lite import Variable, elementwise, grad, jvp, vmap
from chainer_lite import functions as F
from chainer_lite.computational_graph import build_computational_graph
from chainer_lite.function_hooks import TimerHook
from tests.ops.elementwise.references import X, assert_same, gradients

ONES = np.ones(6)


@elementwise
def wave(a, b, *, rate=2.0):
    return np.sin(rate * a) * b**2


@elementwise
def quantize(x, *, step=0.5):
    return np.rint(x / step) * step


@quantize.derivative
def _(x):
    return abs(x) < 1


@elementwise
def surrogate(x, scale):
    return np.sign(x) * scale


@surrogate.derivative
def _(result, scale, x):
    return scale * x**3, result


def total(function):
    return lambda *args: F.sum(function(*args))


def test_derivatives_of_any_order():
    derivative = wave
    for order in range(1, 6):
        derivative = grad(derivative)
        assert_same(derivative(0.3, 3.0), 9 * 2**order * np.sin(0.6 + order * np.pi / 2))


def test_transforms():
    b = X[::-1].copy()
    by_a, by_b = 2 * np.cos(2 * X) * b**2, np.sin(2 * X) * 2 * b
    assert_same(jvp(wave, (X, b), (ONES, 3 * ONES))[1], by_a + 3 * by_b)
    assert_same(chainer_lite.jacobian(wave)(X, b), np.diag(by_a))
    assert_same(chainer_lite.hessian(total(wave))(X, b), np.diag(-4 * np.sin(2 * X) * b**2))
    assert_same(vmap(grad(wave))(X, b), by_a)
    assert_same(vmap(wave, (0, None))(X, b), np.sin(2 * X)[:, None] * b**2)
    assert_same(vmap(lambda n: wave(X, n))(np.arange(3)), np.outer([0, 1, 4], np.sin(2 * X)))
    assert_same(grad(lambda x: np.sum(np.exp(wave(x, b))))(X), np.exp(wave(X, b).array) * by_a)
    assert_same(vmap(elementwise(lambda a, b: a), (None, 0))(X, b), np.tile(X, (6, 1)))


def test_it_passes_check_op():
    report = chainer_lite.gradient_check.check_op(lambda a, b: wave(a, b, rate=3), X[:2, None], X)
    assert {"double_backward", "jvp", "vmap", "compile", "float16"} <= set(report.passed)


def test_forget_recomputes_it():
    by_a, _ = gradients(lambda a, b: F.forget(lambda a, b: wave(a, b) * 2, a, b), X, X)
    assert_same(by_a, 4 * np.cos(2 * X) * X**2)


def test_a_batched_keyword_is_refused():
    with pytest.raises(InvalidType, match="rate is keyword-only"):
        vmap(lambda rate: wave(X, X, rate=rate))(X)


def test_a_straight_through_estimator(device):
    x = device.send(X)
    assert_same(quantize(x), np.rint(X * 2) / 2)
    assert_same(gradients(quantize, x)[0], abs(X) < 1)


def test_an_override_serves_every_mode_and_order():
    scale = X + 5
    by_x, by_scale = gradients(surrogate, X, scale)
    assert_same(by_x, scale * X**3)
    assert_same(by_scale, np.sign(X) * scale)
    assert_same(jvp(surrogate, (X, scale), (ONES, 2 * ONES))[1], by_x + 2 * by_scale)
    assert_same(vmap(grad(surrogate))(X, scale), by_x)
    assert_same(vmap(grad(grad(surrogate)))(X, scale), 3 * scale * X**2)
    assert_same(vmap(grad(grad(surrogate, argnums=1)))(X, scale), by_x)  # through `result`
    assert_same(gradients(lambda x: surrogate(x, 2), X)[0], 2 * X**3)


def test_a_function_keeps_its_override_inside_another():
    f = elementwise(lambda x: 3 * surrogate(2 * x, quantize(x) + 5) + quantize(0.7))
    x = Variable(X)
    assert f(x).creator.inputs == (x.node,)

    def unfused(x):
        return 3 * surrogate(2 * x, quantize(x) + 5) + 0.5

    for derive in (lambda g: g, grad, lambda g: grad(grad(g))):
        assert_same(vmap(derive(f))(X), vmap(derive(unfused))(X))


def test_an_override_may_come_late_and_may_call_other_overridden_functions():
    inner = elementwise(lambda x: x * x)
    outer = elementwise(lambda x: inner(x) + x)
    assert grad(inner)(3.0) == grad(outer)(3.0) - 1 == 6
    inner.derivative(lambda result: surrogate(result, 2.0))
    assert grad(inner)(3.0) == grad(outer)(3.0) - 1 == 2
    assert grad(grad(outer))(3.0) == 2 * 9**3 * 2


def test_none_is_a_zero_slope():
    f = elementwise(lambda a, b: a)
    f.derivative(lambda: (None, 1))
    by_a, by_b = gradients(f, X, np.ones((2, 1)))
    assert_same(by_a, 0 * X)
    assert_same(by_b, [[6], [6]])


@pytest.mark.parametrize(
    "rule", [lambda a: a, lambda a=1.0: a, lambda **rest: rest["a"], lambda options: options["a"]]
)
def test_a_rule_gets_keywords_that_the_function_collects(rule):
    scaled = elementwise(lambda x, **options: x * options.get("a", 1))
    scaled.derivative(rule)
    assert grad(lambda x: scaled(x, a=5.0))(1.0) == 5
    scaled.derivative(lambda b: b)
    with pytest.raises(TypeError, match="`b` is no argument of this call"):
        scaled(X, a=5.0)


def test_there_is_a_slope_for_each_positional_parameter_whatever_its_value():
    rounded = elementwise(lambda x, mode=None: np.floor(x) if mode == "down" else np.rint(x))
    rounded.derivative(lambda: (1, None))
    assert grad(rounded)(0.3) == grad(lambda x: rounded(x, "down"))(0.3) == 1


def test_a_rule_cannot_ask_for_the_gradient():
    with pytest.raises(TypeError, match=r"`gy` must be one of \(x, result\)"):
        elementwise(lambda x: x).derivative(lambda gy: gy * gy)


def test_bad_rules():
    f = elementwise(lambda a, b: a * b)
    for rule, cause in [
        (lambda a: a, r"one slope for each of \(a, b\)"),
        (lambda a, b: (f(a, b), 1), "called by itself"),
        (lambda a: (max(a, 0), 1), "cannot branch"),
    ]:
        f.derivative(rule)
        with pytest.raises(TypeError, match=cause + r"(?s:.*)test_derivatives.py"):
            f(X, X)


def test_an_override_cannot_hide_an_array_from_the_derivative():
    def outer(x):
        inner = elementwise(lambda a: a * x)
        inner.derivative(lambda: 1)
        return inner(x)

    with pytest.raises(TypeError, match="all its arrays as arguments"):
        elementwise(outer)(X)
    with pytest.raises(TypeError, match="keywords must be numbers"):
        elementwise(lambda x: quantize(x, step=x))(X)


# compile


def replays(compiled):
    return int(compiled.explain().partition(" replayed")[0].split()[-1])


def test_compile_replays_and_follows_keywords(xp):
    def step(x, rate):
        return grad(lambda x: F.sum(wave(quantize(x), x, rate=rate)))(x)

    compiled = chainer_lite.compile(step, strict=True)
    for call, rate in enumerate([2.0] * 5 + [3.0] * 5):
        x = X + call / 100
        assert_same(compiled(xp.asarray(x), rate), step(x, rate))
    assert replays(compiled) >= 5


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_compile_follows_numbers_that_keep_changing(dtype):
    state = types.SimpleNamespace()
    f = elementwise(lambda x, *, rate: x * (1 - rate) + state.shift + abs(x) ** rate)

    def step(x, rate, shift):
        state.shift = shift
        return f(x, rate=rate[0]).array

    compiled, x = chainer_lite.compile(step, strict=True), X.astype(dtype)
    for call in range(1, 13):
        rate = call / 7
        y, wide = compiled(x, np.array([rate]), np.array(call / 4)), x.astype(float)
        assert y.dtype == dtype
        expected = wide * (1 - rate) + call / 4 + abs(wide) ** rate
        assert_same(y, expected, 4 * np.finfo(dtype).eps, 1e-6)
    assert replays(compiled) >= 5


def test_compile_follows_a_captured_array_and_random_numbers():
    scale = np.array(1.0)
    scaled, noisy = elementwise(lambda x: x * scale), elementwise(lambda x: x * np.random.rand())
    compiled = chainer_lite.compile(lambda x: scaled(x).array)
    for scale[()] in (1, 1, 1, 1, 2, 3, 3):
        assert_same(compiled(X), X * scale)
    compiled = chainer_lite.compile(lambda x: noisy(x).array)
    with pytest.warns(RuntimeWarning, match="draws random numbers"):
        results = [compiled(X) for _ in range(4)]
    assert_same(np.array(results), np.outer(np.random.RandomState(0).rand(4), X))


def test_compile_replays_one_function_with_several_keywords():
    f = elementwise(lambda x, *, rate: x * rate + 1)
    compiled = chainer_lite.compile(lambda x: f(f(x, rate=2), rate=3).array, strict=True)
    for _ in range(5):
        assert_same(compiled(X), (X * 2 + 1) * 3 + 1)
    assert replays(compiled) >= 2


# Looking at it


def test_hooks_graphs_and_debug_mode_name_the_function():
    with TimerHook() as hook:
        y = F.sum(wave(Variable(X), X))
        y.backward()
    assert "wave" in hook.summary()
    assert 'label="wave"' in build_computational_graph([y]).dump()
    with chainer_lite.using_config("debug", True), pytest.raises(RuntimeError, match="wave"):
        wave(X, X * np.nan)


def test_cuda_source():
    source = wave.cuda_source(rate=3.5)
    assert source.startswith("// CUDA C++ for one element of `wave`.")
    assert "typedef float W;" in source
    assert "struct Several" in source
    assert "typedef float A1;  // in_x1 is an element of `b`" in source
    assert "typedef double W;" in wave.cuda_source(X)
    assert "compute(A0 in_x0, A1 in_x1)" in source
    assert "sin((W(3.5) * W(in_x0)))" in source
    assert "in_x1" not in wave.cuda_source(b=2.0)

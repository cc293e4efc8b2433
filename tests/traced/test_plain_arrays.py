"""Where traced arrays meet plain ones: a write either shows everywhere, or raises."""

import math
import sys
import warnings

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.stats

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.numpy as cnp
from chainer_lite import Variable, grad, value_and_grad, vmap
from tests.traced.checking import X, assert_like_numpy, function_of

DATA = np.array([0.5, -1.0, 2.0])


def add(a, x):
    a += x


def compiled(f):
    """Each of its calls must give the same: those that are traced, and a replay."""

    def call(*args):
        function = chainer_lite.compile(f, strict=True)
        results = [function(*args) for _ in range(4)]
        np.testing.assert_allclose(np.hstack(results[0]), np.hstack(results[-1]), 1e-13)
        return results[-1]

    return call


def after_a_graph_break(f):
    def broken(*args):
        print(end="")
        return f(*args)

    def call(*args):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "compile: ")
            return chainer_lite.compile(broken)(*args)

    return call


def debugged(f):
    def look(frame, event, argument):
        return look if frame.f_locals is not None else None

    def call(*args):
        outer = sys.gettrace()
        sys.settrace(look)
        try:
            return f(*args)
        finally:
            sys.settrace(outer)

    return call


every_way = pytest.mark.parametrize("way", [lambda f: f, compiled, after_a_graph_break, debugged])


@every_way
@pytest.mark.parametrize(
    "source",
    [
        "a = np.zeros(3); a += x; a *= x; a",
        "a = np.ones(3); b = a * x; a -= x; a * b",
        "a = np.ones(3, 'f'); a /= x; a",
        "a = np.ones(6).reshape(2, 3); a *= x; a",
        "a = np.eye(3); a @= np.outer(x, x); a",
        "a = data * 2; a += x; a",
        "a = np.sin(data); b = a * x; a += x; a * b",
        "parts = {'a': np.ones(3)}; parts['a'] += x; parts['a']",
        "np.divide(1, x, out=np.zeros(3), where=x > 0)",
    ],
)
def test_an_array_that_nothing_else_sees_takes_a_traced_value(source, way):
    f = function_of(source, np, "x, data")
    value, gradient = way(value_and_grad(f))(X, DATA)
    assert value == pytest.approx(f(X, DATA), rel=1e-12)
    exact = function_of(source.replace(", 'f'", ""), np, "x, data")
    slopes = [(exact(X + h, DATA) - exact(X - h, DATA)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient, slopes, 1e-5)


@every_way
@pytest.mark.parametrize(
    "source",
    [
        "a = b = np.zeros(3); a += x; b",
        "a = np.zeros(3); held = [a]; a += x; held[0]",
        "a = np.zeros(3); view = a[1:]; a += x; view",
        "a = np.zeros(4); a[1:] += x; a",
        "a = np.zeros(3); add(a, x); a",
        "a = np.ones(3); np.multiply(a, x, out=a); a",
        "a = np.ones(3); np.sin(x, out=a); a",
        "a = np.ones(()); np.sum(x, out=a); a",
        "a = np.ones(3); np.copyto(a, x); a",
        "a = np.ones(3); np.add.at(a, [0, 0], x[0]); a",
        "a = np.zeros(3); a[0] = x[0]; a",
        "a = np.zeros(3); a[:] = x; a",
        "a = np.zeros(3); a.fill(x[0]); a",
        "a = np.zeros(3, complex); a[0] = x[0] * 1j; a",
        "data += x; data",
        "a = b = data * 2; a += x; b",
        "a = data * 2; view = a[1:]; a += x; view",
        "np.array([x[0], x[1]])",
        "np.asarray(x)",
        "np.sum([x[0], x[1]])",
    ],
)
def test_any_other_raises_and_names_the_import(source, way):
    data = DATA.copy()
    with pytest.raises((TypeError, ValueError), match=r"import chainer_lite\.numpy as np"):
        way(value_and_grad(function_of(source, np, "x, data", add=add)))(X, data)
    np.testing.assert_array_equal(data, DATA)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: scipy.linalg.expm(np.diag(x)),
            r"scipy\.linalg\.expm needs.*chainer_lite\.scipy",
        ),
        (scipy.stats.norm.pdf, r"scipy\.stats\.norm\.pdf needs.*chainer_lite\.scipy"),
        (lambda x: np.r_[x, 1], r"chainer_lite\.numpy"),
        (lambda x: np.full(3, x[0]), r"numpy\.full needs.*chainer_lite\.numpy"),
        (lambda x: math.sin(x[0]), "use NumPy's functions"),
        (lambda x: np.float32(x[0]), "derivative"),
        (lambda x: np.eye(3).dot(x), "A @ x"),
        (lambda x: np.float64(x[0]), "astype"),
        (lambda x: scipy.interpolate.Akima1DInterpolator(DATA * 0 + [0, 1, 2], x), "Akima1D"),
        (lambda x: Variable(DATA.copy()).copydata(x), "copydata would drop"),
        (lambda x: Variable(DATA.copy()).copydata(F.sin(x)), "copydata would drop"),
        (lambda x: x.astype(object), "no number"),
        (lambda x: x.view(np.int64), "cannot be viewed"),
        (lambda x: chainer_lite.scipy.ndimage.zoom(x, 2), r"scipy\.ndimage\.zoom .* no rule"),
        (cnp.random.normal, r"normal .* no rule"),
        (lambda x: chainer_lite.Variable(x, requires_grad=False), "as_variable"),
        (chainer_lite.Parameter, "derivative|initializer"),
    ],
)
def test_a_conversion_that_would_lose_the_derivative_raises(call, message):
    with pytest.raises(TypeError, match=message):
        grad(lambda x: np.sum(call(x)))(X)


@pytest.mark.parametrize(
    "source",
    [
        "a = np.zeros(3); plain = real.asarray(a); plain[0] = 5; a * x",
        "a = np.zeros(3); plain = real.asarray(a); a[1:] += 2; plain * x",
        "a = np.ones(3); plain = real.asarray(a[1:]); y = a * x; plain *= 3; y + a * x",
        "a = np.ones(3); total = real.asarray(a).sum(); a[0] = x[0]; a * total",
        "a = np.arange(3.0); np.random.seed(0); np.random.shuffle(a); a * x",
        "t = np.linspace(0, 1, 5); interpolate.CubicSpline(t, t * t)(t[1:4]) * x",
        "t = np.linspace(0, 1, 5); x * math.sin(t[1]) * len(range(int(1 / t[1])))",
        "m = real.ma.masked_array([1.0, 2, 3]); y = x * np.asarray(m); m[:] = 7; y",
        "c = real.zeros(3); y = c * x; c *= -1; y + np.arctan2(c * x * x, -1) + x",
        "plain = real.ones(3); held = plain; plain += np.ones(3); held * x",
        "plain = real.ones(3); y = plain * x; plain[0] = 7; y * plain",
        "plain = real.ones(3); y = 0 * x; y[:] = plain; plain[0] = 7; y * x",
    ],
)
def test_an_array_with_no_derivative_goes_wherever_a_plain_one_does(source):
    assert_like_numpy(source, real=np, interpolate=scipy.interpolate, math=math)


@pytest.mark.parametrize("transform", [grad, vmap])
def test_memory_that_numpy_holds_takes_no_traced_value(transform):
    f = function_of("a = np.zeros(3); plain = real.asarray(a); a += x; plain", cnp, real=np)
    with pytest.raises(TypeError, match="still in use"):
        transform(f)(X)


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_shuffle_that_would_repeat_rows_raises():
    def f(x):
        rows = np.outer(x, x)
        np.random.default_rng(1).shuffle(rows)
        return rows[0, 0]

    with pytest.raises(TypeError, match="permutation"):
        grad(f)(X)


def test_a_copy_that_stands_for_the_memory_is_not_left_behind():
    source = "z = np.ones(3, complex); plain = real.asarray(z.real); z *= 2; plain * x"
    with pytest.raises(TypeError, match="still in use"):
        grad(function_of(source, cnp))(X)


def test_running_statistics_change_neither_an_earlier_use_nor_a_copy():
    def f(x):
        mean, var = np.ones_like(x), np.ones_like(x)
        y, before = x * mean, mean.copy()
        F.batch_normalization(np.stack([x, 2 * x]), DATA, DATA, running_mean=mean, running_var=var)
        return np.sum(y + x * before + x * mean)

    np.testing.assert_allclose(grad(f)(X), 2 + 0.9 + 0.15 * X)


def test_a_buffer_that_the_function_keeps_ties_no_call_to_the_last():
    buffers = []

    def f(x):
        buffers[:] = buffers or [cnp.zeros(3), cnp.zeros(3)]
        buffers[0][:2] = x[:2] ** 2
        buffers[1] *= 0
        buffers[1] += x
        return np.sum(buffers[0] + buffers[1])

    for _ in range(2):
        np.testing.assert_allclose(grad(f)(X), [1, 1, 1] + 2 * X * [1, 1, 0])
        assert chainer_lite.jvp(f, (X,), (np.eye(3)[2],))[1] == 1
        assert not any(x.requires_grad for x in buffers)


def test_a_buffer_keeps_the_graph_that_others_need():
    weight, kept = Variable(np.array([3.0, 4.0])), []

    def f(x):
        kept.append(cnp.zeros(2))
        kept[0][:] = weight * weight * x
        return x

    grad(f)(1.0)
    F.sum(kept[0] * weight).backward()
    np.testing.assert_array_equal(weight.grad, [27, 48])


def test_a_formula_may_use_the_changed_import():
    formula = chainer_lite.elementwise(lambda a, b: cnp.sin(a) * b)
    np.testing.assert_allclose(grad(lambda x: formula(x, DATA).sum())(X), np.cos(X) * DATA)

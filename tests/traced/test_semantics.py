"""A transform gives the value that NumPy gives for plain arrays, and that value's derivative."""

import copy
import numbers
import pickle
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import chainer_lite
import chainer_lite.functions as F
import chainer_lite.numpy as cnp
from chainer_lite import FunctionNode, Variable, grad, jacobian, jvp, value_and_grad, vjp, vmap
from chainer_lite.autograd.traced.array import TracedArray
from tests.helpers import host
from tests.traced.checking import X, assert_like_numpy, function_of

MATRIX = np.random.default_rng(0).uniform(-1, 1, (3, 4))

WRITES = [
    "s = x[0]; t = s; s += 1; x[0] = 5; s * t * x",
    "s = x[0, ...]; s += 1; x",
    "s = np.array(x[0]); t = s; s *= x[1]; t",
    "s = x.sum(); a = s.reshape(1); a += 1; a * s",
    "h = x * 2; y = np.sum(h * h); h[0] = y; h * y",
    "x[1:] += x[:-1]; x",
    "x[[0, 0, 1]] = x * x; x",
    "x[[0, 0, 1]] += x; x",
    "x[:] = [x[1], 2, x[0] * x[2]]; x",
    "x[True] = x[0]; x[False] = 1; x",
    "x[np.array(1)] = x[0] ** 2; x",
    "x[x.argmax()] *= x[x.argmin()]; x",
    "x[(x > 0).astype(int)] += 1; x",
    "i = np.floor(x[2]).astype(int); x[i] = x[0] * real.arange(3.0)[i]; x",
    "a = np.zeros(3, int); a[:] = x * 3; a * x",
    "a = np.zeros((2, 3)); a[:] = x; a[0, 1:] = x[None, :2]; a",
    "a = np.zeros((2, 3)); a[:, x > 0] = [[1], [2]]; a * x",
    "a = np.outer(x, x); a[x > 0] = x; a",
    "a = np.outer(x, x); a[np.ix_([0, 2], [1, 2])] += a[:2, :2]; a",
    "a = np.outer(x, x); a[np.diag_indices(3)] **= 2; a",
    "a = np.outer(x, x); a @= a; a",
    "a = np.outer(x, x); np.fill_diagonal(a, x); a",
    "a = np.outer(x, x); np.put_along_axis(a, a.argmax(1)[:, None], x[0], 1); a",
    "a = np.outer(x, x); np.putmask(a, a > 0, x); a",
    "a = np.outer(x, x); np.place(a, a > 0, x); a",
    "a = np.outer(x, x); exec('for row in a: row /= row[0]'); a",
    "a = np.outer(x, x); b, c = np.hsplit(a, [1]); c -= b; a",
    "a = np.outer(x, x); w = np.lib.stride_tricks.sliding_window_view(a[0], 2); a *= 2; w",
    "b = np.broadcast_to(x, (2, 3)); d = np.diag(np.outer(x, x)); x *= 2; b * d",
    "b, c = np.broadcast_arrays(x, real.ones((2, 1))); x *= 2; b * c",
    "a = np.empty(3); np.cumsum(x, out=a); np.dot(np.outer(a, a), a, x); x",
    "a = np.empty(3); b = np.empty(3); np.divmod(x, 0.3, out=(a, b)); a * b",
    "a = np.ones(3); np.log(x, out=a, where=x > 0); a",
    "np.clip(x, 0, 1, out=x); x",
    "np.maximum.at(x, [1, 1, 0], x * 2); x",
    "np.negative.at(x, [1, 1, 0]); x",
    "x.sort(); x",
    "x //= 0.3; x",
    "a = np.where(x > 0, x, np.nan); np.nan_to_num(a, copy=False, nan=2); a",
    "z = x * 1j; z.real = x * x; z.imag[1:] *= x[:2]; z",
    "z = x * (1 + 2j); part = z.imag; z *= z; part",
    "z = np.zeros(3, complex); z[:2] = x[1:]; z[2] = 1j * x[0]; z += x; z",
    "a = copy.deepcopy([x, x]); a[0] += 1; a[1] * x",
    "a = copy.copy(x); a += 1; a * x",
    "a = x.conj(); a += 1; x",
    "a = np.outer(x, x); b = a.T; a.shape = (9,); a[1] = 5; b",
    "a = np.outer(x, [1, 2]).T; a.ravel('K')[1] = 5; a.ravel('K') * a.reshape(6, order='A')",
    "a = np.arange(6.0).reshape(2, 3).T * 2; a.flatten('K')[:3] * x",
    "s = np.squeeze(x[0]); t = s; s += 1; t * x",
    "k = (x * 4).astype(int); np.multiply.at(k, [0, 2], 1.5); np.add.at(k, [1, 1], 0.6); k * x",
    "k = (x * 4).astype(int); (i,) = np.ix_(k.copy()); i += 1; k * x",
    "a = np.diff(x, 0); a += 1; x",
]
CREATION = [
    "np.array([[x[0], 1], [2, x[1] * x[2]]])",
    "np.array([x, [1, 2, 3], real.ones(3)], ndmin=3)",
    "np.array((x[0], 1j))",
    "np.array(x.tolist())",
    "a = np.asarray(x, float); a += 1; x",
    "a = np.ascontiguousarray(x[::-1]); a += 1; a * x",
    "a = np.asfortranarray(np.outer(x, x * x)); a.ravel()[0] = 0; a.T.ravel()[1] = 0; a",
    "np.full((2, 3), x) + np.full(3, x[0], float) + np.full_like(real.ones(3), x[1])",
    "np.arange(x[1], x[2], 0.5) + np.arange(0, 1, x[0] / 2)[1]",
    "np.fromiter((v * v for v in x), float)",
    "np.r_[0, x[0], x, [1, x[1]], 0:1:3j]",
    "np.r_['0,2', x, x * x]",
    "np.c_[x, real.ones(3), np.outer(x, x)]",
    "a = np.r_[1.0, 2.0]; a[0] = x[0]; a",
    "a = np.mgrid[0:1:3j]; a[0] = x[0]; a",
    "a = np.eye(3); a[0] = x; a",
    "a = np.sin(real.ones(3)); a[0] = x[0]; a",
    "a = np.linspace(0, 1, 3) ** 2; a[1:] += x[1:]; a",
    "a, b = np.meshgrid([1.0, 2], [3.0, 4]); a[0] = x[:2]; a * b",
    "a = np.zeros_like(real.ones(3)); a[0] = x[0]; a",
    "np.sum([x[0], x[1]]) + np.sin([x[0], 1, 2]) + np.dot([x[0], 1], [2, x[2]])",
    "np.linalg.solve([[x[0], 1], [2, x[1]]], [1, x[2]])",
    "np.linalg.norm((x[0], x[1])) + np.max([x[0], 0]) + np.argmax([x[1], x[0]])",
    "np.concatenate([[0], x, [x[0]]]) * np.add.reduce([x[0], x[1]])",
    "np.transpose([x, x * x]) + np.atleast_2d([x[0], x[1]])",
]
KINDS = [
    "x * (1 + np.isscalar(x) + 2 * np.isscalar(x[0]) + 4 * real.isscalar(x.sum()))",
    "x * (1 + isinstance(x, np.ndarray) + 2 * isinstance(x[0], np.ndarray))",
    "x * (1 + isinstance(x[0], float) + 2 * isinstance(x, float) + 4 * np.iterable(x[0]))",
    "x * (1 + isinstance(x[0], numbers.Real) + 2 * isinstance(x, numbers.Number))",
    "x * (1 + hasattr(x[0], '__len__') + 2 * hasattr(x[0], '__iter__'))",
    "x * (1 + hasattr(x, '__len__') + 2 * hasattr(x, '__iter__'))",
    "x * (1 + (x[0] in x) + 2 * (x is None) + 4 * np.any(x == None))",
    "x * (round(x[2]) + round(x[0], 1) + int(x[2]))",
    "x * (1 + np.shares_memory(x, x[1:]) + 2 * np.shares_memory(x, x + 0))",
]


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize("source", WRITES + CREATION + KINDS)
def test_value_and_derivative(source):
    assert_like_numpy(source, copy=copy, numbers=numbers)


@pytest.mark.parametrize(
    "source",
    [
        "x[1:] += x[:-1]; x",
        "x[[0, 1]] = x[2]; x[x < 0] = 0; x",
        "a = np.outer(x, x); np.fill_diagonal(a, x); a.T[0] *= x; a",
        "a = np.zeros_like(x); np.add.at(a, [0, 0, 1], x); a",
        "z = x * 1j; z.real = x * x; z",
        "np.array([[x[0], 1], [2, x[1]]])",
    ],
)
def test_on_each_device(source, xp):
    def f(x):
        scope = {"np": cnp, "x": x}
        *statements, result = source.split("; ")
        exec("; ".join(statements), scope)
        return np.sum(abs(eval(result, scope)) ** 3)

    value, gradient = value_and_grad(f)(xp.asarray(X))
    assert isinstance(gradient, xp.ndarray)
    np.testing.assert_allclose(host(value), f(X.copy()), 1e-12)
    np.testing.assert_allclose(host(gradient), grad(f)(X), 1e-12)


@pytest.mark.parametrize("x", [MATRIX, np.asfortranarray(MATRIX)], ids=["C", "Fortran"])
@pytest.mark.parametrize(
    "array",
    ["x", "x.T", "x.T * 2", "x.T + real.ones((4, 3))", "np.copy(x.T)", "x.T.copy()", "x[:, 1:]"],
)
def test_a_reshape_is_a_view_where_numpys_is(array, x):
    f, reference = (function_of(f"a = {array}; a.reshape(-1)[1] = 9; a", m) for m in (cnp, np))
    assert value_and_grad(f)(x)[0] == pytest.approx(reference(x.copy("K")), rel=1e-13)


def test_where_that_is_not_known_the_other_array_is_refused_after_a_write():
    source = "a = x[:, [0, 2]]; b = a.ravel(); b[1] = 9; "
    assert_like_numpy(source + "b", MATRIX)
    with pytest.raises(TypeError, match=r"\.copy\(\)"):
        grad(function_of(source + "a", np))(MATRIX)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("x[3] = 1", IndexError),
        ("x[[3]] = 1", IndexError),
        ("x[0.5] = 1", IndexError),
        ("x[real.array([True, False])] = 1", IndexError),
        ("x[:2] = x", ValueError),
        ("x[[0, 1]] = x", ValueError),
        ("x += real.ones((2, 3))", ValueError),
        ("x += 1j", TypeError),
        ("x[0] = 1j", TypeError),
        ("x[0][...] = 1", TypeError),
        ("np.broadcast_to(x, (2, 3))[0] = 1", ValueError),
        ("np.diagonal(np.outer(x, x))[0] = 1", ValueError),
        ("x.imag = 1", (TypeError, ValueError)),
        ("{x: 1}", TypeError),
    ],
)
def test_what_numpy_refuses_is_refused(source, error):
    f = function_of(f"{source}; x", np)
    for run in (f, grad(f)):
        with pytest.raises(error):
            run(X.copy())


@pytest.mark.parametrize(
    "source",
    [
        "x * real.array([1.7e9 + 10]) - 1.7e9",
        "x * real.float64(0.1) + real.arange(3)",
        "x * 0.1 + real.arange(3, dtype=real.int8)",
        "x + [0.1, 0.2, 0.3]",
        "real.ones((3, 3)) / 3 @ x",
        "np.array([x[0], 0.1])",
        "np.multiply(x, x, dtype=float)",
        "x += real.array([0.1]); x",
        "x // 0.1",
        "x * 1j",
        "np.r_[x, 0.1]",
    ],
)
def test_promotion_is_numpys(source):
    def f(x):
        scope = {"np": cnp, "real": np, "x": x}
        *statements, result = source.split("; ")
        exec("; ".join(statements), scope)
        return eval(result, scope)

    x = np.array([1, 6, 0.3], np.float32)
    y, pull_back = vjp(f, x)
    np.testing.assert_allclose(y, f(x.copy()), 1e-15, strict=True)
    assert pull_back(np.ones_like(y))[0].dtype == np.float32


@pytest.mark.filterwarnings("ignore:compile. ")
@pytest.mark.parametrize("source", KINDS)
def test_kinds_are_the_same_under_compile(source):
    f = function_of(source, cnp, numbers=numbers)
    compiled = chainer_lite.compile(value_and_grad(f))
    assert [compiled(X)[0] for _ in range(3)] == [pytest.approx(f(X))] * 3


def test_a_number_is_not_taken_for_an_iterable():
    with pytest.raises(TypeError, match=r"np\.ndim"):
        grad(lambda x: x * isinstance(x, Iterable))(1.0)
    with pytest.raises(TypeError, match="unsized"):
        grad(sum)(1.0)


def test_a_copy_has_a_node_and_an_array_of_its_own():
    def f(x):
        twin = x.copy()
        twin.unchain()
        twin.array[0] = 5
        return np.sum(x * twin)

    np.testing.assert_array_equal(grad(f)(X), [5, *X[1:]])


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.__setitem__(0, 0),
        lambda y: np.multiply.at(y, [0], 0),
        lambda y: np.copyto(y, 0, where=np.arange(3) == 0),
    ],
)
def test_a_write_without_backprop_leaves_the_other_elements_their_derivative(write):
    def f(x):
        with chainer_lite.no_backprop_mode():
            write(x)
        return x.sum()

    np.testing.assert_array_equal(grad(f)(X), [0, 1, 1])


def test_threads_may_write_disjoint_parts():
    def f(x):
        out = cnp.zeros((8, 5000))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda i: out.__setitem__(i, x * i), range(8)))
        return out.sum()

    assert value_and_grad(f)(2.0) == (280_000, 140_000)


def test_floor_division_of_variables_is_numpys(xp):
    x = np.array([1.0, 6.0, -0.3])
    for y, expected in [
        (Variable(xp.asarray(x)) // 0.1, x // 0.1),
        (1 // Variable(xp.asarray(x / 10)), 1 // (x / 10)),
        (Variable(xp.asarray(x)) // Variable(xp.full(3, 0.1)), x // 0.1),
    ]:
        np.testing.assert_array_equal(host(y), expected, strict=True)


def test_functions_and_links_give_variables_which_keep_chainers_rules():
    def f(x):
        h = alias = F.identity(x)
        h += 1
        x += h
        assert type(h) is type(x) is Variable
        assert (alias * np.ones(3)).dtype == np.float32
        return F.sum(alias * x)

    np.testing.assert_allclose(grad(f)(X.astype(np.float32)), 4 * X + 1, 1e-6)


def test_a_variable_that_is_made_of_a_traced_array_keeps_the_derivative():
    def f(x):
        x = Variable(x) if isinstance(x, np.ndarray) else x
        assert type(x) is Variable
        return F.sum(x * x)

    np.testing.assert_array_equal(vmap(grad(f))(X[None]), 2 * X[None])
    assert jvp(f, (X,), (X,))[1] == pytest.approx(2 * X @ X)


def test_an_explicit_out_is_refused_for_a_variable():
    array = np.ones(3)
    with pytest.raises(TypeError, match="`out`"):
        np.multiply(array, Variable(X), out=array)


def test_an_inner_transform_gives_traced_arrays_and_leaves_its_argument():
    def inner(y):
        y[0] = y[1] ** 3
        return np.sum(y * y)

    def f(x):
        gradient = grad(inner)(x)
        assert type(gradient) is TracedArray
        gradient[2] = x[0]
        return gradient.sum()

    np.testing.assert_allclose(grad(f)(X), [1, 30 * X[1] ** 4 + 2, 0])


@pytest.mark.parametrize("is_written", [False, True])
def test_a_view_that_is_taken_without_backprop_stops_the_gradient(is_written):
    def f(x):
        if is_written:
            x[2] = 1
        with chainer_lite.no_backprop_mode():
            view, element, copied = x[:2], x[0], x.copy()
        x *= 2
        return np.sum(view * x[:2]) + element + copied.sum()

    np.testing.assert_allclose(grad(f)(X), [4 * X[0], 4 * X[1], 0])


def test_aux_is_as_the_function_left_it():
    def f(x):
        view = x[1:]
        x *= 2
        return x.sum(), view

    np.testing.assert_array_equal(grad(f, has_aux=True)(X)[1], 2 * X[1:])


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


@pytest.mark.parametrize("derivative", [grad, lambda f: lambda x: jvp(f, (x,), (1.0,))[1]])
class TestAnotherThread:
    @pytest.mark.parametrize("kind", [np.sin, F.sin])
    def test_float_raises(self, kind, derivative):
        with pytest.raises(TypeError, match="derivative"):
            derivative(lambda x: x * in_a_thread(lambda: float(kind(x))))(2.0)

    def test_float_of_an_unrelated_variable_works(self, derivative):
        other = Variable(np.array(3.0))
        assert derivative(lambda x: x * in_a_thread(lambda: float(other * 1)))(2.0) == 3

    def test_an_inner_gradient_keeps_the_derivative(self, derivative):
        assert derivative(lambda x: in_a_thread(grad(lambda y: y**3), x))(2.0) == 12
        assert derivative(lambda x: in_a_thread(grad(lambda y: x * x * y), 1.0))(2.0) == 4

    def test_so_does_its_aux(self, derivative):
        def f(x):
            def inner(y):
                buffer = cnp.zeros(1)
                buffer[0] = x**3
                return y, buffer

            return in_a_thread(grad(inner, has_aux=True), 1.0)[1][0]

        assert derivative(f)(2.0) == 12

    def test_an_inner_jvp_that_closes_over_the_value_raises(self, derivative):
        with pytest.raises(TypeError, match="another thread"):
            derivative(lambda x: in_a_thread(jvp, lambda y: x * y, (1.0,), (1.0,))[1])(2.0)

    def test_a_plain_array_may_change_after_its_use(self, derivative):
        def work(x):
            plain = np.ones(2)
            y = x * plain
            plain *= 5
            return y.sum()

        assert derivative(lambda x: in_a_thread(work, x))(2.0) == 2


def test_pickling_raises():
    with pytest.raises(TypeError, match="derivative"):
        grad(lambda x: pickle.loads(pickle.dumps(x)).sum())(X)


class Opaque(FunctionNode):
    def forward(self, inputs):
        return (np.sin(inputs[0]),)


class OldOpaque(chainer_lite.Function):
    def forward(self, inputs):
        return (np.sin(inputs[0]),)


class Stop(Opaque):
    def backward(self, indexes, gys):
        return (None,)


DERIVATIVES = {
    "grad": lambda f: grad(lambda x: f(x).sum())(X),
    "jvp": lambda f: jvp(f, (X,), (np.ones(3),))[1],
    "jacobian": lambda f: jacobian(f)(X).sum(0),
    "vmap": lambda f: vmap(grad(f))(X),
    "compile": lambda f: chainer_lite.compile(grad(lambda x: f(x).sum()))(X),
}


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
class TestAnOpWithNoBackward:
    @pytest.mark.parametrize("op", [lambda x: Opaque().apply((x,))[0], lambda x: OldOpaque()(x)])
    def test_raises_if_the_result_depends_on_it(self, op, derivative):
        with pytest.raises(TypeError, match="Opaque has no `backward`"):
            derivative(lambda x: op(x) + x)

    def test_may_be_used_on_the_side(self, derivative):
        np.testing.assert_array_equal(derivative(lambda x: (Opaque().apply((x,)), 2 * x)[1]), 2)

    def test_may_say_that_it_stops_the_derivative(self, derivative):
        np.testing.assert_array_equal(derivative(lambda x: Stop().apply((x,))[0] + x), 1)


def test_outside_transforms_such_an_op_is_a_constant():
    x = Variable(X)
    F.sum(Opaque().apply((x,))[0] + x).backward()
    np.testing.assert_array_equal(x.grad, 1)

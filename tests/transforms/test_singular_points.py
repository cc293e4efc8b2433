"""Second derivatives of smooth functions of a length, where that length is 0."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, grad, hessian, hvp, jacobian, jvp, vmap
from chainer_lite import functions as F
from tests.helpers import assert_close, host

X = np.array([1.0, 2.0, 3.0])
T, S = np.array([0.3, -1.0, 2.0]), np.array([1.5, 0.5, -0.7])
EYE = np.eye(3)
norm = np.linalg.norm


def along(f, t):
    return lambda x: jvp(f, (x,), (t,))[1]


def by_variables(f):
    x = Variable(X.copy())
    f(x).backward(enable_double_backprop=True)
    (product,) = grad([F.sum(x.grad_var * T)], [x])
    return product.array @ S


def replayed(function):
    """It is traced where no length is 0."""
    compiled = chainer_lite.compile(function)
    for shift in (T, S, T):
        compiled(X + shift)
    compiled.ir()
    return compiled(X.copy())


PAIR = np.stack([X + S, X])

# Each gives `S @ hessian @ T` at X.
WAYS = {
    "hessian": lambda f: S @ hessian(f)(X) @ T,
    "hvp": lambda f: S @ hvp(f, (X,), (T,)),
    "jvp_of_grad": lambda f: S @ along(grad(f), T)(X),
    "grad_of_grad": lambda f: S @ grad(lambda x: grad(f)(x) @ T)(X),
    "grad_of_jvp": lambda f: S @ grad(along(f, T))(X),
    "jvp_of_jvp": lambda f: along(along(f, T), S)(X),
    "tall_jacobians": lambda f: S @ jacobian(jacobian(lambda x: f(x) * np.arange(5.0)))(X)[1] @ T,
    "vmap_of_hessian": lambda f: S @ vmap(hessian(f))(PAIR)[1] @ T,
    "vmap_of_jvp_of_jvp": lambda f: vmap(along(along(f, T), S))(PAIR)[1],
    "hessian_of_vmap": lambda f: S @ hessian(lambda x: vmap(f)(x)[1])(PAIR)[1, :, 1] @ T,
    "compiled_hvp": lambda f: S @ replayed(lambda x: hvp(f, (x,), (T,))),
    "compiled_jvp_of_jvp": lambda f: replayed(along(along(f, T), S)),
    "variables": by_variables,
    "forget": lambda f: by_variables(lambda x: F.forget(f, x)),
}


def matern(n):
    return (1 + n) * np.exp(-n)


fused = chainer_lite.elementwise

# A function of the residual, and its Hessian at 0.
SPELLINGS = {
    "power": (lambda r: norm(r) ** 2, 2 * EYE),
    "product": (lambda r: (n := norm(r)) * n, 2 * EYE),
    "square": (lambda r: np.square(norm(r) / 2), EYE / 2),
    "dot": (lambda r: np.dot(n := abs(r), n), 2 * EYE),
    "gaussian": (lambda r: np.exp(-(norm(r) ** 2)), -2 * EYE),
    "cosine": (lambda r: np.cos(3 * norm(r)), -9 * EYE),
    "element": (lambda r: np.abs(r)[1] ** 2, np.diag([0, 2, 0])),
    "axis": (lambda r: np.sum(norm(r * X[:, None], axis=1) ** 2), 28 * EYE),
    "frobenius": (lambda r: norm(np.diag(r), "fro") ** 2, 2 * EYE),
    "hypot": (lambda r: np.sum(np.hypot(r[0], r[1:]) ** 2), np.diag([4, 2, 2])),
    "std": (lambda r: np.std(r) ** 2, 2 / 3 * (EYE - 1 / 3)),
    "complex": (lambda r: np.abs(r[0] + 2j * r[1]) ** 2, np.diag([2, 8, 0])),
    "absolute_error": (lambda r: F.sum(F.absolute_error(r, -r) ** 2), 8 * EYE),
    "forgotten": (lambda r: F.forget(F.norm, F.identity(r)) ** 2, 2 * EYE),
    "some_zeros": (lambda r: norm(abs(r + EYE[0])) ** 2, 2 * EYE),
    "in_proportion": (lambda r: norm(2 * r) * norm(-3 * r), 12 * EYE),
    "kinks_that_cancel": (lambda r: np.sum((1 + abs(r) / 2) * np.exp(-abs(r / 2))), -EYE / 4),
    "matern": (lambda r: matern(norm(r)), -EYE),
    "length_of_lengths": (lambda r: -np.log(np.cosh(np.hypot(norm(r[:2]), abs(r[2])))), -EYE),
    "copysign": (lambda r: np.sum(np.copysign(r, -1.0) ** 2), 2 * EYE),
    "abs_of_a_squared_length": (lambda r: abs(-(norm(r) ** 2)), 2 * EYE),
    "formula": (lambda r: np.sum(fused(lambda a: 3 * abs(a))(r) ** 2), 18 * EYE),
    "formula_of_two": (
        lambda r: np.cos(fused(lambda a, b: np.hypot(abs(a), a + 2 * b))(r[0], r[1])),
        [[-2, -2, 0], [-2, -4, 0], [0, 0, 0]],
    ),
    "formula_with_a_smooth_part": (
        lambda r: (fused(lambda a, b: abs(a) - 3 * abs(a) + b)(r[0], r[1]) - r[1]) ** 2 + r[1] ** 2,
        np.diag([8, 2, 0]),
    ),
    "formula_that_is_smoothed": (
        lambda r: np.sum(fused(lambda a: np.exp(-abs(a)))(r) * (1 + abs(r))),
        -EYE,
    ),
    "stalled_in_a_formula": (
        lambda r: fused(lambda a, b: np.hypot(a * a - b * b, 2 * a * b) + abs(-a * a))(r[0], r[1]),
        np.diag([4, 2, 0]),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_hessian_at_an_exact_fit(name):
    f, expected = SPELLINGS[name]
    assert_close(hessian(lambda x: f(x - X))(X), expected, atol=1e-12)
    assert_close(WAYS["jvp_of_jvp"](lambda x: f(x - X)), S @ expected @ T, atol=1e-12)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["dot", "matern", "in_proportion", "formula_of_two"])
def test_each_way_to_a_second_derivative(name, way):
    f, expected = SPELLINGS[name]
    assert_close(WAYS[way](lambda x: f(x - X)), S @ expected @ T, atol=1e-12)


STALLED = {
    "square": (lambda r: np.sum(abs(r**2)), 2 * EYE),
    "negative": (lambda r: abs(np.cos(r @ X) - 1), np.outer(X, X)),
    "conjugate": (lambda r: abs((z := r[0] + 1j * r[1]) * z.conj()), np.diag([2, 2, 0])),
    "norm": (lambda r: norm(np.array([3, -4]) * r[2] ** 2), np.diag([0, 0, 10])),
}


@pytest.mark.parametrize(
    ("name", "way"),
    [*[("square", way) for way in WAYS], *[(name, "hessian") for name in list(STALLED)[1:]]],
)
def test_a_length_of_what_has_no_slope(name, way):
    f, expected = STALLED[name]
    if way.endswith("jvp_of_jvp"):  # which keeps no graph to look at
        with pytest.raises(RuntimeError, match="has no slope"):
            WAYS[way](lambda x: f(x - X))
    else:
        assert_close(WAYS[way](lambda x: f(x - X)), S @ expected @ T, atol=1e-12)


@pytest.mark.parametrize("way", ["hessian", "grad_of_jvp", "jvp_of_jvp", "compiled_hvp"])
def test_a_length_of_what_has_no_slope_and_turns_is_refused(way):
    def f(x):
        return abs((x[0] - 1 + 1j * (x[1] - 2)) ** 2)

    assert not grad(f)(X).any()
    with pytest.raises(RuntimeError, match="has no slope"):
        WAYS[way](f)
    assert WAYS[way](lambda x: f(x) ** 2) == 0


def test_the_third_derivative_through_a_formula_is_refused():
    with pytest.raises(RuntimeError, match="this is the third"):
        jacobian(hessian(lambda x: np.sum(fused(lambda a: abs(a + a * a))(x - X) ** 2)))(X)


def test_replays_leave_the_probes_out_until_a_length_is_zero():
    compiled = chainer_lite.compile(hessian(lambda x: norm(x - X) ** 2), strict=True)
    for x in (T, S, T):
        compiled(x)
    assert "curvature" not in compiled.ir()
    for x in (X, T, S, X):
        assert_close(compiled(x), 2 * EYE, atol=1e-12)
    assert "curvature" in compiled.ir()


def test_a_step_that_cannot_be_undone_replays_with_the_probes():
    w = chainer_lite.Parameter(X.copy())

    def step(target):
        w.cleargrad()
        F.sum(w * T).backward()
        (g,) = grad([F.norm(w - target) ** 2], [w], enable_double_backprop=True)
        F.sum(g * S).backward()

    compiled = chainer_lite.compile(step, strict=True)
    for target in (T, S, T, S, T, X):
        compiled(target.copy())
        assert_close(w.grad, T + 2 * S)
    assert "curvature" in compiled.ir()


@pytest.mark.parametrize("f", [F.absolute, F.norm, lambda x: F.absolute_error(x, -x)])
def test_a_compiled_forget_that_keeps_its_lengths(f):
    def gradient(array, call):
        x = Variable(array)
        return grad([F.sum(call(lambda x: F.sin(f(F.tanh(x))), x))], [x])[0].array

    compiled = chainer_lite.compile(lambda x: gradient(x, F.forget), strict=True)
    for x in (T, S, T, 0 * T, S):
        assert_close(compiled(x), gradient(x, lambda f, x: f(x)))


@pytest.mark.parametrize(("dtype", "tolerance"), [("e", 4e-3), ("f", 1e-6)])
@pytest.mark.parametrize("length", [F.norm, F.absolute])
def test_narrow_floats(length, dtype, tolerance, xp):
    found = hessian(lambda x: F.sum(F.cos(length(x))))(xp.zeros(3, dtype))
    assert_close(host(found), -EYE, rtol=0, atol=tolerance)


@pytest.mark.parametrize("length", [norm, np.abs, np.std, lambda x: np.hypot(x, x)])
def test_a_bare_length_has_no_derivative_at_zero(length):
    def f(x):
        return np.sum(length(x - X))

    for found in (*jvp(grad(f), (X,), (T,)), along(f, T)(X), vmap(along(f, T))(X[None])):
        assert not found.any()


def test_kinks_that_do_not_cancel_have_no_curvature():
    found = hessian(lambda x: np.sum(abs(x)) ** 2)(np.array([0.0, 0, 3]))
    assert_close(found, np.diag([0, 0, 2]))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda a, b: abs(a - b) * abs(2 * b - 2 * a), [[4, -4], [-4, 4]]),
        (lambda a, b: matern(np.hypot(a, 2 * b)), [[-1, 0], [0, -4]]),
        (lambda a, b: np.cos(np.hypot(abs(a), a + b)), [[-2, -1], [-1, -1]]),
        (lambda a, b: b * abs(a) + np.hypot(a, b), [[0, 0], [0, 0]]),
    ],
    ids=["in_proportion", "matern", "length_of_lengths", "kinks"],
)
def test_a_length_inside_a_users_formula(formula, expected, xp):
    op = fused(formula)
    assert_close(host(hessian(lambda x: op(x[0], x[1]))(xp.zeros(2))), expected, atol=1e-12)


POINTS = np.array([[0.0, 1], [2, -1], [0.5, 0.5]])


def distances(x):
    return norm(x[:, None] - x, axis=-1)


def differences_of(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.stack([(f(x + h) - f(x - h)) / 2e-6 for h in steps]).reshape(x.shape * 2)


OF_DISTANCES = {
    "exponential_kernel": lambda d: np.linalg.slogdet(np.exp(-d))[1],
    "tied_eigenvalues": lambda d: np.sum(np.linalg.eigvalsh(np.kron(EYE[:2, :2], np.exp(-d))) ** 3),
    "n_bodies": lambda d: np.sum((1 - EYE) / (d + EYE)),
    "infinite_curvature": lambda d: np.sum(d**1.5),
}


@pytest.mark.parametrize("name", OF_DISTANCES)
def test_lengths_that_are_always_zero(name):
    def f(x):
        return OF_DISTANCES[name](distances(x))

    compiled = chainer_lite.compile(hessian(f))
    with np.errstate(all="ignore" if name == "infinite_curvature" else "raise"):
        for found in [hessian(f)(POINTS), *[compiled(POINTS) for _ in range(3)]]:
            assert_close(found, differences_of(grad(f), POINTS), atol=1e-6)


@pytest.mark.parametrize(
    "length", [np.abs, lambda d: np.hypot(d, 0), lambda d: norm(d[None], axis=0)]
)
def test_a_tangent_passes_a_pole_that_is_masked(length):
    def f(x):
        return np.sum(np.where(EYE, 0, 1 / length(x[:, None] - x)))

    with np.errstate(all="ignore"):
        expected = (f(X + 1e-6 * T) - f(X - 1e-6 * T)) / 2e-6
        assert_close(vmap(along(f, T))(X[None]), [expected], atol=1e-7)


def test_points_that_coincide():
    def f(x):
        return np.linalg.slogdet(matern(distances(x)) + EYE)[1]

    points = POINTS[[0, 0, 1]]
    assert_close(hessian(f)(points), differences_of(grad(f), points), atol=1e-5)


def test_third_derivatives():
    def f(x):
        return np.exp(x[0]) * np.cos(norm(x[1:]))

    def series(x):
        return np.exp(x[0]) * (1 - x[1:] @ x[1:] / 2)

    for third in (
        lambda f: jacobian(hessian(f)),
        lambda f: along(along(along(f, T), S), X),
        lambda f: lambda x: vmap(along(hessian(f), T))(x[None]),
    ):
        assert_close(third(f)(EYE[0]), third(series)(EYE[0]), atol=1e-12)


@pytest.mark.parametrize(
    "fourth",
    [lambda f: hessian(hessian(f)), lambda f: along(along(along(along(f, T), T), T), T)],
    ids=["reverse", "forward"],
)
def test_the_fourth_derivative_is_refused(fourth):
    with pytest.raises(RuntimeError, match="three derivatives where that length is 0"):
        fourth(lambda x: norm(x - X) ** 4)(X)


def test_the_work_grows_as_the_number_of_lengths():
    class Counter(chainer_lite.FunctionHook):
        count = 0

        def forward_preprocess(self, function, in_data):
            self.count += 1

    def ops_for(steps):
        def f(x):
            for _ in range(steps):
                x = x * np.cos(norm(x))
            return x @ x

        with Counter() as counter:
            assert_close(hvp(f, (0 * X,), (T,)), 2 * T)
        return counter.count

    assert ops_for(40) < 11 * ops_for(4)

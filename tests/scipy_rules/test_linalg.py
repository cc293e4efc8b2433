"""Linear algebra where it is delicate: triangles, repeated values, scales, ranks and bad input."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import chainer_lite
from chainer_lite import Variable, grad, hessian, jacobian, jvp, vjp, vmap
from chainer_lite.scipy import linalg

_random = np.random.default_rng(0)
A, E, G = _random.uniform(-1, 1, (3, 3, 3))
P = A + np.diag([3, 4, 5])
B = np.array([1.0, -2, 0.5])
JORDAN = np.array([[2.0, 1, 0], [0, 2, 1], [0, 0, 2]])
SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [0, 0, 0]])


def slope(f, x, t, step=1e-3):
    return (8 * (f(x + step * t) - f(x - step * t)) - f(x + 2 * step * t) + f(x - 2 * step * t)) / (
        12 * step
    )


def along(f, t):
    return lambda x: jvp(f, (x,), (t,))[1]


def check(ours, theirs, x, t, tolerance=1e-8, step=1e-3):
    """The derivative along t in both modes, against differences."""
    expected = slope(theirs, x, t, step)
    assert_allclose(along(ours, t)(x), expected, tolerance, tolerance)
    y, pull_back = vjp(ours, x)
    (gradient,) = pull_back(np.ones_like(y))
    assert_allclose(np.sum(gradient * t).real, np.sum(expected).real, tolerance, tolerance)


def test_numpys_cholesky_of_a_variable_has_the_gradient_of_its_triangle(xp):
    a = Variable(xp.asarray([[4.0, 99], [2, 10]]))
    np.linalg.cholesky(a)[1, 1].backward()  # sqrt(a11 - a10**2 / a00)
    assert_allclose(a.grad.tolist(), [[1 / 24, 0], [-1 / 6, 1 / 6]])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    "structure",
    ["gen", "sym", "her", "pos", "diagonal", "tridiagonal", "banded", "upper triangular"],
)
def test_solve_has_the_derivative_by_what_it_reads(structure, transposed):
    if structure not in ("gen", "sym", "her", "pos"):
        pytest.importorskip("scipy", "1.17")
    options = {"assume_a": structure, "transposed": transposed}
    check(
        lambda a: linalg.solve(a, B, **options), lambda a: scipy.linalg.solve(a, B, **options), P, E
    )


@pytest.mark.parametrize("a", [np.diag([1.0, 2, 3]), np.triu(P), P + P.T])
def test_a_structure_that_scipy_detects_does_not_limit_the_derivative(a):
    check(lambda a: linalg.solve(a, B), lambda a: np.linalg.solve(a, B), a, E)


@pytest.mark.parametrize("name", ["expm", "sqrtm", "logm"])
@pytest.mark.parametrize(
    "a",
    [np.eye(3), JORDAN, JORDAN + np.diag([0, 1e-13, 2e-13]), P @ JORDAN @ np.linalg.inv(P)],
    ids=["identity", "defective", "nearly", "dense"],
)
def test_matrix_functions_at_repeated_eigenvalues(name, a):
    f = getattr(linalg, name)
    check(f, getattr(scipy.linalg, name), a, E)
    check(along(f, G), along(f, G), a, E)


@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
def test_a_real_matrix_with_a_complex_root_or_logarithm(f):
    check(f, f, P * [1, -1, 1], E)
    with pytest.raises(LinAlgError, match="negative eigenvalue"):
        along(f, E)(np.diag([-1.0, -1, 2]))


@pytest.mark.parametrize("f", [linalg.expm, linalg.logm])
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_scale_of_a_gradient_costs_no_accuracy(f, scale):
    def loss(weight):
        return lambda a: np.sum(f(a) * G) * weight

    assert_allclose(grad(loss(scale))(P) / scale, grad(loss(1))(P), 1e-12)
    assert_allclose(along(grad(loss(scale)), E)(P) / scale, along(grad(loss(1)), E)(P), 1e-11)


@pytest.mark.parametrize(("f", "third"), [(linalg.expm, np.e), (linalg.logm, 2)])
def test_a_third_derivative(f, third):
    actual = grad(grad(grad(lambda s: np.sum(f(np.eye(3) + s * A) * G))))(0.0)
    assert_allclose(actual, third * np.sum(A @ A @ A * G))


def test_pinv_has_the_derivatives_of_its_value_off_the_rank():
    def f(a):
        return np.linalg.pinv(a, 0.1)

    a = P @ np.diag([1.0, 1, 0]) @ P.T / 10
    check(f, f, a, E)
    second = slope(lambda a: slope(f, a, G), a, E)
    assert_allclose(along(along(f, G), E)(a), second, 1e-6, 1e-7)


@pytest.mark.parametrize(
    "f", [lambda a: np.linalg.pinv(a, 0.1), lambda a: np.linalg.lstsq(a, B, 0.1)[0]]
)
def test_the_third_derivative_needs_full_rank(f):
    def backward(f):
        return lambda a: np.sum(grad(lambda a: np.sum(f(a)))(a) * E)

    for once in (backward, lambda f: along(f, E)):
        second, full = once(once(f)), np.eye(3) + G / 10
        assert_allclose(once(second)(full), slope(second, full, E), 1e-6)
        with pytest.raises(LinAlgError, match="this is the third"):
            once(second)(np.diag([1.0, 2, 0]))


def test_a_cutoff_that_drops_large_values_leaves_only_the_derivative_by_b():
    a = np.diag([1.0, 0.5, 0.01])
    assert_allclose(jacobian(lambda b: np.linalg.lstsq(a, b, 0.1)[0])(B), np.diag([1, 2, 0]))
    with pytest.raises(LinAlgError, match="cutoff"):
        grad(lambda a: np.linalg.lstsq(a, B, 0.1)[0].sum())(a)


def test_lstsq_gives_numpys_own_numbers_for_an_ill_conditioned_fit():
    x = np.linspace(0, 1, 50)
    a = np.vander(x, 14)
    assert np.array_equal(vjp(lambda b: np.linalg.lstsq(a, b)[0], x)[0], np.linalg.lstsq(a, x)[0])


def test_a_simple_eigenvalue_beside_repeated_ones():
    def largest(a):
        w, v = np.linalg.eig(a)
        at = np.argmax(w.real)
        return (w[at] * v[:, at] ** 2).real

    check(largest, largest, np.outer([1.0, 2, 3], [2, 1, 1]), E)


def test_eig_of_a_badly_scaled_matrix():
    def f(a):
        return np.sum(np.linalg.eigvals(a * np.outer([1e-9, 1, 1e9], [1e9, 1, 1e-9])) ** 2).real

    assert_allclose(grad(f)(P), 2 * P.T, 1e-9)


@pytest.mark.parametrize(
    "a", [np.eye(3), JORDAN, JORDAN - 2 * np.eye(3), P @ JORDAN @ np.linalg.inv(P)]
)
def test_eig_refuses_a_repeated_eigenvalue(a):
    def f(a):
        return np.sum(np.linalg.eigvals(a) ** 2).real

    for transform in (grad(f), along(f, E)):
        with pytest.raises(LinAlgError, match=r"repeats|defective"):
            transform(a)


@pytest.mark.filterwarnings("ignore:compile. .* runs eagerly")
@pytest.mark.parametrize("f", [np.linalg.eigvals, linalg.sqrtm])
def test_a_compiled_gradient_follows_a_result_that_turns_complex(f):
    gradient = grad(lambda a: np.sum(abs(f(a)) ** 3))
    compiled = chainer_lite.compile(gradient)
    for a in [P + P.T] * 3 + [np.array([[1, -2, 0.3], [1.5, 0.8, 0.2], [0.1, 0.6, -2]]), P + P.T]:
        assert_allclose(compiled(a), gradient(a), 1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"driver": "ev"}, {"subset_by_index": (1, 2)}, {"b": np.eye(8) + 0.1}]
)
def test_eigh_has_scipys_signs(options):
    a = np.random.default_rng(0).normal(size=(8, 8))
    actual = vjp(lambda a: linalg.eigh(a, **options)[1], a)[0]
    assert_allclose(actual, scipy.linalg.eigh(a, **options)[1], atol=1e-12)


@pytest.mark.parametrize("driver", ["gesdd", "gesvd"])
def test_svd_has_scipys_signs_in_single_precision(driver):
    for a in np.random.default_rng(0).normal(size=(20, 7, 7)).astype(np.float32):
        actual = linalg.svd(Variable(a), lapack_driver=driver)[0].array
        assert np.array_equal(actual, scipy.linalg.svd(a, lapack_driver=driver)[0])


def test_eigh_tridiagonal_beside_and_at_repeated_values():
    def pair(at):
        def f(d):
            w, v = linalg.eigh_tridiagonal(d, np.array([0.5, 0, 0]), False, "i", (at, at))
            return w * v[:, 0] ** 2

        return f

    d = np.array([1.0, 2, 5, 5])
    check(pair(0), pair(0), d, np.array([1, -1, 0.5, 2]))
    with pytest.raises(LinAlgError, match="repeats"):
        jacobian(pair(2))(d)


@pytest.mark.parametrize(
    "f",
    [
        lambda d: linalg.solve_banded((1, 1), np.stack([d * 0 - 1, d, d * 0 - 1]), d),
        lambda d: linalg.solveh_banded(np.stack([d * 0 - 1, d]), d),
        lambda d: linalg.eigh_tridiagonal(d, d[1:] * 0 - 1, False, "i", (0, 1))[1],
        lambda d: np.linalg.lstsq(np.stack([d, d * d], 1), np.sin(d))[0],
    ],
)
def test_long_problems_are_never_made_square(f):
    d, gradient = np.linspace(3, 4, 10_000), grad(lambda d: np.sum(f(d) ** 3))
    with chainer_lite.using_config("use_numba", "never"):
        gradient(d[::1000])
        tracemalloc.start()
        try:
            gradient(d)
            assert tracemalloc.get_traced_memory()[1] < 200 * d.nbytes
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: linalg.solve(a, b),
        lambda a, b: linalg.solve(a, b, assume_a="pos"),
        lambda a, b: linalg.solve_banded((2, 0), abs(a) + 1, b),
        lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b, 1),
        lambda a, b: linalg.solve_sylvester(a, a, np.outer(b, b)),
        lambda a, b: linalg.expm(a / 5) @ b,
        lambda a, b: np.linalg.lstsq(a[:, :2], b)[0],
    ],
)
def test_one_matrix_for_a_batch_of_right_hand_sides(f):
    def loss(a, b):
        return np.sum(f(a, b) ** 2)

    assert_allclose(vmap(grad(loss), (None, 0))(P, E), [grad(loss)(P, b) for b in E], 1e-9, 1e-12)
    curvature = hessian(loss)(P, B)
    assert_allclose(np.tensordot(curvature, E), slope(lambda a: grad(loss)(a, B), P, E), 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: linalg.solve(a, B), "singular"),
        (linalg.inv, "singular"),
        (lambda a: linalg.solve(a, B, assume_a="pos"), "not positive definite"),
        (linalg.cholesky, "not positive definite"),
        (lambda a: linalg.eigh(P, a)[0], "not positive definite"),
        (lambda a: linalg.solve_triangular(a, B), "zero on its diagonal"),
        (lambda a: linalg.solve_banded((0, 2), a, B), "singular"),
        (lambda a: linalg.solveh_banded(a, B), "not positive definite"),
        (lambda a: linalg.solve_sylvester(a, a, E), "singular"),
        (linalg.logm, "singular"),
    ],
)
def test_a_singular_matrix_raises(f, message):
    with pytest.raises(LinAlgError, match=message):
        jacobian(f)(SINGULAR)


def test_an_ill_conditioned_system_warns_as_in_scipy():
    for structure in ("gen", "pos"):
        with pytest.warns(scipy.linalg.LinAlgWarning, match="ill-conditioned"):
            linalg.solve(Variable(np.diag([1, 1, 1e-20])), B, assume_a=structure)


@pytest.mark.parametrize("f", [lambda a: linalg.solve(P, a), linalg.cholesky, linalg.svdvals])
def test_numbers_that_are_not_finite_raise_in_a_replay_too(f):
    compiled = chainer_lite.compile(grad(lambda a: f(a).sum()))
    for _ in range(3):
        compiled(P)
    with pytest.raises(ValueError, match="infs or NaNs"):
        compiled(P * [1, np.nan, 1])


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda a: linalg.eig(a, P), "`b`"),
        (lambda a: linalg.qr(a, pivoting=True), "`pivoting`"),
        (lambda a: linalg.eigh(a, subset_by_value=(0, 1)), "`subset_by_value`"),
        (linalg.schur, "scipy.linalg.schur"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(f, name):
    with pytest.raises(TypeError, match=name):
        vjp(f, P)


def test_qr_refuses_columns_that_are_dependent_but_for_rounding():
    with pytest.raises(LinAlgError, match="linearly dependent"):
        grad(lambda a: linalg.qr(a, mode="economic")[0].sum())(np.outer(A[0], [1, 0.3]))


def test_no_argument_is_overwritten():
    a, b = Variable(np.asfortranarray(P)), B.copy()
    linalg.solve(a, b, overwrite_a=True, overwrite_b=True)
    assert np.array_equal(a.array, P)
    assert np.array_equal(b, B)

"""Decompositions where values repeat or vanish, and their higher derivatives.

The references are the same functions written as matrix products, with no decomposition.
"""

import numpy as np
import pytest
import scipy.linalg

import chainer_lite
from chainer_lite import Variable
from chainer_lite import functions as F
from tests.helpers import assert_close, f32, gradient_of, host

SHAPES = [(3, 3), (5, 3), (3, 5)]
DTYPES = [("f", 1e-4), ("d", 1e-9)]


def with_values(values, shape=(3, 3), turned=True, symmetric=False):
    """Turning a diagonal matrix leaves its equal values equal only up to rounding."""
    u, v = (np.linalg.qr(np.random.randn(n, n))[0] if turned else np.eye(n) for n in shape)
    return u[:, :3] * values @ (u if symmetric else v)[:, :3].T


def derivatives(function, array, order):
    """The gradient, then that of its product with a fixed direction, and so on."""
    rng, x, results = np.random.RandomState(1), Variable(array), []
    y = function(x)
    for level in range(1, order + 1):
        (gradient,) = chainer_lite.grad([y], [x], enable_double_backprop=level < order)
        results.append(host(gradient))
        y = F.sum(gradient * x.xp.asarray(rng.uniform(-1, 1, x.shape)))
    return results


def assert_same_derivatives(function, reference, array, order, tolerance=1e-9):
    expected = derivatives(reference, host(array).astype("d"), order)
    for got, want in zip(derivatives(function, array, order), expected, strict=True):
        assert_close(got, want, rtol=0, atol=tolerance * max(abs(want).max(), 1))


def assert_refused(message, function, array, order=1):
    with (
        chainer_lite.using_config("debug", not isinstance(array, np.ndarray)),
        pytest.raises(np.linalg.LinAlgError, match=message),
    ):
        derivatives(function, array, order)
    if not isinstance(array, np.ndarray):
        assert np.isnan(derivatives(function, array, order)[-1]).any()


def symmetric(a):
    return F.tril(a) + F.tril(a, -1).T  # as `eigh` reads it


def trace(a):
    return F.sum(F.diagonal(a))


def weighed(a):
    return F.sum(a * a.xp.asarray(np.cos(np.arange(a.size) ** 2).reshape(a.shape)))


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
@pytest.mark.parametrize("turned", [False, True])
class TestLossesOfRepeatedValues:
    @pytest.mark.parametrize("values", [(1, 1, 1), (2, -1, 2), (0, 0, 3), (0, 0, 0)])
    def test_eigenvalues(self, values, turned, dtype, tolerance, xp):
        def by_values(a):
            w = F.eigh(a).eigenvalues
            return F.sum(w**3) + F.sum(w * w) ** 2

        def by_products(a):
            a = symmetric(a)
            return trace(a @ a @ a) + trace(a @ a) ** 2

        a = xp.asarray(with_values(values, turned=turned, symmetric=True), dtype)
        assert_same_derivatives(by_values, by_products, a, 2, tolerance)

    def test_at_a_minimum(self, turned, dtype, tolerance, xp):
        def by_values(a):
            w = F.eigh(a).eigenvalues
            return F.sum(w - F.log(w))

        a = xp.asarray(with_values((1, 1, 1), turned=turned, symmetric=True), dtype)
        assert_same_derivatives(
            by_values, lambda a: trace(a) - F.log(F.det(symmetric(a))), a, 2, tolerance
        )

    @pytest.mark.parametrize("shape", SHAPES)
    @pytest.mark.parametrize("values", [(1, 1, 1), (2, 2, 0), (3, 0, 0), (0, 0, 0)])
    def test_singular_values(self, values, shape, turned, dtype, tolerance, xp):
        def by_values(a):
            s = F.svd(a, compute_uv=False)
            return F.sum(s**4) + (1 + F.sum(s * s)) ** 2

        def by_products(a):
            return trace(a.T @ a @ a.T @ a) + (1 + F.sum(a * a)) ** 2

        a = xp.asarray(with_values(values, shape, turned), dtype)
        assert_same_derivatives(by_values, by_products, a, 2, tolerance)


@pytest.mark.parametrize("gap", [1e-15, 1e-12, 1e-9, 1e-8, 1e-7, 1e-4])
def test_the_second_derivative_is_accurate_as_values_approach(gap):
    a = with_values((1, 1 + gap, 2), symmetric=True)
    assert_same_derivatives(
        lambda a: F.sum(F.log(F.eigh(a)[0])), lambda a: F.log(F.det(symmetric(a))), a, 2, 1e-7
    )


def test_tiny_values_are_not_taken_for_equal():
    a = np.diag(f32(1e-7, 2e-7, 1))
    assert_same_derivatives(
        lambda a: F.sum(F.log(F.eigh(a)[0])), lambda a: F.log(F.det(symmetric(a))), a, 2, 1e-5
    )


def _projection(a):
    """On the eigenvectors of the values near 1, if the others are near 0."""
    a = symmetric(a)
    for _ in range(4):
        a = 3 * a @ a - 2 * a @ a @ a
    return a


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_the_space_of_some_eigenvectors_while_values_repeat(count, turned, xp):
    def by_vectors(a):
        v = F.eigh(a).eigenvectors[:, -count:]
        return weighed(v @ v.T)

    a = xp.asarray(with_values((0, count - 1, 1), turned=turned, symmetric=True))
    assert_same_derivatives(by_vectors, lambda a: weighed(_projection(a)), a, 1)


@pytest.mark.parametrize(("dtype", "tolerance"), [("e", 4e-3), *DTYPES])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_nearest_orthogonal_matrix_to_one_that_is(shape, turned, dtype, tolerance, xp):
    def by_vectors(a):
        u, _, vh = F.svd(a, full_matrices=False)
        return weighed(u @ vh)

    def by_iteration(a):
        for _ in range(4):
            a = 1.5 * a - 0.5 * a @ a.T @ a
        return weighed(a)

    a = xp.asarray(with_values((1, 1, 1), shape, turned), dtype)
    assert_same_derivatives(by_vectors, by_iteration, a, 1, tolerance)


def _eigh_cubed(a):
    w, v = F.eigh(a)
    return v * w**3 @ v.T


def _svd_cubed(a):
    u, s, vh = F.svd(a)
    return u[:, :3] * s**3 @ vh[:3]


def _null_space(decompose):
    return lambda a: (spare := decompose(a)[0][:, 3:]) @ spare.T


def _residual_maker(a):
    return np.eye(len(a)) - a @ F.inv(a.T @ a) @ a.T


IDENTITIES = {
    "eigh": ((3, 3), _eigh_cubed, lambda a: symmetric(a) @ symmetric(a) @ symmetric(a)),
    "tall_svd": ((5, 3), _svd_cubed, lambda a: a @ a.T @ a),
    "wide_svd": ((3, 5), _svd_cubed, lambda a: a @ a.T @ a),
    "full_svd": ((5, 3), _null_space(F.svd), _residual_maker),
    "complete_qr": ((5, 3), _null_space(lambda a: F.qr(a, "complete")), _residual_maker),
    "wide_qr": ((3, 5), lambda a: (r := F.qr(a).R).T @ r @ r.T @ r, lambda a: a.T @ a @ a.T @ a),
    "solve": ((3, 3), lambda a: F.solve(a, a.T), lambda a: F.inv(a) @ a.T),
    "slogdet": ((3, 3), lambda a: F.slogdet(a).logabsdet + a, lambda a: F.log(abs(F.det(a))) + a),
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_third_derivatives(name, xp):
    shape, function, reference = IDENTITIES[name]
    a = xp.asarray(with_values((1, -2, 3), shape, symmetric=name == "eigh"))
    assert_same_derivatives(lambda a: weighed(function(a)), lambda a: weighed(reference(a)), a, 3)


NOT_UNIQUE = "vectors of a value that repeats"
SPARE = "only complete the basis.* Pass "
TIED, TALL = np.diag([1.0, 1, 2]), np.eye(5, 3) * [3, 2, 1]
TIED_BUT_FOR_ROUNDING = np.diag([1, 1 + 4 * np.finfo("d").eps, 2])


REFUSED = [
    (f"eigh: .*{NOT_UNIQUE}", lambda a: F.eigh(a)[1], TIED, 1),
    (f"eigh: .*{NOT_UNIQUE}", lambda a: F.eigh(a)[1], TIED_BUT_FOR_ROUNDING, 1),
    (f"svd: .*{NOT_UNIQUE}", lambda a: F.svd(a).Vh, TIED_BUT_FOR_ROUNDING, 1),
    ("eigh: .* too high an order", _eigh_cubed, TIED, 2),
    (f"eigh: .*{NOT_UNIQUE}", lambda a: (r := F.eigh(a))[1] * F.log(r[0])[::-1], np.eye(3), 1),
    ("eigh: .* one with a kink", lambda a: (F.eigh(a)[0][0] - 1) ** 2, TIED, 2),
    (f"svd: .*{NOT_UNIQUE} or is 0", lambda a: F.svd(a, False).U, TALL * [1, 1, 1e-17], 1),
    ("eigh: .* too high an order", lambda a: F.sum(F.eigh(a)[0] ** 4), TIED, 3),
    ("eigh: .* one with a kink", lambda a: F.eigh(a)[0], TIED, 2),
    (f"svd: .*{NOT_UNIQUE}", lambda a: F.svd(a).Vh, TIED, 1),
    (f"svd: .*{NOT_UNIQUE} or is 0", lambda a: F.svd(a, False).U, TALL * [1, 1, 0], 1),
    (f"svd: .*{SPARE}full_matrices=False", lambda a: F.svd(a).U, TALL, 1),
    (f"qr: .*{SPARE}mode='reduced'", lambda a: F.qr(a, "complete").Q, TALL, 1),
    ("qr: .* linearly dependent", lambda a: F.qr(a).R, TALL * [1, 0, 1], 1),
    ("slogdet: .* is singular", lambda a: F.slogdet(a).logabsdet, TIED * [1, 0, 1], 1),
]


@pytest.mark.parametrize(("message", "function", "a", "order"), REFUSED)
def test_a_derivative_that_cannot_be_found_is_refused(message, function, a, order, xp):
    assert_refused(message, lambda a: weighed(function(a)), xp.asarray(a), order)


def test_a_singular_matrix_that_the_loss_ignores(xp):
    a = xp.asarray(f32([[1, 2], [2, 4]], [[0, 2], [4, 0]]))
    sign, logabsdet = F.slogdet(a)
    assert_close([host(sign), host(logabsdet)], [[0, -1], [-np.inf, np.log(8)]])
    expected = [[[0, 0], [0, 0]], [[0, 0.5], [0.25, 0]]]
    assert_close(gradient_of(lambda a: F.slogdet(a)[1][1], a), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("decompose", [F.eigh, F.svd, F.qr])
def test_a_matrix_that_is_not_finite_spoils_only_itself(decompose, bad, xp):
    def loss(a):
        return sum(F.sum(part**4) for part in decompose(a))

    a = xp.asarray(f32([[1, 0], [bad, 1]], [[2, 1], [1, 3]]))
    for part, alone in zip(decompose(a), decompose(a[1]), strict=True):
        assert np.isnan(host(part[0])).all()
        assert_close(part[1], alone)
    assert_close(gradient_of(loss, a)[1], gradient_of(loss, a[1]), atol=1e-5)


def test_eigh_reads_one_triangle(xp):
    a = xp.asarray(f32([2, np.nan], [1, 2]))
    assert_close([host(F.eigh(a)[0]), host(F.eigh(a.T, "u")[0])], [[1, 3]] * 2)
    assert_close(gradient_of(lambda a: F.eigh(a)[0][1], a), [[0.5, 0], [1, 0.5]])


def test_a_hermitian_svd_keeps_the_vectors_of_zero(xp):
    u, s, vh = map(host, F.svd(xp.asarray(np.diag([0.0, -2, 1])), hermitian=True))
    assert_close([u * s @ vh, vh @ vh.T], [np.diag([0, -2, 1]), np.eye(3)])


def test_singular_values_without_backprop(xp):
    a = np.random.randn(2, 4, 3)
    with chainer_lite.no_backprop_mode():
        s = F.svd(xp.asarray(a), compute_uv=False)
    assert_close(s, [scipy.linalg.svdvals(one) for one in a], rtol=1e-12)


def test_signs_are_numpys_on_the_cpu():
    a = np.random.randn(2, 4, 4)
    for name in ("eigh", "svd", "qr", "slogdet"):
        ours, theirs = getattr(F, name)(a), getattr(np.linalg, name)(a)
        for field in theirs._fields:
            assert_close(getattr(ours, field), getattr(theirs, field), rtol=1e-12)


@pytest.mark.parametrize("dtypes", ["fd", "df", "ef", "fe"])
def test_solve_gives_the_wider_dtype(dtypes):
    x = F.solve(np.eye(2, dtype=dtypes[0]) * 3, np.ones(2, dtypes[1]))
    np.testing.assert_array_equal(x.array, np.full(2, 1 / 3, np.result_type(*dtypes)), strict=True)

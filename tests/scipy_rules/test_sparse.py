"""Traced sparse arrays, against SciPy's own and against finite differences of those."""

import tracemalloc

import numpy
import pytest
import scipy.sparse
import scipy.sparse.linalg

import chainer_lite
import chainer_lite.numpy
from chainer_lite import grad, hessian, jacobian, jvp, vjp, vmap
from chainer_lite.scipy import sparse
from chainer_lite.scipy.sparse.linalg import spsolve
from chainer_lite.support.pytree import leaves

U = numpy.array([0.5, -1.5, 2.0, 0.7])
DENSE = numpy.array([[4.0, 1, 0, 0], [2, 5, 0, 1], [0, 0, 6, 0], [-1, 0, 3, 7]])
FORMATS = ["csr", "csc", "coo", "dia", "bsr", "lil", "dok"]


def check(f, x=U):
    """`f(np, sparse, x)` has SciPy's values and dtypes, and the derivative of those."""

    def ours(x):
        return leaves(f(chainer_lite.numpy, sparse, x))

    def theirs(x):
        return leaves(f(numpy, scipy.sparse, x.copy()))

    direction = numpy.random.default_rng(0).uniform(0.5, 1, x.shape)
    values, slopes = jvp(ours, (x,), (direction,))
    ahead, behind = theirs(x + 1e-6 * direction), theirs(x - 1e-6 * direction)
    for y, expected, slope, up, down in zip(values, theirs(x), slopes, ahead, behind, strict=True):
        numpy.testing.assert_allclose(y, numpy.asarray(expected), 1e-12, 1e-12, strict=True)
        numpy.testing.assert_allclose(slope, (up - down) / 2e-6, 1e-6, 1e-6)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", FORMATS)
def test_scipys_own_matrices_take_traced_operands(format, kind):
    L = getattr(scipy.sparse, f"{format}_{kind}")(DENSE)

    def f(np, sp, u):
        k, D = u[0], sp.diags_array(u)
        matrices = [k * L, L * k, L / k, L - 0.1 * k * L, L + D, D - L, L @ D, D @ L, L * D, D * L]
        vectors = [L @ u, u @ L, L.tocsr().dot(u), L @ np.outer(u, u[:2]), np.outer(u[:2], u) @ L]
        either = [L * u, u * L, L + np.outer(u, u), np.outer(u, u) - L]
        either = [x.toarray() if sp.issparse(x) else np.asarray(x) for x in either]
        return [x.toarray() for x in matrices], vectors, either, sp.linalg.spsolve(L.tocsr(), u)

    check(f)


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_has_scipys_methods(format):
    def f(np, sp, u):
        A = sp.coo_array((u, ([0, 2, 0, 1], [3, 1, 3, 1])), shape=(3, 4)).asformat(format)
        assert isinstance(A, getattr(sp, f"{format}_array"))
        assert isinstance(A, sp.sparray)
        assert not sp.isspmatrix(A)
        B = sp.csr_matrix(A)
        matrices = [A, -A.T, abs(A), A.power(2), A * u, A.multiply(u[:3, None]), A / u, A + A]
        matrices += [sp.triu(A), sp.hstack([A, A]), sp.vstack([A, DENSE]), A.reshape(6, 2)]
        matrices += [A.astype(complex).conj(), B[1], B[:, ::-1], (B.T * B) ** 2, A.tocsr()[1:]]
        matrices += [sp.kronsum(A @ A.T, A.T @ A), sp.dia_array((u[None], [1]), shape=(4, 4))]
        vectors = [A.sum(-1), A.mean(0), A.diagonal(1), A.trace(), A.tocsr()[[0, 2], [3, 1]]]
        vectors += [u[:3] @ A, DENSE[:, :3] @ A, B.getcol(1).toarray(), B.getrow(0).toarray()]
        vectors += [B.sum(1).A1, np.array(B.sum(0)).ravel(), np.ravel(B.todense())]
        return [x.toarray() for x in matrices], vectors

    check(f)


def test_stored_entries_are_in_scipys_order():
    def f(np, sp, u):
        A = sp.csr_array((u, [2, 0, 1, 0], [0, 2, 3, 4]), shape=(3, 3))
        found = [A, A.T, A @ A, A + A.T, A[[2, 0]], A.tocsc(), sp.diags(u).tocsr(), abs(A.copy())]
        coo = A.tocoo()
        return [x.data * x.indices + x.indptr[1] + x.nnz for x in found], coo.data * coo.row

    check(f)


@pytest.mark.parametrize(
    "build",
    [
        lambda sp, u: sp.csr_array(u[:, None] * DENSE),
        lambda sp, u: sp.diags(u).tocsr(),
        lambda sp, u: sp.diags(u + 1).tocsr() - sp.eye(4),
        lambda sp, u: sp.diags(u) @ sp.csr_array(DENSE),
    ],
)
def test_an_entry_that_happens_to_be_zero_keeps_its_derivative(build):
    u = numpy.array([0.0, 1, 0, 2])
    check(lambda np, sp, u: build(sp, u) @ U, u)
    with pytest.raises(ValueError, match="would differ from SciPy's"):
        vjp(lambda u: build(sparse, u).data, u)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("format", ["lil", "dok", "csr", "csc"])
def test_assembly_by_assignment(format):
    def f(np, sp, u):
        K = getattr(sp, f"{format}_array")((5, 5))
        for at, k in enumerate(u):
            K[at, at] += k
            dofs = np.ix_([at, at + 1], [at, at + 1])
            K[dofs] += k * k * np.array([[1, -1], [-1, 1]])
        before = K.tocsr(copy=True)
        K[0, :] = 0
        K[:, [-1]] = 0
        K[[0, 4], [0, 4]] = 1
        K[2, 1:3] = u[:2]
        K.setdiag(u[:2], 2)
        return before.toarray(), K.toarray(), sp.linalg.spsolve(K.tocsr(), np.ones(5))

    check(f)


def test_writes_show_through_scipys_aliases():
    def f(np, sp, u):
        data = u * 2
        A = sp.csr_array((data, [2, 0, 1, 0], [0, 2, 3, 4]), shape=(3, 3))
        transposed, copy, product = A.T, A.copy(), A @ u[:3]
        data[0] = u[1] ** 2
        A.data[1:3] *= u[:2]
        coo = A.tocoo()
        A *= u[3]
        A[1, 1] = u[0]
        A[0, 0] = 0
        data[3] += 1
        return [x.toarray() for x in (A, transposed, copy, coo)], product, data

    check(f)


def test_plain_values_give_scipys_own_objects():
    for made in sparse.csr_array(DENSE), sparse.kron(sparse.eye_array(2), DENSE, format="csr"):
        assert type(made) is scipy.sparse.csr_array
        assert isinstance(made, sparse.csr_array)
        assert not isinstance(made, sparse.csc_array)
    assert type(sparse.linalg.splu(sparse.csc_array(DENSE))) is scipy.sparse.linalg.SuperLU


def test_functions_with_no_rule_take_constant_matrices():
    def f(np, sp, u):
        A = sp.csr_array(DENSE)
        return u * sp.linalg.norm(A) * A.max() * sp.csgraph.connected_components(A)[0]

    check(f)


def _scale(matrix, k):
    matrix *= k


L = scipy.sparse.csr_array(DENSE)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda u: L.multiply(u), "chainer_lite.scipy"),
        (lambda u: L.multiply(u[0]), "chainer_lite.scipy"),
        (lambda u: L.multiply(sparse.diags(u)), "chainer_lite.scipy"),
        (lambda u: _scale(L, u[0]), "chainer_lite.scipy"),
        (lambda u: scipy.sparse.diags(u), "chainer_lite.scipy"),
        (lambda u: scipy.sparse.linalg.spsolve(L, u), "chainer_lite.scipy"),
        (lambda u: sparse.linalg.norm(u[0] * L), "scipy.sparse.linalg.norm has no rule"),
        (lambda u: sparse.linalg.cg(L, u), "scipy.sparse.linalg.cg does not support"),
        (lambda u: sparse.diags(u).todense() * u, "np.matrix"),
        (lambda u: sparse.diags(u).data, "tocoo"),
        (lambda u: sparse.triu(sparse.coo_array((u, ([0] * 4, [1] * 4)))).nnz, "duplicates"),
        (lambda u: sparse.coo_array((u, (u, u))), "pattern"),
    ],
)
def test_what_cannot_be_traced_is_refused(f, message):
    with pytest.raises(TypeError, match=message):
        vjp(f, U)
    numpy.testing.assert_array_equal(L.toarray(), DENSE)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda u: L @ u[:3], "dimension mismatch"),
        (lambda u: u[:3] @ sparse.diags(u), "dimension mismatch"),
        (lambda u: sparse.diags(u) + sparse.eye(3), "inconsistent shapes"),
        (lambda u: sparse.coo_array((u, ([0, 1, 2, 9], [0] * 4)), shape=(4, 4)), "exceeds"),
        (lambda u: spsolve(L[:3], u), "square"),
        (lambda u: scipy.sparse.linalg.spsolve(u[0] * L.tocsc(), U), "chainer_lite.scipy"),
        (lambda u: spsolve(L, u[:3]), "dimension mismatch"),
    ],
)
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_bad_operands_are_refused(f, message):
    with pytest.raises(ValueError, match=message):
        vjp(f, U)


def test_a_singular_matrix_spoils_only_its_own_example():
    def f(u):
        return spsolve(sparse.diags(u, format="csc"), numpy.ones(4))

    with pytest.warns(scipy.sparse.linalg.MatrixRankWarning):
        x = vmap(f)(numpy.stack([U * [1, 0, 1, 1], U]))
    numpy.testing.assert_allclose(x, [numpy.full(4, numpy.nan), 1 / U])
    with pytest.raises(RuntimeError, match="singular"):
        vjp(lambda u: sparse.linalg.splu(sparse.diags(u, format="csc")), 0 * U)


def _steps(u, matrix=L):
    x = u
    for _ in range(3):
        x = spsolve(L + sparse.diags_array(u), matrix @ x + u[0] * matrix @ x)
    return x


def _dense_steps(u, matrix=DENSE):
    x = u
    for _ in range(3):
        x = numpy.linalg.solve(DENSE + numpy.diag(u), matrix @ x + u[0] * matrix @ x)
    return x


@pytest.mark.parametrize("transform", [jacobian, hessian])
def test_jacobians_are_those_of_dense_algebra(transform):
    stack = numpy.stack([U, U + 1])
    actual, expected = [vmap(transform(f))(stack) for f in (_steps, _dense_steps)]
    numpy.testing.assert_allclose(actual, expected, 1e-9, 1e-9)


def test_one_factorization_serves_equal_steps_and_their_derivatives(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *a, **k: calls.append(1) or splu(*a, **k)
    )
    hessian(lambda u: _steps(u).sum())(U + 0.123)
    assert len(calls) == 1


def test_a_replay_follows_changes_to_scipys_own_matrix():
    matrix = L.copy()
    compiled = chainer_lite.compile(grad(lambda u: _steps(u, matrix=matrix).sum()), strict=True)
    for at in range(6):
        if at > 3:
            matrix.data *= 1.5
            matrix.indices[1] += 1
        expected = grad(lambda u: _dense_steps(u, matrix.toarray()).sum())(U + at)
        numpy.testing.assert_allclose(compiled(U + at), expected, 1e-10)


def test_a_grid_is_never_made_dense():
    n = 50
    second = scipy.sparse.diags([-1.0, 2, -1], [-1, 0, 1], shape=(n, n))
    laplacian = scipy.sparse.kronsum(second, second, format="csr")

    def total(q):
        return spsolve((laplacian + sparse.diags(q))[1:, 1:], numpy.ones(n * n - 1)).sum()

    q = numpy.full(n * n, 0.1)
    tracemalloc.start()
    try:
        gradient, peak = grad(total)(q), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n**4 / 10
    x = scipy.sparse.linalg.spsolve((laplacian + scipy.sparse.diags(q))[1:, 1:], q[1:] * 10)
    numpy.testing.assert_allclose(gradient, [0, *-(x**2)], 1e-9)


@pytest.mark.parametrize(
    "build",
    [
        lambda sp, data: sp.dia_array((data, [0, 1]), shape=(4, 4)),
        lambda sp, data: sp.dia_array(sp.dia_array((data, [0, 1]), shape=(4, 4))),
        lambda sp, data: sp.dia_array((data, [0, 1]), shape=(4, 4), copy=True),
        lambda sp, data: sp.spdiags(data, [0, -1]),
        lambda sp, data: sp.spdiags(data, [0, -1], 4, 4, format="csr"),
        lambda sp, data: sp.bsr_array((data.reshape(2, 2, 2), [1, 0], [0, 1, 2])),
    ],
)
def test_diagonals_and_blocks_share_their_data_as_in_scipy(build):
    def f(np, sp, u):
        data = np.zeros((2, 4))
        data[1] = 1
        A = build(sp, data)
        before = A @ u
        data[0] = u**2
        after = A @ u
        A *= u[0]
        return before, after, A.toarray(), data

    check(f)


def test_an_infinite_entry_times_a_missing_one_raises():
    def f(u, other):
        return sparse.diags_array(u).tocsr().multiply(scipy.sparse.csr_array(other)).toarray()

    u = numpy.array([numpy.inf, 2])
    values, _ = vjp(lambda u: f(u, numpy.diag([1.0, 0])), u)
    numpy.testing.assert_array_equal(values, [[numpy.inf, 0], [0, 0]])
    with pytest.raises(ValueError, match="meets a missing one"):
        vjp(lambda u: f(u, numpy.diag([0, 1.0])), u)

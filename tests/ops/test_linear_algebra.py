"""What the rows for linear algebra cannot express."""

import itertools

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, gradient_check
from chainer_lite import functions as F
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.functions.linalg.linear_algebra import solve_triangular
from tests.helpers import assert_close, f32, gradient_of, host
from tests.ops.memory import peak_memory

STACKS = [((), ()), ((2,), (2,)), ((), (2, 2)), ((2,), ()), ((2, 1), (4, 1, 3)), ((0,), ())]


def triangular_system(a_stack, b_stack):
    a = np.random.uniform(-1, 1, (*a_stack, 3, 3)) + 3 * np.eye(3)
    return a, np.random.uniform(-1, 1, (*b_stack, 3, 2))


@pytest.mark.parametrize("stacks", STACKS)
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("transposed", [True, False])
class TestSolveTriangular:
    @pytest.mark.parametrize(("dtype", "tolerance"), [("e", 4e-3), ("f", 1e-5), ("d", 1e-11)])
    def test_it_solves(self, stacks, lower, transposed, dtype, tolerance, xp):
        a, b = (array.astype(dtype) for array in triangular_system(*stacks))
        x = solve_triangular(xp.asarray(a), xp.asarray(b), lower, transposed)
        triangle = (np.tril if lower else np.triu)(a).astype("d")
        product = (triangle.swapaxes(-1, -2) if transposed else triangle) @ host(x)
        assert x.dtype == dtype
        assert_close(product, np.broadcast_to(b, product.shape), atol=tolerance, rtol=0)

    def test_derivatives(self, stacks, lower, transposed, xp):
        def solve(a, b):
            return solve_triangular(a, b, lower, transposed)

        arrays = tuple(map(xp.asarray, triangular_system(*stacks)))
        gy = xp.asarray(np.random.uniform(-1, 1, solve(*arrays).shape))
        directions = tuple(map(xp.asarray, triangular_system(*stacks)))
        gradient_check.check_backward(solve, arrays, gy, atol=1e-7, rtol=1e-6)
        gradient_check.check_double_backward(solve, arrays, gy, directions, atol=1e-7, rtol=1e-6)


@pytest.mark.parametrize("stack", [(), (2,)])
def test_triangular_systems_are_checked(stack):
    a, b = triangular_system(stack, ())
    with pytest.raises(InvalidType, match=r"a must be \(..., n, n\) and b"):
        solve_triangular(a, b[:2])
    with pytest.raises(InvalidType, match="do not broadcast"):
        solve_triangular(*triangular_system((2,), (3,)))
    a[..., 1, 1] = 0
    with pytest.raises(ValueError, match="a zero on its diagonal"):
        solve_triangular(a, b)


def test_cholesky_reads_one_triangle_and_has_a_symmetric_gradient(xp):
    a = xp.asarray(f32([4, 99], [2, 10]))
    assert_close(F.cholesky(a), [[2, 0], [1, 3]])
    # The factor's corner is sqrt(a11 - a10 ** 2 / a00).
    expected = [[1 / 24, -1 / 12], [-1 / 12, 1 / 6]]
    assert_close(gradient_of(lambda a: F.cholesky(a)[1, 1], a), expected)


@pytest.mark.gpu
def test_a_failed_cholesky_gives_nan_on_a_gpu():
    assert np.isnan(host(F.cholesky(chainer_lite.cuda.to_gpu(f32([1, 2], [2, 1]))))).all()


@pytest.mark.parametrize("rank", range(5))
def test_derivatives_of_det_up_to_the_fourth(rank, xp):
    a = Variable(xp.asarray(np.random.randn(4, rank) @ np.random.randn(rank, 4)))
    directions = np.random.randn(4, 4, 4)
    y = F.det(a)
    for order, direction in enumerate(directions, 1):
        (gradient,) = chainer_lite.grad([y], [a], enable_double_backprop=True)
        y = F.sum(gradient * xp.asarray(direction))
        expected = 0  # each direction replaces one row, in every possible way
        for rows in itertools.permutations(range(4), order):
            mixed = host(a).copy()
            mixed[list(rows)] = directions[range(order), rows]
            expected += np.linalg.det(mixed)
        assert_close(y, expected, rtol=1e-9, atol=1e-10)


def test_the_gradient_of_det_outlives_its_underflow(xp):
    a = xp.asarray(np.diag([1e-200, 2e-200]))
    assert_close(gradient_of(F.det, a), np.diag([2e-200, 1e-200]))


def test_nan_stays_in_its_own_determinant(xp):
    a = xp.asarray(np.array([[[np.nan, 1], [2, 3]], [[1, 2], [3, 4]]]))
    with np.errstate(invalid="ignore"):
        gradient = host(gradient_of(F.batch_det, a))
    assert np.isnan(gradient[0]).any()
    assert_close(gradient[1], [[4, -3], [-2, 1]])


def test_einsum_agrees_with_numpy_on_random_subscripts():
    lengths = dict(zip("abcde", (1, 2, 3, 2, 4), strict=True))
    for _ in range(300):
        counts = np.random.randint(0, 5, np.random.randint(1, 5))
        terms = ["".join(np.random.choice(list(lengths), count)) for count in counts]
        letters = np.random.permutation(sorted(set("".join(terms))))
        subscripts = ",".join(terms) + "->" + "".join(letters[: np.random.randint(4)])
        xs = [np.asarray(np.random.randn(*map(lengths.get, term))) for term in terms]
        assert_close(F.einsum(subscripts, *xs), np.einsum(subscripts, *xs), atol=1e-12)


def test_einsum_avoids_a_large_intermediate():
    tall, vector = np.ones((1000, 2)), np.ones(1000)
    peak = peak_memory(lambda: F.einsum("ij,kj,k->i", tall, tall, vector))
    assert peak < 1000 * 1000  # an eighth of the product of the first two


def test_einsum_keeps_float32_between_its_steps(xp):
    large, small = xp.full(4, 2**15, "e"), xp.full(4, 2**-12, "e")
    assert_close(F.einsum("i,j->", large, small), 128)
    assert_close(F.einsum("i,i,j,j", large, large, small, small), 1024)


def test_mixed_dtypes_give_the_wider():
    a, b = np.ones(2, "f"), np.ones(2, "d")
    assert F.einsum("i,i", a, b).dtype == F.tensordot(a, b, 1).dtype == np.float64

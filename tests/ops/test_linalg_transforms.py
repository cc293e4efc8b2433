"""Forward mode and vmap of linear algebra, at repeated values and singular matrices.

The references are the same functions written as matrix products, with no decomposition.
"""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import grad, hessian, jacobian, jvp, utils, vmap
from tests.helpers import assert_close, host
from tests.ops.samples.linear_algebra import RANK_ONE, RANK_TWO
from tests.ops.test_decompositions import (
    REFUSED,
    _projection,
    symmetric,
    trace,
    weighed,
    with_values,
)


def direction(a, seed=0):
    return np.random.RandomState(seed).uniform(-1, 1, a.shape)


def along(f, seed=0):
    return lambda a: jvp(f, (a,), (direction(a, seed),))[1]


def summed(f):
    return lambda a: weighed(f(a))


def on_a_batch(f):
    """The second example has the same repeated values in another order."""
    return lambda a: vmap(f)(np.stack([a, a[::-1, ::-1]]))


def outside_vmap(transform):
    def transformed(f):
        return lambda a: transform(vmap(f))(np.stack([a, a[::-1, ::-1]]))

    return transformed


FIRST = {
    "jvp": along,
    "jacobian": jacobian,
    "vmap_of_grad": lambda f: on_a_batch(grad(summed(f))),
    "vmap_of_jvp": lambda f: on_a_batch(along(f)),
    "vmap_of_jacobian": lambda f: on_a_batch(jacobian(f)),
    "grad_of_vmap": outside_vmap(lambda f: grad(summed(f))),
    "jvp_of_vmap": outside_vmap(along),
}
SECOND = {
    "hessian": hessian,
    "jvp_of_grad": lambda f: along(grad(summed(f))),
    "jvp_of_jacobian": lambda f: along(jacobian(f)),
    "vmap_of_hessian": lambda f: on_a_batch(hessian(f)),
    "hessian_of_vmap": outside_vmap(hessian),
    "grad_of_vmap_of_grad": lambda f: outside_vmap(lambda g: grad(summed(g)))(grad(summed(f))),
}
OF_A_TANGENT = {
    "jvp_of_jvp": lambda f: along(along(f), 1),
    "grad_of_jvp": lambda f: grad(summed(along(f))),
}


def each(transforms):
    return pytest.mark.parametrize("transform", transforms.values(), ids=transforms)


def power_sums_by_eigenvalues(a):
    w = F.eigh(symmetric(a)).eigenvalues
    return F.stack([F.sum(w * w), F.sum(w**3) * F.sum(w)])


def power_sums_by_products(a):
    a = symmetric(a)
    return F.stack([trace(a @ a), trace(a @ a @ a) * trace(a)])


def power_sums_by_singular_values(a):
    s = F.svd(a, compute_uv=False)
    return F.stack([F.sum(s * s), F.sum(s**4)])


def power_sums_of_the_gram_matrix(a):
    return F.stack([trace(a.T @ a), trace(a.T @ a @ a.T @ a)])


OF_VALUES = {
    "identity": (power_sums_by_eigenvalues, power_sums_by_products, lambda: np.eye(3)),
    "two_eigenvalues": (
        power_sums_by_eigenvalues,
        power_sums_by_products,
        lambda: with_values((2, -1, 2), symmetric=True),
    ),
    "singular_values": (
        power_sums_by_singular_values,
        power_sums_of_the_gram_matrix,
        lambda: with_values((2, 2, 0), (4, 3)),
    ),
}


def assert_same(transform, function, reference, a):
    assert_close(transform(function)(a), transform(reference)(a), rtol=0, atol=1e-8)


@each(FIRST | SECOND)
@pytest.mark.parametrize("name", OF_VALUES)
def test_a_function_of_repeated_values_has_two_derivatives(name, transform):
    function, reference, make = OF_VALUES[name]
    assert_same(transform, function, reference, make())


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("name", OF_VALUES)
def test_losses_that_differ_between_examples_which_share_the_matrix(name, count):
    weights = np.random.rand(count, 2)

    def losses(transform, f):
        return lambda a: vmap(lambda c: transform(lambda a: F.sum(f(a) * c))(a))(weights)

    function, reference, make = OF_VALUES[name]
    assert_same(lambda f: losses(hessian, f), function, reference, make())
    assert_same(lambda f: grad(summed(losses(grad, f))), function, reference, make())


@each(OF_A_TANGENT)
@pytest.mark.parametrize("name", OF_VALUES)
def test_a_tangent_of_repeated_values_has_a_derivative(name, transform):
    function, reference, make = OF_VALUES[name]
    a = make()
    assert_same(transform, function, reference, a + direction(a))
    assert_same(transform, function, reference, a)


def top_projection(a):
    v = F.eigh(symmetric(a)).eigenvectors[:, 2:]
    return v @ v.T


def polar_factor(a):
    u, _, vh = F.svd(a, full_matrices=False)
    return u @ vh


def polar_factor_by_iteration(a):
    for _ in range(4):
        a = 1.5 * a - 0.5 * a @ a.T @ a
    return a


@each(FIRST)
@pytest.mark.parametrize("turned", [False, True])
def test_vectors_that_are_unique_while_values_repeat(turned, transform):
    a = with_values((0, 0, 1), turned=turned, symmetric=True)
    assert_same(transform, top_projection, _projection, a)
    a = with_values((1, 1, 1), (4, 3), turned)
    assert_same(transform, polar_factor, polar_factor_by_iteration, a)


@each(FIRST)
@pytest.mark.parametrize(("message", "function", "a", "order"), REFUSED)
def test_what_reverse_mode_refuses_is_refused(message, function, a, order, transform):
    for _ in range(order - 1):
        function = grad(summed(function))
    with pytest.raises(np.linalg.LinAlgError, match=message):
        transform(function)(a)


def test_a_singular_matrix_whose_tangent_is_zero(xp):
    a = xp.asarray([[[1.0, 2], [2, 4]], [[0, 2], [4, 0]]])
    t = xp.asarray([[[0.0, 0], [0, 0]], [[0, 1], [1, 0]]])
    assert_close(jvp(lambda a: F.slogdet(a).logabsdet, (a,), (t,))[1], [0, 0.75])


def det_by_rows(a):
    return sum(a[0, i] * (a[1, i - 2] * a[2, i - 1] - a[1, i - 1] * a[2, i - 2]) for i in range(3))


THIRD = {
    "jacobian_of_hessian": lambda f: jacobian(hessian(f)),
    "jvp_of_hessian": lambda f: along(hessian(f)),
    "vmap_of_jvp_of_hessian": lambda f: on_a_batch(along(hessian(f))),
    "jvp_of_jvp_of_jvp": lambda f: along(along(along(f), 1), 2),
}


@each(FIRST | SECOND | OF_A_TANGENT | THIRD)
@pytest.mark.parametrize("a", [RANK_TWO, RANK_ONE])
def test_the_determinant_of_a_singular_matrix(a, transform):
    assert_same(transform, F.det, det_by_rows, np.array(a))


@pytest.mark.parametrize("function", [F.cholesky])
def test_a_tangent_agrees_with_the_symmetric_gradient(function):
    a = with_values((1, 2, 3), symmetric=True)
    t = direction(a)
    step = 1e-6 * (t + t.T) / 2
    expected = (function(a + step).array - function(a - step).array) / 2e-6
    assert_close(along(function)(a), expected, atol=1e-7)
    assert_close((jacobian(function)(a) * t).sum((-2, -1)), expected, atol=1e-7)


def test_cholesky_under_vmap_with_a_matrix_that_has_no_factor(xp):
    a = xp.asarray([[[4.0, 0], [0, 9]], [[1, 2], [2, 1]]])
    with (
        chainer_lite.using_config("debug", xp is not np),
        pytest.raises(np.linalg.LinAlgError, match="not positive definite"),
    ):
        vmap(F.cholesky)(a)
    if xp is not np:
        expected = [[[2, 0], [0, 3]], np.full((2, 2), np.nan)]
        np.testing.assert_array_equal(host(vmap(F.cholesky)(a)), expected)


def test_the_tangent_of_the_norm_of_zeros_is_zero():
    for order in (None, 1, 3):
        assert along(lambda x, order=order: F.norm(x, order))(np.zeros(3)) == 0


def test_a_sparse_matrix_for_each_example(xp):
    dense = np.array([[[0.0, 2], [3, 0]], [[0, 0], [0, 5]]])
    matrices, b = utils.to_coo(xp.asarray(dense)), np.array([[1.0, 2], [4, 8]])

    def example(data, row, col):
        matrix = utils.CooMatrix(data, row, col, (2, 2), requires_grad=True)
        y = F.sparse_matmul(matrix, xp.asarray(b))
        return matrix.to_dense(), y, *chainer_lite.grad([F.sum(y)], [matrix.data])

    whole, y, gradient = vmap(example)(matrices.data.array, matrices.row, matrices.col)
    assert_close([host(whole), host(y), dense], [dense, dense @ b, host(matrices.to_dense())])
    assert_close(gradient, [[12, 3], [12, 0]])
    with pytest.raises(TypeError, match="to_coo: under vmap"):
        vmap(utils.to_coo)(xp.asarray(dense))


def test_a_sparse_entry_out_of_range_does_not_reach_the_next_example(xp):
    def product(col, b):
        return F.sparse_matmul(utils.CooMatrix(xp.ones(1), xp.zeros(1, "i"), col, (1, 2)), b)

    col, b = xp.asarray([[2], [1]]), xp.arange(4.0).reshape(2, 2, 1)
    if xp is np:
        with pytest.raises(ValueError, match=r"the entry at \(0, 2\) is outside"):
            vmap(product)(col, b)
    else:
        np.testing.assert_array_equal(host(vmap(product)(col, b)), [[[np.nan]], [[3]]])

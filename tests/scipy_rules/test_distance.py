"""Distances at coincident points, far from the origin and at scale."""

import tracemalloc

import numpy as np
import pytest
import scipy.spatial.distance

import chainer_lite
from chainer_lite import Variable, grad, hessian, hvp, jvp, vjp, vmap
from chainer_lite.kernels.distances import euclidean
from chainer_lite.scipy.spatial import distance
from chainer_lite.scipy.spatial.distance import cdist, pdist
from tests.scipy_rules.linear_maps import random_array

X = random_array((4, 3))
X[2] = X[0]
W = np.array([0.5, 2.0, 1.5])
VI = np.array([[2, 0.5, 0], [0.1, 1, 0.3], [0, 0.2, 3]])
METRICS = """euclidean sqeuclidean cityblock minkowski chebyshev cosine correlation seuclidean
    mahalanobis"""


def forward_over_reverse(f):
    def matrix(x):
        units = np.eye(x.size).reshape(-1, *x.shape)
        return vmap(lambda t: jvp(grad(f), (x,), (t,))[1])(units).reshape(x.shape * 2)

    return matrix


SECOND_DERIVATIVES = [hessian, forward_over_reverse]


def squares(a, b, metric=np.eye(3)):  # noqa: B008
    differences = a[:, None] - b
    return np.sum(differences @ metric * differences, -1)


@pytest.mark.parametrize("second", SECOND_DERIVATIVES)
@pytest.mark.parametrize(
    ("options", "metric"),
    [({}, np.eye(3)), ({"w": W}, np.diag(W)), ({"metric": "mahalanobis", "VI": VI}, VI)],
)
def test_squared_distances_have_their_hessian_at_coincident_points(second, options, metric):
    def loss(x):
        return np.exp(-(cdist(x, X, **options) ** 2)).sum() + (pdist(x, **options) ** 2).sum()

    def reference(x):
        return np.exp(-squares(x, X, metric)).sum() + squares(x, x, metric).sum() / 2

    np.testing.assert_allclose(second(loss)(X), hessian(reference)(X), 1e-9, 1e-11)


def test_the_hessian_at_coincident_points_under_vmap_and_compile():
    def product(x):
        return hvp(lambda x: (cdist(x, X, w=W) ** 2).sum(), (x,), (X,))

    compiled = chainer_lite.compile(product)
    results = [*vmap(product)(np.stack([X + 1, X])), *[compiled(X + n) for n in (3, 2, 1, 0)]]
    for result in results:
        np.testing.assert_allclose(result, 2 * len(X) * W * X, 1e-9)


@pytest.mark.parametrize("second", SECOND_DERIVATIVES)
def test_a_matern_kernel_by_its_length_scales(second):
    def matern(r):
        return ((1 + r) * np.exp(-r)).sum()

    def reference(scales):
        apart = squares(X, X) > 0
        return matern(np.sqrt(squares(X / scales, X / scales)[apart]))

    for loss in [
        lambda scales: matern(cdist(X / scales, X / scales)),
        lambda scales: matern(distance.squareform(pdist(X, "seuclidean", V=scales**2))),
    ]:
        np.testing.assert_allclose(second(loss)(W), hessian(reference)(W), 1e-9)


@pytest.mark.parametrize("metric", METRICS.split())
def test_coincident_points_give_no_nan(metric):
    options = {"minkowski": {"p": 1.5}}.get(metric, {})
    points = np.concatenate([X, X[:2] ** 2])
    y, _ = vjp(lambda x: cdist(x, x, metric, **options), points)
    expected = scipy.spatial.distance.cdist(points, points, metric, **options)
    np.testing.assert_allclose(y, expected, 1e-12, 1e-15)
    assert np.isfinite(hessian(lambda x: (cdist(x, x, metric, **options) ** 2).sum())(points)).all()


def test_one_feature_has_a_hessian_for_any_power():
    x = np.ones((1, 1))
    assert hessian(lambda a: cdist(a, x, "minkowski", p=3).sum() ** 2)(x).item() == pytest.approx(2)


def test_clusters_far_from_the_origin_lose_no_digits():
    a = np.concatenate([X + 1e12, X - 1e12])
    b = a[::-1] + 0.25
    differences = a[:, None] - b
    directions = differences / np.linalg.norm(differences, axis=-1, keepdims=True)
    gradient = grad(lambda a: cdist(a, b).sum())(a)
    np.testing.assert_allclose(gradient, directions.sum(1), 1e-13, 1e-13)
    tangent = jvp(lambda a: cdist(a, b), (a,), (np.ones_like(a),))[1]
    np.testing.assert_allclose(tangent, directions.sum(-1), 1e-13, 1e-13)


@pytest.mark.parametrize("block", [1, 9, 30])
def test_blocks_cover_every_pair(block, monkeypatch):
    def derivatives(f):
        arguments = {"a": X, "b": random_array((5, 3), seed=1), "m": VI}
        return hvp(lambda x: np.sin(f(**x)).sum(), (arguments,), (arguments,)).values()

    monkeypatch.setattr(euclidean, "_BLOCK_ON_CPU", block)
    actual = derivatives(lambda a, b, m: cdist(a, b, "mahalanobis", VI=m))
    for y, expected in zip(
        actual, derivatives(lambda a, b, m: squares(a, b, m) ** 0.5), strict=True
    ):
        np.testing.assert_allclose(y, expected, 1e-10)


def test_memory_does_not_grow_with_all_the_differences():
    x = random_array((100, 400))
    tracemalloc.start()
    hvp(lambda x: np.exp(-cdist(x, x)).sum(), (x,), (x,))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * x.nbytes / 2


def test_plain_points_keep_their_digits_beside_float32():
    a = X.astype(np.float32)
    np.testing.assert_array_equal(cdist(Variable(a), X).array, scipy.spatial.distance.cdist(a, X))


def test_no_points_and_one_point():
    assert grad(lambda x: cdist(x[:0], x).sum() + pdist(x[:1]).sum())(X).tolist() == [[0] * 3] * 4


def test_weights_that_collapse_points_have_no_derivative():
    with pytest.raises(ValueError, match="Weights of 0"):
        grad(lambda w: (pdist(np.eye(3), w=w) ** 2).sum())(np.array([0.0, 0, 1]))
    with pytest.raises(ValueError, match="above 0"):
        grad(lambda w: pdist(X, "minkowski", p=3, w=w).sum())(np.array([0.0, 1, 1]))


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
def test_a_weight_of_zero_drops_its_coordinate(p):
    options = {"metric": "minkowski", "p": p, "w": [2, 0, 3]}
    y, pull_back = vjp(lambda x: pdist(x, **options), X)
    np.testing.assert_allclose(y, scipy.spatial.distance.pdist(X, **options), 1e-12)
    assert pull_back(y)[0].any(0).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("cdist(x, x, 'canberra')", "'canberra' has no rule"),
        ("cdist(x, x, max)", "'max' has no rule"),
        ("cdist(x, x, p=3)", "takes no argument `p`"),
        ("cdist(x, x, 'minkowski', p=x[0, 0])", "no derivative by p"),
        ("cdist(x, x, 'minkowski', p=0)", "above 0"),
        ("cdist(x, x.T)", "rows of one length"),
        ("pdist(x * 1j)", "complex"),
        ("pdist(x, w=[1, 2])", r"w must have shape \(3,\)"),
        ("pdist(x, 'cityblock', w=[1, -2, 1])", "must not be negative"),
        ("pdist(x[:3], 'mahalanobis')", "singular"),
        ("squareform(x[:, 0])", "4 is not the number of pairs"),
        ("squareform(x)", "a vector or a square matrix"),
        ("squareform(x[:3])", "symmetric"),
        ("squareform(x.T @ x)", "diagonal of 0"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        eval(f"distance.{call}", {"distance": distance, "x": Variable(X)})

"""Rotations and k-d trees, against SciPy and differences of its values."""

import pickle

import numpy as np
import pytest
import scipy.spatial.transform

import chainer_lite
from chainer_lite import grad, hessian, vjp, vmap
from chainer_lite.scipy.spatial import KDTree, cKDTree
from chainer_lite.scipy.spatial.transform import Rotation, Slerp
from tests.scipy_rules.comparing import assert_like_scipy

Original = scipy.spatial.transform.Rotation
V = np.random.default_rng(0).uniform(-3, 3, (6, 3))
POINTS = np.random.default_rng(1).uniform(0.1, 0.9, (8, 2))


@pytest.mark.parametrize(
    "call",
    [
        "R.from_euler('ZXZ', v[0]).as_quat()",
        "R.from_euler('xyz', 30 * v, degrees=True).as_quat(True)",
        "R.from_euler('y', v[0, 0]).apply(v, inverse=True)",
        "R.from_rotvec(v).as_rotvec(degrees=True)",
        "R.from_rotvec(v / 30).as_rotvec()",
        "R.from_rotvec(v)[1:3].apply(v[:2])",
        "R.from_matrix(R.from_rotvec(v).as_matrix()).as_quat()",
        "R.from_matrix(v[:3] @ v[:3].T @ Original.from_rotvec(V).as_matrix()).as_quat()",
        "R.from_rotvec(V).inv()[2].apply(v)",
        "(Original.from_rotvec(V) * R.from_rotvec(v[0]) * R.identity()).as_quat()",
        "np.stack([r.as_matrix() for r in R.from_quat(np.c_[v, -v[:, 0]])])",
    ],
)
def test_rotations(call):
    def f(np, sp, v):
        return eval(call, {**globals(), "np": np, "R": sp.spatial.transform.Rotation, "v": v})

    assert_like_scipy(f, V)


def test_the_zero_rotation_to_second_order():
    a, b = V[:2]
    f, zero = lambda v: a @ Rotation.from_rotvec(v).apply(b), np.zeros(3)
    np.testing.assert_allclose(grad(f)(zero), np.cross(b, a))
    expected = (np.outer(a, b) + np.outer(b, a)) / 2 - a @ b * np.eye(3)
    np.testing.assert_allclose(hessian(f)(zero), expected)

    def round_trip(v):
        return np.sum(
            (Rotation.from_matrix(Rotation.from_rotvec(v).as_matrix()).as_rotvec() - a) ** 2
        )

    np.testing.assert_allclose(hessian(round_trip)(zero), 2 * np.eye(3), atol=1e-12)


def test_a_plain_rotation_is_scipys():
    r = pickle.loads(pickle.dumps(Rotation.from_rotvec(V)))
    assert isinstance(r, Original)
    assert isinstance(Original.identity(), Rotation)
    np.testing.assert_array_equal(r.as_euler("xyz"), Original.from_rotvec(V).as_euler("xyz"))

    def f(s):  # in a transform, SciPy's own code gets our results
        both = Rotation.concatenate([r[0] ** 2, r[:2].mean()])
        return s * Slerp([0, 1], both)(0).magnitude()

    assert grad(f)(1.0) == pytest.approx((Original.from_rotvec(V[0]) ** 2).magnitude())


@pytest.mark.parametrize(
    "options",
    [{}, {"k": 3, "p": 1}, {"k": [2], "p": np.inf}, {"k": 9, "p": 3, "distance_upper_bound": 0.4}],
)
@pytest.mark.parametrize("is_periodic", [False, True])
def test_the_distances_of_a_query(options, is_periodic):
    def f(np, sp, x):
        tree = sp.spatial.cKDTree(x, boxsize=[x[0, 0] / 10 + 0.9, 0] if is_periodic else None)
        plain = sp.spatial.KDTree(POINTS / 2).query(x[0], **options)[0]
        found = [tree.query(y, **options)[0] for y in (x, POINTS[:2] / 3)]
        return np.concatenate([np.ravel(y) for y in (*found, plain, tree.data, tree.maxes)])

    assert_like_scipy(f, POINTS)


def test_searches_use_the_present_numbers():
    def f(x):
        tree, plain = KDTree(x), scipy.spatial.KDTree(x.array)
        assert (tree.n, tree.m) == (8, 2)
        assert tree.query_pairs(x[0, 0]) == plain.query_pairs(x.array[0, 0])
        assert tree.query_ball_point(x[1], 0.3) == plain.query_ball_point(x.array[1], 0.3)
        assert cKDTree(x.array).query_ball_tree(tree, 0.3) == plain.query_ball_tree(plain, 0.3)
        assert tree.count_neighbors(tree, 0.3) == plain.count_neighbors(plain, 0.3)
        return x.sum()

    grad(f)(POINTS)


def test_compile_searches_again_for_new_points():
    f = grad(lambda x: cKDTree(x).query(x, 2)[0].sum())
    compiled = chainer_lite.compile(f)
    with pytest.warns(match="compile"):
        results = [compiled(POINTS**power) for power in range(1, 5)]
    np.testing.assert_allclose(results[-1], f(POINTS**4))
    with pytest.raises(TypeError, match="vmap"):
        vmap(f)(POINTS[None])


def test_a_plain_tree_is_scipys():
    tree = pickle.loads(pickle.dumps(KDTree(POINTS)))
    assert isinstance(tree, scipy.spatial.KDTree)
    assert tree.tree.children == 8
    assert tree.sparse_distance_matrix(tree, 9)[0, 1] == np.linalg.norm(POINTS[0] - POINTS[1])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("Rotation.from_rotvec(v).as_euler('xyz')", TypeError, "Rotation.as_euler"),
        ("Rotation.from_rotvec(v) ** 2", TypeError, "__pow__"),
        ("Rotation.from_mrp(v)", TypeError, "Rotation.from_mrp"),
        ("Rotation.concatenate([Rotation.from_rotvec(v)])", TypeError, "Rotation.concatenate"),
        ("Rotation.identity(6).__setitem__(0, Rotation.from_rotvec(v[0]))", TypeError, "setitem"),
        ("pickle.dumps(Rotation.from_rotvec(v))", TypeError, "Rotation"),
        ("Slerp(range(6), Rotation.from_rotvec(v))", TypeError, "derivative"),
        ("Rotation.from_quat(0 * v.ravel()[:4])", ValueError, "zero norm"),
        ("Rotation.from_euler('xx', v[0, :2])", ValueError, "consecutive"),
        ("KDTree(v).sparse_distance_matrix(KDTree(V), 1)", TypeError, "sparse_distance_matrix"),
        ("KDTree(V).sparse_distance_matrix(KDTree(v), 1)", TypeError, "sparse_distance_matrix"),
        ("scipy.spatial.KDTree(V).sparse_distance_matrix(KDTree(v), 1)", ValueError, "dimension"),
        ("KDTree(V).count_neighbors(KDTree(V), 1, weights=(v[:, 0], None))", TypeError, "weights"),
        ("KDTree(v).tree", TypeError, "KDTree.tree"),
        ("pickle.dumps(cKDTree(v))", TypeError, "cKDTree"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        vjp(lambda v: eval(call, {**globals(), "v": v}), V)

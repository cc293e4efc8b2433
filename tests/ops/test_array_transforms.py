"""What the sample tables do not show of array functions under `jvp` and `vmap`."""

import numpy as np
import pytest

from chainer_lite import Variable, grad, jacobian, jvp, using_config, vmap
from chainer_lite import functions as F
from chainer_lite.autograd.errors import InvalidType
from tests.helpers import assert_close, host


def tangent(f, x, t):
    return jvp(f, [np.array(x, float)], [np.array(t, float)])[1]


@pytest.mark.parametrize(
    ("f", "x", "t", "expected"),
    [
        (F.max, [2, 1, 2], [1, np.inf, 3], 2),
        (F.min, [2, 1, 1], [np.nan, 4, 2], 3),
        (F.sort, [1, 0, 1, 0], [1, 2, 3, 4], [2, 4, 1, 3]),
        (F.prod, [2, 0, 5], [7, 3, 7], 30),
        (F.prod, [0, 0, 5], [1, 1, 1], 0),
        (F.cumprod, [2, 0, 5, 0], [1, 3, 1, 1], [1, 6, 30, 0]),
        (F.logsumexp, [-np.inf, 0, 0], [5, 1, 3], 2),
        (lambda x: F.softmax(x, 0), [-np.inf, 0, 0], [5, 1, 3], [0, -0.5, 0.5]),
        (lambda x: F.where(np.array([True, False]), x, np.ones(2)), [1, 2], [3, np.nan], [3, 0]),
        (lambda x: F.pad(x, 1, "constant", constant_values=7), [1], [2], [0, 2, 0]),
        (F.floor, [1.5], [1], [0]),
    ],
)
def test_tangents_at_ties_zeros_and_infinities(f, x, t, expected):
    assert_close(tangent(f, x, t), expected)


def test_ties_are_counted_within_each_example(xp):
    x = xp.asarray([[3, 3, 3], [3, 1, 3], [0, 3, 1]], "f")
    assert_close(vmap(grad(F.max))(x), [[1 / 3] * 3, [0.5, 0, 0.5], [0, 1, 0]])


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0)])
def test_rrelu_draws_for_each_example(in_axes, xp):
    def example(x, _):
        y, slopes = F.rrelu(x, return_r=True)
        return y, slopes, F.rrelu(x, r=slopes), grad([F.sum(y)], [x])[0]

    inputs = [Variable(xp.full((3, 20) if axis == 0 else 20, -1, "f")) for axis in in_axes]
    y, slopes, again, gx = map(host, vmap(example, in_axes)(*inputs))
    assert (slopes[0] != slopes[1]).all()
    assert ((slopes >= 1 / 8) & (slopes < 1 / 3)).all()
    for each in (-y, -again, gx):
        assert_close(each, slopes)


@pytest.mark.parametrize(
    ("f", "indexes", "message"),
    [
        (lambda x, t: F.permutate(x, t), [[1, 0], [0, 0]], "no permutation, since it lacks 1"),
        (F.select_item, [[1, 0], [0, -1]], "select_item"),
        (lambda x, t: F.take_along_axis(x[0], t), [[1, 0], [0, 2]], "index 2 is out of range"),
    ],
)
def test_the_indexes_of_each_example_are_checked(f, indexes, message, xp):
    with using_config("debug", True), pytest.raises((ValueError, IndexError), match=message):
        vmap(f, (None, 0))(xp.ones((2, 2), "f"), xp.asarray(indexes))


@pytest.mark.parametrize("inverse", [False, True])
def test_each_example_has_its_own_permutation(inverse, xp):
    x, orders = np.arange(24, dtype="f").reshape(2, 2, 3, 2), np.array([[1, 2, 0], [0, 2, 1]])
    y = vmap(lambda x, order: F.permutate(x, order, 1, inverse))(xp.asarray(x), xp.asarray(orders))
    taken = orders.argsort() if inverse else orders
    assert_close(y, np.stack([x[i][:, taken[i]] for i in range(2)]))


@pytest.mark.parametrize("index", [lambda i: i, lambda i: (slice(None), i), lambda i: (i, ..., 1)])
def test_each_example_adds_at_its_own_index(index):
    rng = np.random.RandomState(0)
    a, places = rng.rand(3, 4, 2), np.array([[0, 0], [2, 1], [1, 1], [0, 2], [2, 2]])
    bs = rng.rand(5, *a[index(places[0])].shape)
    expected = np.stack([a] * 5)
    for total, i, b in zip(expected, places, bs, strict=True):
        np.add.at(total, index(i), b)
    assert_close(vmap(lambda i, b: F.scatter_add(a, index(i), b))(places, bs), expected)


def test_positions_and_roundings_are_ordinary_variables():
    def example(x):
        for y in (F.argmax(x), F.topk(x, 1).indices, F.floor(x), F.sign(x)):
            assert type(y) is Variable
            assert not y.requires_grad
        return F.argmin(x)

    assert vmap(example)(np.array([[[1.0, 0], [2, 3]], [[4, 5], [1, 6]]])).tolist() == [1, 2]


def test_as_strided_refuses_a_batch_but_has_a_jacobian():
    def windows(x):
        return F.as_strided(x, (2, 2), (1, 1))

    with pytest.raises(InvalidType, match="as_strided: a value that vmap has batched"):
        vmap(windows)(np.ones((2, 3)))
    assert_close(jacobian(windows)(np.ones(3)), np.eye(3)[[[0, 1], [1, 2]]])


@pytest.mark.parametrize("f", [lambda x, b: F.bias(x, b, 0), lambda x, b: F.add(b, x)])
def test_a_batch_of_plain_arrays_takes_the_variables_dtype(f):
    xs, b = np.arange(6.0).reshape(3, 2), Variable(np.ones(2, "f"))
    y = vmap(f, (0, None))(xs, b)
    assert y.dtype == f(xs[0], b).dtype == np.float32
    assert_close(y, xs + 1)

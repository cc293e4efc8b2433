"""Convolution, pooling, embeddings and their links and hooks, inside vmap and jvp."""

import copy

import numpy as np
import pytest

import chainer_lite
from chainer_lite import Variable, grad, jvp, vmap
from chainer_lite import functions as F
from chainer_lite import links as L
from chainer_lite.link_hooks import SpectralNormalization, TimerHook, WeightStandardization
from tests.helpers import assert_close, host


def normal(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype("f")


class Applications(chainer_lite.FunctionHook):
    count = 0

    def forward_preprocess(self, function, in_data):
        self.count += 1


def test_per_example_gradients_of_a_network_need_no_loop():
    net = chainer_lite.Sequential(
        L.EmbedID(7, 5, ignore_label=0),
        L.Convolution2D(2, 4, 3, pad=1, groups=2),
        lambda h: F.max_pooling_2d(h, 2),
        L.Deconvolution2D(4, 6, 2, stride=2, groups=2),
        lambda h: F.average_pooling_2d(F.resize_images(h, (4, 4)), 2),
    )

    def gradients(ids):
        return grad([F.sum(net(ids[None]) ** 2)], list(net.params()))

    counts = []
    for size in (2, 5):
        ids = np.random.RandomState(size).randint(7, size=(size, 2, 6))
        with Applications() as hook:
            actual = vmap(gradients)(ids)
        counts.append(hook.count)
        for got, column in zip(actual, zip(*map(gradients, ids), strict=True), strict=True):
            assert_close(got, np.stack(list(map(host, column))), 1e-4, 1e-4)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
def test_a_convolution_of_no_examples(in_axes):
    shapes = (2, 4, 5, 5), (4, 2, 3, 3)
    inputs = [normal(*[0] * (at == 0), *shape) for at, shape in zip(in_axes, shapes, strict=True)]
    gradients = grad(lambda x, W: F.sum(F.convolution_2d(x, W, groups=2) ** 2), (0, 1))
    assert [g.shape for g in vmap(gradients, in_axes)(*inputs)] == [(0, *s) for s in shapes]


@pytest.mark.parametrize("wrong", [3, -1])
def test_an_id_cannot_reach_the_table_of_another_example(wrong, xp):
    ids, tables = xp.array([[0], [wrong], [0]]), xp.ones((3, 3, 2), "f")
    if xp is np:
        with pytest.raises(ValueError, match=f"id {wrong} is out of range. It must be from 0 to 2"):
            vmap(F.embed_id)(ids, tables)
    else:
        assert np.isnan(host(vmap(F.embed_id)(ids, tables))).any((1, 2)).tolist() == [0, 1, 0]


def test_narrow_ids_do_not_overflow_across_examples():
    tables = normal(3, 200, 2)
    y = vmap(F.embed_id)(np.full((3, 1), 199, np.uint8), tables)
    assert_close(y, tables[:, 199:], rtol=0)


@pytest.mark.parametrize("return_indices", [False, True])
def test_the_first_of_equal_maxima_gives_the_tangent(return_indices):
    def pooled(x):
        y = F.max_pooling_1d(x, 2, return_indices=return_indices)
        return y[0] if return_indices else y

    x, t = np.ones((3, 1, 1, 4), "f"), normal(3, 1, 1, 4)
    assert_close(jvp(pooled, (x[0],), (t[0],))[1], t[0, ..., ::2], rtol=0)
    assert_close(jvp(vmap(pooled), (x,), (t,))[1], t[..., ::2], rtol=0)
    assert_close(vmap(lambda x, t: jvp(pooled, (x,), (t,))[1])(x, t), t[..., ::2], rtol=0)


@pytest.mark.parametrize("by_row", [True, False])
def test_each_example_drops_its_own_weights_in_both_passes(by_row, xp):
    x, W = xp.eye(20, dtype="f"), Variable(xp.ones((30, 20), "f"))

    def step(_):
        y = F.simplified_dropconnect(x, W, use_batchwise_mask=by_row)
        return y.T, grad([F.sum(y)], [W])[0]

    y, gW = map(host, vmap(vmap(step))(xp.zeros((2, 2), "f")))
    assert_close(gW, y, rtol=0)
    assert set(y.ravel()) == {0, 2}
    assert len(np.unique(y.reshape(4, -1), axis=0)) == 4


LAZY = {
    "linear": lambda: L.Linear(3),
    "convolution": lambda: L.Convolution2D(3, 2),
    "deconvolution": lambda: L.Deconvolution2D(3, 2),
    "depthwise": lambda: L.DepthwiseConvolution2D(None, 2, 2),
    "local": lambda: L.LocalConvolution2D(None, 2, ksize=2),
    "deformable": lambda: L.DeformableConvolution2D(None, 2, 2, deform_initialW=1),
    "swish": lambda: L.Swish(None),
    "maxout": lambda: L.Maxout(None, 2, 2),
    "standardized": lambda: L.Convolution2D(3, 2).add_hook(WeightStandardization()),
    "spectral": lambda: L.Linear(3).add_hook(SpectralNormalization(use_gamma=True)),
    "timed": lambda: L.Linear(3).add_hook(TimerHook()),
}


@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_a_link_initializes_inside_a_transform(make):
    x, t = normal(3, 2, 2, 4, 4), normal(2, 2, 4, 4, seed=1)

    def new():
        np.random.seed(0)
        return make()

    with chainer_lite.using_config("train", False):
        expected = np.stack(list(map(host, map(new(), x))))
        assert_close(vmap(new())(x), expected, 1e-5, 1e-5)
        y, change = jvp(new(), (x[0],), (t,))
        (gx,) = chainer_lite.vjp(new(), x[0])[1](np.ones(y.shape, "f"))
    assert_close(y, expected[0], 1e-5, 1e-5)
    assert_close(host(change).sum(), (host(gx) * t).sum(), 1e-4, 1e-4)


def with_weight(link, W, x):
    twin = link.copy()
    twin.W = W
    return twin(x)


def test_each_example_may_have_its_own_weight():
    link, Ws, x = L.Linear(4, 3), normal(5, 3, 4), normal(2, 4)
    assert_close(vmap(lambda W: with_weight(link, W, x))(Ws), x @ Ws.swapaxes(1, 2), 1e-5, 1e-5)


@pytest.mark.parametrize("transform", [vmap, lambda f: lambda x: jvp(f, (x,), (x,))[0]])
def test_spectral_normalization_takes_one_step_in_a_transform(transform):
    link, x = L.Linear(4, 3).add_hook(SpectralNormalization()), normal(5, 1, 4)
    twin, W = copy.deepcopy(link), link.W.array
    stepped = W @ W.T @ link.W_u
    assert_close(host(transform(link)(x)).reshape(5, 3), twin(x), 1e-5, 1e-5)
    assert_close(link.W_u, stepped / np.linalg.norm(stepped), 1e-4, 1e-5)


def test_spectral_normalization_of_a_weight_that_is_an_argument():
    link = L.Linear(4, 3, nobias=True).add_hook(SpectralNormalization(100, eps=0))
    Ws, x = normal(2, 3, 4), np.eye(4, dtype="f")

    def effective(W):
        return with_weight(link, chainer_lite.as_variable(W), x).T

    with pytest.raises(chainer_lite.utils.type_check.InvalidType, match="vmap gives each example"):
        vmap(effective)(Ws)
    with chainer_lite.using_config("train", False):
        actual, (_, change) = vmap(effective)(Ws), jvp(effective, (Ws[0],), (Ws[1],))
    assert_close(actual, Ws / np.linalg.norm(Ws, 2, (1, 2), keepdims=True), 1e-4, 1e-5)
    u, (sigma, *_), v = np.linalg.svd(Ws[0])
    assert_close(change, Ws[1] / sigma - Ws[0] * (u[:, 0] @ Ws[1] @ v[0]) / sigma**2, 1e-4, 1e-5)


def test_grad_by_a_grid_that_does_not_require_one():
    ramp = np.arange(9, dtype="f").reshape(1, 1, 3, 3)  # it rises by 1 across and by 3 down
    grid = Variable(np.full((1, 2, 1, 1), 0.25, "f"), requires_grad=False)
    (slopes,) = grad([F.sum(F.spatial_transformer_sampler(ramp, grid))], [grid])
    assert_close(slopes.array.ravel(), [1, 3])

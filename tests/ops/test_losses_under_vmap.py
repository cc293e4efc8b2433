"""What the sweeps cannot see of mapped losses: loops, bad labels, infinities and random draws."""

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import grad, vmap
from chainer_lite import links as L
from chainer_lite.autograd.batching.mode import Batching
from chainer_lite.utils import WalkerAlias
from tests.helpers import host
from tests.ops.test_rules import check_vmap, mappable
from tests.ops.test_samples import SAMPLES, for_each

# These decode, count classes, or call the tables' own sampler, for each example in turn.
LOOPING = {"argmax_crf1d", "negative_sampling"}
LOOPING |= {"classification_summary", "precision", "recall", "f1_score"}
FOLDERS = ("chainer_lite.functions.loss.", "chainer_lite.functions.evaluation.")


@pytest.fixture
def no_loops(monkeypatch):
    def refuse(self, label, values):
        raise AssertionError(f"{label} loops over the examples")

    monkeypatch.setattr(Batching, "examples", refuse)


def is_vectorized_loss(sample):
    module = getattr(getattr(F, sample.name, None), "__module__", "")
    return module.startswith(FOLDERS) and sample.name not in LOOPING


@for_each([sample for sample in SAMPLES if is_vectorized_loss(sample)])
def test_losses_need_no_loop(sample, no_loops):
    check_vmap(sample, chainer_lite.get_device(-1), "float64", mappable(sample))


def test_each_example_counts_its_own_labels(device, no_loops):
    x = np.random.RandomState(0).normal(size=(3, 4, 5)).astype("f")
    t = np.array([[0, 4, 2, 1], [-1, 3, -1, -1], [-1, -1, -1, -1]], "i")
    counts = np.array([4, 1, 1])
    is_counted, one_hot = (t != -1)[..., None], np.eye(5)[t]
    losses = -(special.log_softmax(x, 2) * one_hot * is_counted).sum((1, 2)) / counts
    gx = (special.softmax(x, 2) - one_hot) * is_counted / counts[:, None, None]
    accuracies = (x.argmax(2) == t).sum(1) / counts
    x[t == -1] = [np.nan, np.inf, 0, -np.inf, 1]

    def results(x, t):
        loss = F.softmax_cross_entropy
        return loss(x, t), grad(loss)(x, t), F.accuracy(x, t, -1)

    actual = vmap(results)(*device.send([x, t]))
    for got, want in zip(actual, (losses, gx, accuracies), strict=True):
        np.testing.assert_allclose(host(got), want, atol=1e-6)


BAD_LABELS = {
    "softmax_cross_entropy": F.softmax_cross_entropy,
    "sigmoid_cross_entropy": lambda x, t: F.sigmoid_cross_entropy(x[:, 0], t),
    "hinge": F.hinge,
    "contrastive": lambda x, t: F.contrastive(x, 2 * x, t),
    "crf1d": lambda x, t: F.crf1d(F.matmul(x, x, transa=True), [x], [t]),
    "connectionist_temporal_classification": lambda x, t: F.connectionist_temporal_classification(
        [x, x], t[:, None], 2
    ),
    "black_out": lambda x, t: F.black_out(x, t, x, t[:, None] * 0),
}


@pytest.mark.parametrize("name", BAD_LABELS)
def test_a_bad_label_raises_or_spoils_only_its_example(name, xp):
    x, t = xp.ones((2, 2, 3), "f"), xp.array([[0, 1], [1, 7]], "i")
    if xp is np:
        with pytest.raises(ValueError, match=f"{name}: label 7 is out of range"):
            vmap(BAD_LABELS[name])(x, t)
    else:
        assert np.isnan(host(vmap(BAD_LABELS[name])(x, t))).tolist() == [False, True]


def crf_with_forbidden_steps(x):
    cost = np.array([[0, -np.inf, -np.inf], [1, 0, -np.inf], [0, 2, -np.inf]])
    return F.crf1d(cost, x, np.array([[2, 1], [1, 0], [0, 0]]))


def ctc_with_an_impossible_example(x):
    t, durations = np.array([[1, 1], [1, 2]]), np.array([2, 3])
    return F.connectionist_temporal_classification(x, t, 0, durations)


def cross_entropy_with_masked_classes(x):
    mask = np.array([0, -np.inf, 0])
    return F.softmax_cross_entropy(
        x[0] + mask, np.array([0, 2]), class_weight=np.array([2, 1, 0.0])
    )


@pytest.mark.parametrize(
    "loss",
    [crf_with_forbidden_steps, ctc_with_an_impossible_example, cross_entropy_with_masked_classes],
)
def test_infinities_give_the_gradients_of_the_fused_kernels(loss):
    xs = np.random.RandomState(0).normal(size=(2, 3, 2, 3))
    expected = []
    for x in map(chainer_lite.Variable, xs):
        loss(x).backward()
        expected.append(x.grad)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(vmap(grad(loss))(xs), expected, atol=1e-12)


@pytest.mark.parametrize("is_ours", [True, False])
def test_negative_sampling_draws_for_each_example(is_ours, request):
    if is_ours:
        request.getfixturevalue("no_loops")
    rng, alias = np.random.RandomState(0), WalkerAlias(np.ones(50))
    x, t, W = rng.normal(size=(1, 3)), np.array([4]), rng.normal(size=(50, 3))
    sampler = alias.sample if is_ours else lambda shape: rng.randint(50, size=shape)

    def example(_):
        v = chainer_lite.Variable(x)
        loss, samples = F.negative_sampling(v, t, W, sampler, 8, return_samples=True)
        return loss, grad([loss], [v])[0], samples

    np.random.seed(0)
    losses, gx, samples = map(host, vmap(example)(np.zeros(4)))
    assert len(np.unique(samples, axis=0)) == 4
    assert (samples[:, :, 0] == 4).all()
    rows = W[samples[:, 0]] * np.array([1, *[-1] * 8])[:, None]
    np.testing.assert_allclose(losses, -special.log_expit(rows @ x[0]).sum(1))
    np.testing.assert_allclose(gx[:, 0], -(special.expit(-rows @ x[0])[..., None] * rows).sum(1))


@pytest.mark.parametrize("kind", [L.NegativeSampling, L.BlackOut])
def test_sampled_links_draw_for_each_example(kind, no_loops):
    np.random.seed(0)
    link = kind(3, np.ones(50), 8)
    link.W.array[...] = np.random.normal(size=(50, 3))
    x, t = np.ones((2, 3), "f"), np.array([1, 2])
    assert len(set(host(vmap(lambda _: link(x, t))(np.zeros(4))))) == 4


def black_out_with_given_samples():
    link = L.BlackOut(4, np.ones(6), 2)
    link.sample_data = np.array([[1, 2], [0, 5], [3, 3]])
    return link


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
@pytest.mark.parametrize(
    "make",
    [
        lambda: L.AdaptiveSoftmax(4, [2, 4, 6], shrink=1.5),
        lambda: L.BinaryHierarchicalSoftmax(4, ((0, (1, 2)), ((3, 4), 5))),
        black_out_with_given_samples,
    ],
)
def test_gradients_of_links_for_each_example(make, in_axes, no_loops):
    rng, link = np.random.RandomState(0), make()
    for param in link.params():
        param.array[...] = rng.normal(size=param.shape)
    xs, ts = rng.normal(size=(3, 3, 4)).astype("f"), np.array([[0, 3, 5], [-1, 1, 1], [4, -1, -1]])

    def example(x, t):
        loss, params = link(x, t), list(link.params())
        pairs = zip(grad([loss], params), params, strict=True)
        return [loss, *[0 * param if gx is None else gx for gx, param in pairs]]

    batch = [
        values if axis == 0 else values[0] for values, axis in zip((xs, ts), in_axes, strict=True)
    ]
    actual = vmap(example, in_axes)(*batch)
    for at in range(3):
        own = [
            values[at] if axis == 0 else values for values, axis in zip(batch, in_axes, strict=True)
        ]
        for got, want in zip(actual, example(*own), strict=True):
            np.testing.assert_allclose(host(got)[at], want.array, rtol=1e-5, atol=1e-5)


def test_the_best_paths_of_sequences_in_any_order():
    rng = np.random.RandomState(0)
    link = L.CRF1d(3, rng.normal(size=(3, 3)).astype("f"))
    xs = [rng.normal(size=(4, length, 3)).astype("f") for length in (2, 3)]
    scores, paths = vmap(lambda xs: link.argmax(xs, transpose=True))(xs)
    for at in range(4):
        score, path = link.argmax([x[at] for x in xs], transpose=True)
        np.testing.assert_allclose(host(scores)[at], score.array, rtol=1e-6)
        assert [host(labels)[at].tolist() for labels in paths] == [p.tolist() for p in path]

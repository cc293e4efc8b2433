import pickle

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import gradient_check, optimizers
from chainer_lite import links as L
from tests.helpers import assert_close, f32, host, i32
from tests.tape import recording

CUTOFFS = [3, 5, 9]
LABELS = i32(0, 8, 2, 3, 5, 4, 8)


def make(dtype="f", cutoffs=CUTOFFS):
    with chainer_lite.using_config("dtype", dtype):
        return L.AdaptiveSoftmax(8, cutoffs, shrink=2), np.random.randn(7, 8).astype(dtype)


def log_probabilities(link, x):
    weights = {path: host(param).astype(float) for path, param in link.namedparams()}
    head = special.softmax(x @ weights["/head/W"].T, 1)
    parts = [head[:, : link.cutoffs[0]]]
    for index in range(len(link.cutoffs) - 1):
        W = weights[f"/tails/{index}/output/W"] @ weights[f"/tails/{index}/projection/W"]
        parts.append(head[:, [link.cutoffs[0] + index]] * special.softmax(x @ W.T, 1))
    return np.log(np.hstack(parts))


def test_parameter_paths_and_shapes():
    assert {path: p.shape for path, p in L.AdaptiveSoftmax(12, CUTOFFS).namedparams()} == {
        "/head/W": (5, 12),
        "/tails/0/projection/W": (3, 12),
        "/tails/0/output/W": (2, 3),
        "/tails/1/projection/W": (1, 12),
        "/tails/1/output/W": (4, 1),
    }


@pytest.mark.parametrize("cutoffs", [CUTOFFS, [9], [2, 3, 9]])
@pytest.mark.parametrize(("dtype", "tolerance"), [("e", 1e-2), ("f", 1e-5), ("d", 1e-12)])
def test_values_and_gradients(cutoffs, dtype, tolerance, device):
    link, array = make(dtype, cutoffs)
    expected, at = log_probabilities(link, array), (np.arange(7), LABELS)
    x = chainer_lite.Variable(device.send(array))
    loss, log_prob = link.to_device(device)(x, device.send(LABELS)), link.log_prob(x)
    assert_close(log_prob, expected, atol=tolerance)
    assert_close(loss, -expected[at].mean(), atol=tolerance)
    assert loss.dtype == log_prob.dtype == dtype

    inputs = [x, *link.params()]
    by_log_prob = chainer_lite.grad([-F.mean(log_prob[at])], inputs)
    for actual, wanted in zip(chainer_lite.grad([loss], inputs), by_log_prob, strict=True):
        assert_close(actual, wanted, atol=tolerance)


def test_derivatives_by_finite_differences():
    link, x = make("d")
    params, options = list(link.params()), {"atol": 1e-6, "rtol": 1e-5}
    gy, ggx, *ggs = (np.random.randn(*a.shape) for a in (LABELS, x, *params))

    def losses(x):
        return link(x, LABELS, ignore_label=5, reduce="no")

    gradient_check.check_backward(losses, x, gy, params, **options)
    gradient_check.check_double_backward(losses, x, gy, ggx, params, ggs, **options)


@pytest.mark.parametrize("ignored", [-1, 2, 8, 100])
def test_ignore_label_normalize_and_reduce(ignored, xp):
    link, x = make()
    t = np.where(np.arange(7) == 0, ignored, LABELS)
    expected = np.where(t == ignored, 0, -log_probabilities(link, x)[np.arange(7), LABELS])
    link.to_device(-1 if xp is np else 0)

    def loss(rows=slice(None), **options):
        return link(xp.asarray(x[rows]), xp.asarray(t[rows]), ignore_label=ignored, **options)

    assert_close(loss(reduce="no"), expected)
    assert_close(loss(), expected.sum() / (t != ignored).sum())
    assert_close(loss(normalize=False), expected.mean())
    assert host(loss(slice(1))) == host(loss(slice(0))) == 0


def test_only_the_labels_clusters_are_computed_and_only_for_their_examples():
    link, x = make()
    batches = []

    class Sizes(chainer_lite.LinkHook):
        def forward_preprocess(self, call):
            batches.append((call.link.name, len(call.args[0])))

    for tail in link.tails:
        tail.add_hook(Sizes())
    unused = link.tails[0].output.W.array.copy()
    optimizers.SGD().setup(link).update(link, x, i32(0, 1, 8, -1, 2, 5, 0))
    assert batches == [("1", 2)]
    assert_close(link.tails[0].output.W, unused, rtol=0)


def test_a_replay_with_labels_in_other_clusters():
    link, x = make()

    def step(x, t):
        loss = link(x, t)
        return [y.array for y in (loss, *chainer_lite.grad([loss], list(link.params())))]

    first = [np.zeros_like(x), np.zeros_like(LABELS)]
    with recording(first) as tape:
        recorded = step(*first)
    others = [x, np.where(LABELS == 2, -1, LABELS)]
    for actual, expected in zip(tape.replay(others, recorded), step(*others), strict=True):
        assert_close(actual, expected, rtol=0)


def test_a_float16_sum_of_losses_does_not_overflow():
    link, _ = make("e")
    x, t = np.zeros((70_000, 8), "e"), np.full(70_000, 8)
    assert_close(link(x, t), np.log(5 * 4), rtol=1e-3)


def test_copies_and_pickles_give_the_same_loss():
    link, x = make()
    for twin in (link.copy(), link.copy("copy"), pickle.loads(pickle.dumps(link))):
        assert_close(twin(x, LABELS), link(x, LABELS), rtol=0)


@pytest.mark.parametrize("label", [-1, 9])
@pytest.mark.parametrize("cutoffs", [CUTOFFS, [9]])
def test_a_label_out_of_range(label, cutoffs, xp):
    link = make(cutoffs=cutoffs)[0].to_device(-1 if xp is np else 0)
    x, t = xp.ones((2, 8), "f"), xp.asarray(i32(4, label))
    if xp is not np:
        assert np.isnan(host(link(x, t, ignore_label=None, reduce="no"))).tolist() == [False, True]
    with (
        chainer_lite.using_config("debug", xp is not np),
        pytest.raises(ValueError, match=f"AdaptiveSoftmax: label {label} is out of range"),
    ):
        link(x, t, ignore_label=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: L.AdaptiveSoftmax(2, []), "cutoffs must be positive and rise"),
        (lambda: L.AdaptiveSoftmax(2, [0, 4]), "cutoffs must be positive and rise"),
        (lambda: L.AdaptiveSoftmax(2, [4, 4]), "cutoffs must be positive and rise"),
        (lambda: L.AdaptiveSoftmax(2, [4], shrink=0), "shrink must be at least 1"),
        (lambda: L.AdaptiveSoftmax(2, [4]).log_prob(f32([1])), r"x must have shape \(batch, 2\)"),
        (lambda: L.AdaptiveSoftmax(1, [4])(f32([1]), i32(0, 1)), "t must have one label"),
        (lambda: L.AdaptiveSoftmax(1, [4])(f32([1]), i32(0), reduce="sum"), "reduce must be"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=f"AdaptiveSoftmax: {message}"):
        call()

"""NegativeSampling, BlackOut and BinaryHierarchicalSoftmax."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import special

import chainer_lite
from chainer_lite import functions as F
from chainer_lite import gradient_check, optimizers
from chainer_lite import links as L
from tests.helpers import assert_close, copy_state, f32, gradient_of, host, i32
from tests.tape import recording

COUNTS = [5, 3, 4, 1, 2, 6]
TREE = ((0, (5, 1)), ((2, 3), 4))
# For each word, its turn at each row of W in Chainer 7.8.1: 1 is left.
TURNS = np.array(
    [
        [1, 1, 0, 0, 0],
        [1, -1, -1, 0, 0],
        [-1, 0, 0, 1, 1],
        [-1, 0, 0, 1, -1],
        [-1, 0, 0, -1, 0],
        [1, -1, 1, 0, 0],
    ]
)
huffman_tree = L.BinaryHierarchicalSoftmax.create_huffman_tree

LINKS = {
    "negative_sampling": lambda size, counts: L.NegativeSampling(size, counts, 2),
    "black_out": lambda size, counts: L.BlackOut(size, counts, 2),
    "hierarchical": lambda size, counts: L.BinaryHierarchicalSoftmax(
        size, huffman_tree(dict(enumerate(counts)))
    ),
}


@pytest.fixture(params=LINKS)
def make(request):
    def make(size=3, counts=COUNTS):
        link = LINKS[request.param](size, counts)
        link.W.array[...] = np.random.uniform(-1, 1, link.W.shape)
        return link

    return make


def batch(size=4):
    return [np.random.randn(size, 3).astype("f"), np.random.randint(6, size=size, dtype="i")]


def seeded(link, x, t):
    link.xp.random.seed(3)
    return host(link(*link.device.send([x, t])))


def test_copies_pickles_and_saved_files_give_the_same_loss(make, device):
    link, loaded, inputs = make().to_device(device), make().to_device(device), batch()
    assert copy_state(link, loaded) == ["W"]
    twins = [link.copy(), link.copy("copy"), copy.deepcopy(link), pickle.loads(pickle.dumps(link))]
    for twin in (loaded, *twins):
        assert seeded(twin, *inputs) == seeded(link, *inputs)


@pytest.mark.gpu
def test_moving_a_copy_leaves_the_original(make, host_gpu):
    model, inputs = chainer_lite.Sequential(make()), batch()
    expected, twin = seeded(model, *inputs), model.copy().to_gpu()
    assert seeded(model, *inputs) == expected

    waits = host_gpu and (host_gpu.copies_to_host, host_gpu.synchronizations)
    twin(*twin.device.send(inputs)).backward()
    assert twin[0].W.grad.device == twin.device.device
    assert waits == (host_gpu and (host_gpu.copies_to_host, host_gpu.synchronizations))
    assert seeded(twin.to_cpu(), *inputs) == expected


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_step_of_sgd_needs_no_array_as_large_as_the_weights(make, dtype):
    with chainer_lite.using_config("dtype", dtype):
        link = make(size=128, counts=np.arange(1, 5000))
    x, t = chainer_lite.Variable(np.random.randn(3, 128).astype(dtype)), i32(7, 4000, 7)
    optimizer, before = optimizers.SGD(0).setup(link), link.W.array.copy()
    optimizer.update(link, x, t)  # this makes the float32 copy
    optimizer.lr = 1
    tracemalloc.start()
    try:
        optimizer.update(link, x, t)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < before.nbytes / 4
    assert link.W.grad.any()
    np.testing.assert_array_equal(link.W.array, before - link.W.grad)


def test_refilling_the_batch_after_backward_changes_no_gradient(make):
    link, (x, t) = make(), batch()
    twin = link.copy("copy")
    for each in (link, twin):
        np.random.seed(3)
        each(x, t).backward()
    expected = twin.W.grad
    x[...] = t[...] = 0
    assert_close(link.W.grad, expected, rtol=0)


def test_a_replay_draws_anew(make):
    link, inputs, others = make(), batch(), batch()
    with recording(inputs) as tape:
        loss = link(*inputs)
        loss.backward()
        recorded = [loss.array, link.W.grad]
    link.cleargrads()
    np.random.seed(3)
    replayed = tape.replay(others, recorded)
    np.random.seed(3)
    loss = link(*others)
    loss.backward()
    assert_close(replayed[0], loss, rtol=0)
    assert_close(replayed[1], link.W.grad, rtol=0)


def test_an_ignored_example_may_hold_anything(make, device):
    link = make().to_device(device)
    x = chainer_lite.Variable(device.send(f32([np.nan, np.inf, 1])))
    loss = link(x, device.send(i32(-1)))
    loss.backward()
    assert not any(host(value).any() for value in (loss, x.grad, link.W.grad))


def test_an_empty_batch_has_a_loss_of_zero(make, device):
    assert seeded(make().to_device(device), *batch(0)) == 0


@pytest.mark.parametrize("label", [-2, 6])
def test_a_label_out_of_range(make, label, xp):
    link, inputs = make().to_device(-1 if xp is np else 0), (f32([1, 2, 3]), i32(label))
    if xp is not np:
        assert np.isnan(seeded(link, *inputs))
    with (
        chainer_lite.using_config("debug", xp is not np),
        pytest.raises(ValueError, match=f"label {label} is out of range"),
    ):
        seeded(link, *inputs)


def test_training_learns_each_word(make):
    link, x = make(size=6), np.eye(6, dtype="f")
    optimizer, words = optimizers.SGD(0.5).setup(link), np.arange(6)
    for _ in range(150):
        optimizer.update(link, x, words)
    losses = [[seeded(link, row[None], i32(word)) for word in words] for row in x]
    assert np.argmin(losses, 1).tolist() == words.tolist()


# Sampling


@pytest.mark.parametrize(("options", "share"), [({}, 8 / 9), ({"power": 0.25}, 2 / 3)])
def test_negative_samples_follow_the_power_of_the_counts(options, share):
    link = L.NegativeSampling(1, [1, 16], 20_000, dtype="float16", **options)
    loss, samples = link(np.ones((1, 1), "e"), i32(0), "no", return_samples=True)
    assert_close(samples[0, 1:].mean(), share, atol=0.01)
    assert_close(loss, [20_001 * np.log(2)], rtol=1e-3)  # W starts at zero
    assert (samples[0, 0], loss.dtype, link.W.shape) == (0, "e", (2, 1))


def test_negative_sampling_leaves_the_samplers_array_alone():
    drawn = i32([0, 0])
    F.negative_sampling(f32([1]), i32(1), f32([1], [2]), lambda shape: drawn, 1)
    assert drawn.tolist() == [[0, 0]]


def test_negative_sampling_of_extreme_scores(xp):
    x, W = xp.asarray(f32([1], [-1], [np.inf])), xp.asarray(f32([-1e30], [1e30]))
    loss = F.negative_sampling(x, xp.ones(3, "i"), W, lambda shape: xp.zeros(shape, "i"), 1, "no")
    assert_close(loss, [0, 2e30, 0])


def test_black_out_draws_by_the_counts_unless_it_has_sample_data():
    link, x, t = L.BlackOut(1, [0, 1, 0], 1), f32([1]), i32(0)
    assert_close(link(x, t), 2 * np.log(2))
    link.W.array[...] = np.log([[1], [3], [4]])
    assert_close(link(x, t), 2 * np.log(4))
    link.sample_data = i32([2])
    assert_close(link(x, t), 2 * np.log(5))


@pytest.mark.parametrize(
    ("scores", "loss", "gradient"),
    [
        ((0, 1000, -1000), 2000, (-2, 2, 0)),
        ((0, 20, 0), 40 - np.log(2), (-1.5, 2, -0.5)),
        ((0, 500, 500), 500 + 3 * np.log(2), (-1, 0.5, 0.5)),
        ((1e30, 0, 0), 0, (0, 0, 0)),
        ((np.inf, 0, -np.inf), 0, (0, 0, 0)),
        ((0, np.inf, 0), np.inf, None),
        ((-np.inf, 0, 0), np.inf, None),
    ],
)
def test_black_out_of_extreme_scores(scores, loss, gradient, xp):
    x, t, samples, W = map(xp.asarray, (f32([1]), i32(0), i32([1, 2]), f32(scores).T))
    assert_close(F.black_out(x, t, W, samples), loss)
    if gradient:
        gW = gradient_of(lambda W: F.black_out(x, t, W, samples), W)
        assert_close(gW[:, 0], gradient, atol=1e-5)


# Trees


@pytest.mark.parametrize(("dtype", "tolerance"), [("e", 4e-3), ("f", 1e-5), ("d", 1e-12)])
def test_hierarchical_softmax_uses_chainers_rows(dtype, tolerance, device):
    link = L.BinaryHierarchicalSoftmax(3, TREE, dtype).to_device(device)
    x, t, W = np.random.randn(7, 3).astype(dtype), i32(0, 1, 2, 3, 4, 5, 1), host(link.W)
    variable = chainer_lite.Variable(device.send(x))
    loss = link(variable, device.send(t))
    loss.backward()
    chances = special.expit(TURNS[t] * (x.astype(float) @ W.T))
    slopes = (chances - 1) * TURNS[t]
    assert_close(loss, -np.log(chances[TURNS[t] != 0]).sum(), tolerance)
    assert_close(variable.grad, slopes @ W, atol=tolerance)
    assert_close(link.W.grad, slopes.T @ x, atol=tolerance)
    assert loss.dtype == link.W.grad.dtype == dtype


def test_hierarchical_softmax_is_twice_differentiable():
    link, t = L.BinaryHierarchicalSoftmax(3, TREE, "d"), i32(5, -1, 4)
    x, ggx, ggW = np.random.randn(3, 3), np.random.randn(3, 3), np.random.randn(5, 3)
    gradient_check.check_double_backward(
        lambda x: link(x, t), x, np.ones(()), ggx, link.W, ggW, atol=1e-6, rtol=1e-5
    )


def test_a_tree_deeper_than_python_recurses():
    tree = 0
    for word in range(1, 3000):
        tree = (tree, word)
    link = pickle.loads(pickle.dumps(L.BinaryHierarchicalSoftmax(1, tree)))
    assert_close(link(f32([0], [0]), i32(0, 2999)), 3000 * np.log(2))


@pytest.mark.parametrize("tree", [2, (0, 2)])
def test_a_label_that_the_tree_lacks(tree, xp):
    link = L.BinaryHierarchicalSoftmax(1, tree).to_device(-1 if xp is np else 0)
    assert_close(seeded(link, f32([0]), i32(2)), len(link.W) * np.log(2))
    if xp is not np:
        assert np.isnan(seeded(link, f32([0]), i32(1)))
    with (
        chainer_lite.using_config("debug", xp is not np),
        pytest.raises(ValueError, match="label 1 is not a leaf"),
    ):
        seeded(link, f32([0]), i32(1))


@pytest.mark.parametrize(
    ("counts", "tree"),
    [  # as Chainer 7.8.1 breaks the ties
        ({0: 8, 1: 5, 2: 6, 3: 4}, ((3, 1), (2, 0))),
        ({3: 1, 1: 1, 2: 1, 0: 1, 4: 1}, ((2, 0), (4, (3, 1)))),
        ({0: 1, 1: 1, 2: 2, 3: 2, 4: 4}, (4, (3, ((0, 1), 2)))),
        ({4: 4, 3: 2, 2: 2, 1: 1, 0: 1}, ((3, 2), ((1, 0), 4))),
        ({"a": 1, "b": 1, "c": 2}, (("a", "b"), "c")),
        ({5: 1}, 5),
    ],
)
def test_huffman_tree(counts, tree):
    assert huffman_tree(counts) == tree
    assert huffman_tree({word: np.uint8(30 * count) for word, count in counts.items()}) == tree


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: L.BinaryHierarchicalSoftmax(1, (0, 1, 2)), ValueError, "two children"),
        (lambda: L.BinaryHierarchicalSoftmax(1, ((0, 1), 1)), ValueError, "leaf 1 .* twice"),
        (lambda: L.BinaryHierarchicalSoftmax(1, (0, -1)), ValueError, "leaf -1 is negative"),
        (lambda: L.BinaryHierarchicalSoftmax(1, (0, "a")), TypeError, "integer label"),
        (lambda: huffman_tree({}), ValueError, "is empty"),
        (lambda: huffman_tree([1, 2]), TypeError, "must be a dict"),
        (lambda: L.BlackOut(1, [1, -1], 1), ValueError, r"BlackOut: counts\[1\] is -1"),
        (lambda: L.NegativeSampling(1, [0, 1], 1, -1), ValueError, r"power\)\[0\] is inf"),
        (lambda: L.NegativeSampling(1, [1], 1.5), TypeError, "sample_size must be an integer"),
        (lambda: F.negative_sampling(f32([1]), i32(0), f32([1]), 3, 1), TypeError, "function of"),
    ],
)
def test_bad_arguments_are_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()

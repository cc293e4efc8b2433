"""What all three iterators do alike: orders, epochs and resuming."""

import copy
import functools
import pickle
import random

import numpy as np
import pytest

from chainer_lite import links as L
from chainer_lite import optimizers, serializers, training
from chainer_lite.datasets import TransformDataset
from chainer_lite.iterators import (
    MultiprocessIterator,
    MultithreadIterator,
    SerialIterator,
    ShuffleOrderSampler,
)
from tests.data.sources import Failing, Noisy
from tests.helpers import copy_state

KINDS = {
    "serial": SerialIterator,
    "threads": functools.partial(MultithreadIterator, n_threads=2),
    "processes": functools.partial(MultiprocessIterator, n_processes=2, n_prefetch=3),
}


@pytest.fixture(params=KINDS)
def make(request):
    made = []

    def make(*args, **kwargs):
        made.append(KINDS[request.param](*args, **kwargs))
        return made[-1]

    yield make
    for iterator in made:
        iterator.finalize()


def steps(it, count):
    return [
        (next(it), it.epoch, it.is_new_epoch, it.epoch_detail, it.previous_epoch_detail)
        for _ in range(count)
    ]


@pytest.mark.parametrize(("size", "batch_size"), [(5, 2), (4, 2), (3, 7), (1, 1)])
def test_batches_are_pieces_of_one_stream_of_permutations(make, size, batch_size):
    reference = np.random.RandomState(1)
    stream = np.concatenate([reference.permutation(size) for _ in range(30)]).tolist()
    sampler = ShuffleOrderSampler(np.random.RandomState(1))
    it = make(range(size), batch_size, order_sampler=sampler)
    assert it.previous_epoch_detail is None
    for start in range(0, 8 * batch_size, batch_size):
        end = start + batch_size
        assert it.next() == stream[start:end]
        assert (it.epoch, it.current_position) == divmod(end, size)
        assert it.is_new_epoch == (end // size > start // size)
        assert (it.previous_epoch_detail, it.epoch_detail) == pytest.approx(
            (start / size, end / size)
        )


def test_a_seed_gives_chainers_batches():
    it = SerialIterator(range(5), 2)
    assert [next(it) for _ in range(4)] == [[2, 0], [1, 3], [4, 0], [2, 1]]


def test_one_epoch_and_reset(make):
    it = make(range(5), 2, repeat=False, shuffle=False)
    assert list(it) == [[0, 1], [2, 3], [4]]
    assert (list(it), it.epoch_detail, it.is_new_epoch) == ([], 1, True)
    it.reset()
    next(it)
    it.reset()
    assert list(it) == [[0, 1], [2, 3], [4]]


def test_the_sampler_is_called_as_an_epoch_ends_and_sets_its_length(make):
    calls = []

    def sampler(order, position):
        calls.append((order.tolist(), position))
        return list(order[::-1][:3])

    it = make(range(5), 2, order_sampler=sampler)
    assert (next(it), len(calls)) == ([4, 3], 1)
    assert [next(it), next(it), it.epoch_detail] == [[2, 2], [3, 4], 2]
    assert calls == [([0, 1, 2, 3, 4], 0), ([4, 3, 2], 2), ([2, 3, 4], 1)]


def test_batch_size_and_data_set_can_change_on_the_way(make):
    it = make(range(20), 4, shuffle=False)
    next(it)
    it.batch_size = 3
    assert [next(it), next(it)] == [[4, 5, 6], [7, 8, 9]]
    it.dataset = range(100, 120)
    assert next(it) == [110, 111, 112]


def test_copies_and_finalized_iterators_go_on(make):
    it = make(range(6), 2, repeat=False, shuffle=False)
    next(it)
    for twin in (copy.copy(it), pickle.loads(pickle.dumps(it))):
        with twin:
            assert list(twin) == [[2, 3], [4, 5]]
    it.finalize()
    assert list(it) == [[2, 3], [4, 5]]


def test_bad_arguments(make):
    with pytest.raises(ValueError, match="batch_size"):
        make(range(3), 0)
    with pytest.raises(ValueError, match="either `shuffle` or `order_sampler`"):
        make(range(3), 1, shuffle=False, order_sampler=ShuffleOrderSampler())
    with pytest.raises(ValueError, match="sequence of integers"):
        make(range(3), 1, order_sampler=lambda order, _: np.random.shuffle(order))
    with pytest.raises(ValueError, match="gave 2 and then 1"):
        next(make(range(3), 2, order_sampler=lambda order, _: order[1:]))
    with pytest.raises(ValueError, match="empty"):
        next(make([], 1))
    assert list(make([], 1, repeat=False)) == []


@pytest.mark.parametrize(
    ("how", "error"), [("key_error", KeyError), ("stop_iteration", RuntimeError)]
)
def test_an_error_comes_with_its_batch_and_the_next_batch_follows(make, how, error):
    it = make(Failing(how), 2, shuffle=False)
    assert [next(it), next(it)] == [[0, 1], [2, 3]]
    with pytest.raises(error):
        next(it)
    assert next(it) == [6, 7]


class OwnGenerators:
    def __init__(self, seed):
        self.new, self.python = np.random.default_rng(seed), random.Random(seed)

    def __call__(self, order, position):
        self.python.shuffle(order)
        return self.new.permutation(order)


class Rotating:
    def __init__(self, seed):
        self.turns = seed

    def __call__(self, order, position):
        self.turns += 1
        return np.roll(order, self.turns)

    def serialize(self, serializer):
        self.turns = serializer("turns", self.turns)


SAMPLERS = {
    "global": lambda seed: None,
    "own": lambda seed: ShuffleOrderSampler(np.random.RandomState(seed)),
    "attributes": OwnGenerators,
    "serialize": Rotating,
}


@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
@pytest.mark.parametrize("stop", [0, 2, 7])
def test_resuming_is_exact(make, sampler, stop, tmp_path):
    def start(seed):
        np.random.seed(seed)
        random.seed(seed)
        it = make(range(7), 3, order_sampler=sampler(seed))
        if not isinstance(it, MultithreadIterator):
            it.dataset = Noisy()
        return it

    unbroken = steps(start(1), stop + 6)
    first = start(1)
    steps(first, stop)
    serializers.save_npz(tmp_path / "it.npz", first)
    numpy_state, python_state = np.random.get_state(), random.getstate()
    assert steps(first, 6) == unbroken[stop:]

    second = start(2)
    next(second)  # what it has read ahead must be dropped
    serializers.load_npz(tmp_path / "it.npz", second)
    np.random.set_state(numpy_state)
    random.setstate(python_state)
    assert steps(second, 6) == unbroken[stop:]


def test_a_failed_load_changes_nothing(make, tmp_path):
    class Run:
        def __init__(self, seed, size):
            np.random.seed(seed)
            self.it = make(range(7), 3, order_sampler=SAMPLERS["own"](seed))
            self.weights = np.zeros(size)
            steps(self.it, seed)

        def serialize(self, serializer):
            self.it.serialize(serializer["it"])
            serializer("weights", self.weights)

    serializers.save_npz(tmp_path / "run.npz", Run(4, size=2))
    run, untouched = Run(1, size=3), Run(1, size=3)
    with pytest.raises(ValueError, match="weights"):
        serializers.load_npz(tmp_path / "run.npz", run)
    assert getattr(run.it, "_seed", None) == getattr(untouched.it, "_seed", None)
    assert steps(run.it, 6) == steps(untouched.it, 6)


@pytest.mark.parametrize("key", ["order", "_order"])
def test_chainers_keys_load(make, key, tmp_path):
    state = {"current_position": 1, "epoch": 2, "is_new_epoch": True, key: [3, 1, 2, 4, 0]}
    np.savez(tmp_path / "it.npz", previous_epoch_detail=1.8, **state)
    it = make(range(5), 2, order_sampler=SAMPLERS["own"](0))
    serializers.load_npz(tmp_path / "it.npz", it)
    assert (it.epoch_detail, it.previous_epoch_detail, next(it)) == (2.2, 1.8, [1, 2])


def test_saved_keys(make):
    it = make(range(5), 2)
    own = {MultithreadIterator: {"_order"}, MultiprocessIterator: {"order", "worker_seed"}}
    common = {"current_position", "epoch", "is_new_epoch", "previous_epoch_detail"}
    assert set(copy_state(it, make(range(5), 2))) == common | own.get(type(it), {"order"})


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_snapshot_of_a_longer_data_set_is_refused(make, shuffle):
    longer = make(range(9), 6, shuffle=shuffle)
    next(longer)
    with pytest.raises(ValueError, match="5 examples"):
        copy_state(longer, make(range(5), 2, shuffle=shuffle))


def augmented(i):
    return np.float32([np.random.randn(), random.random()]), np.int32(i % 2)


def test_a_trainer_with_worker_processes_resumes_bit_for_bit(tmp_path):
    def train(seed, iterations, snapshot=None):
        np.random.seed(seed)
        model = L.Classifier(L.Linear(2, 2))
        it = KINDS["processes"](TransformDataset(range(7), augmented), 3)
        updater = training.StandardUpdater(it, optimizers.SGD().setup(model))
        trainer = training.Trainer(updater, (iterations, "iteration"), out=tmp_path)
        trainer.extend(training.extensions.snapshot(), trigger=(4, "iteration"))
        if snapshot:
            serializers.load_npz(tmp_path / snapshot, trainer)
        trainer.run()
        return model.predictor.W.array

    assert np.array_equal(train(1, 11), train(2, 11, "snapshot_iter_4"))

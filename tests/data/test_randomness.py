"""The generators and the unseeded splits that a data set holds."""

import collections
import functools
import pickle
import random
import threading
import types

import numpy as np
import pytest

from chainer_lite import datasets
from chainer_lite.dataset.reachable import Reachable
from chainer_lite.iterators import MultiprocessIterator, MultithreadIterator, SerialIterator
from chainer_lite.iterators.randomness import Randomness
from tests.data import sources
from tests.helpers import copy_state


def wrapped(seed):
    sources.RNG.bit_generator.state = np.random.PCG64(seed).state
    first, _ = datasets.split_dataset(datasets.ConcatenatedDataset(sources.Augmented(seed)), 8)
    return datasets.TransformDataset(first, sources.jitter)


def numbers(*batches):
    return [number for batch in batches for example in batch for number in example]


def test_workers_draw_different_numbers_that_follow_from_the_generators(start_method):
    def draws(dataset, processes=2):
        with MultiprocessIterator(dataset, 8, shuffle=False, n_processes=processes) as it:
            two_epochs = next(it), next(it)
            it.reset()
            return numbers(*two_epochs, next(it))

    first = draws(dataset := wrapped(0))
    assert len(set(first)) == 3 * 8 * 5
    assert not set(draws(dataset)) & set(first)
    assert draws(wrapped(0), processes=1) == first
    assert not set(draws(wrapped(1))) & set(first)


def test_a_data_set_with_very_many_generators():
    shared = datasets.TupleDataset(sources.Augmented(), [np.random.default_rng(0)] * 12)
    shared.spare = [random.Random(0) for _ in range(100)]
    with MultiprocessIterator(shared, 12, n_processes=2, maxtasksperchild=1) as it:
        assert len({example[0][0] for _ in range(2) for example in next(it)}) == 24


def test_where_generators_are_found():
    rng = np.random.default_rng(0)

    class WithClassAttribute:
        shared = rng

    class WithMethod:
        def __getitem__(self, i):
            return [sources.RNG.random() for _ in range(i)]

    class Heir(WithMethod):
        pass

    holders = [lambda: rng, lambda r=rng: r, functools.partial(print, rng), WithClassAttribute()]
    for holder in [*holders, [(np.ones(1), {"key": rng.random})]]:
        assert Randomness(holder).generators == [rng]
    assert Randomness(Heir()).generators == [sources.RNG]
    others = np.random, np.random.rand, random.random, random.SystemRandom(), sources.Noisy()
    assert Randomness(others).generators == []


def test_no_container_hides_a_generator():
    rng, local, deep, cycle = np.random.default_rng(0), threading.local(), None, [[]] * 20
    local.rng = deep = rng
    for _ in range(2000):
        deep = [deep]
    cycle[0].extend([cycle[0], cycle, rng])
    records = [types.SimpleNamespace(a=[i], b=rng if i == 1500 else None) for i in range(2000)]
    holders = [collections.deque([rng]), {rng}, collections.UserDict(a=rng), map(print, [rng])]
    for holder in [*holders, local, deep, cycle, records, np.array([None, rng])]:
        assert Randomness(holder).generators == [rng]


def test_a_large_container_is_searched_again_only_if_its_length_changes(monkeypatch):
    data = [{"a": [i]} for i in range(10_000)]
    first = Reachable([("data", data)])
    with monkeypatch.context() as patch:
        patch.delattr(Reachable, "_sweep")
        second = Reachable([("data", data)], sweeps=first.sweeps)
    data.append(rng := random.Random(0))
    assert list(Reachable([("data", data)], sweeps=second.sweeps).generators) == [rng]


@pytest.mark.parametrize("way", ["spawn", "sequence", "bits", "started", "unstarted", "late"])
def test_workers_repeat_no_draw_of_an_indirect_generator(way):
    def draws(processes):
        data = sources.Indirect(way)
        with MultiprocessIterator(data, 12, shuffle=False, n_processes=processes) as it:
            return next(it) + next(it)

    np.random.seed(0)
    first = draws(2)
    assert len(set(first)) == 24
    np.random.seed(0)
    assert draws(1) == first


@pytest.mark.parametrize("way", ["fixed", "for_each"])
def test_workers_keep_the_seeds_that_a_data_set_fixes(way):
    with MultiprocessIterator(sources.Indirect(way), 12, shuffle=False, n_processes=2) as it:
        assert next(it) == sources.Indirect(way)[:]


@pytest.mark.parametrize("split", range(3))
def test_a_load_refuses_to_reshuffle_a_split_that_was_copied(split):
    np.random.seed(0)
    (train, _), (train_2, held_out) = SPLITS[split](range(40)), SPLITS[split](range(40))
    copied = held_out[:]
    with pytest.raises(ValueError, match="held-out examples that you copied"):
        copy_state(SerialIterator(train, 5), SerialIterator(train_2, 5))
    assert not set(copied) & set(train_2[:])
    copy_state(SerialIterator(train_2, 5), SerialIterator(train_2, 5))


def test_resumed_workers_draw_the_same():
    whole, resumed = (MultiprocessIterator(wrapped(seed), 3, n_processes=2) for seed in (0, 1))
    with whole, resumed:
        next(whole), next(resumed)
        copy_state(whole, resumed)
        assert next(resumed) == next(whole)


SPLITS = [
    lambda data: datasets.split_dataset_random(data, 30),
    lambda data: datasets.split_dataset_n_random(data, 2),
    lambda data: datasets.get_cross_validation_datasets_random(data, 4)[1],
    lambda data: [pickle.loads(pickle.dumps(x)) for x in datasets.split_dataset_random(data, 30)],
]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("kind", [SerialIterator, MultithreadIterator, MultiprocessIterator])
def test_resuming_restores_an_unseeded_split(kind, split):
    np.random.seed(0)
    (train, held_out), (train_2, held_out_2) = split(range(40)), split(range(40))
    assert held_out[0] != held_out_2[0]
    with kind(train, 5) as first, kind(datasets.TransformDataset(train_2, int), 5) as second:
        next(first), next(second)
        copy_state(first, second)
        assert next(first) == next(second)
    assert (train_2[:], held_out_2[:]) == (train[:], held_out[:])


def test_a_seeded_split_is_left_as_it_is():
    first, second = (datasets.split_dataset_random(range(40), 30, seed)[0] for seed in (0, 1))
    copy_state(SerialIterator(first, 5), SerialIterator(second, 5))
    assert second[:] == np.random.RandomState(1).permutation(40)[:30].tolist()

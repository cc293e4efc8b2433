"""Shards, shared batches, and what is measured on them."""

import types

import numpy as np
import pytest

import chainer_lite
from chainer_lite import datasets, distributed, iterators
from chainer_lite.training.extensions import Evaluator
from tests.distributed import models
from tests.distributed.jobs import on_ranks
from tests.helpers import assert_close, copy_state, f32


@on_ranks(None, 3)
def test_shards(comm):
    root = comm.size - 1
    for count in (0, 2, 9, 10):
        whole = list(range(count)) if comm.rank == root else None
        exact = distributed.scatter_dataset(whole, comm, root, force_equal_length=False)
        assert comm.allreduce_obj(exact[:]) == list(range(count))
        padded = distributed.scatter_dataset(whole, comm.mpi_comm, root, shuffle=True, seed=3)
        assert len(padded) == -(-count // comm.size)
        order = np.random.RandomState(3).permutation(count).tolist()
        assert padded[:] == order[slice(*distributed.scatter_index(count, comm))]
        assert comm.allreduce_obj(padded[: len(exact)]) == order
    assert distributed.create_empty_dataset(padded)[:] == [()] * len(padded)


@on_ranks(None, 2, 3)
def test_evaluation_counts_each_example_once(comm):
    def measure(x):
        seen.extend(x.tolist())
        chainer_lite.report({"mean": x.mean()}, link)
        if (large := x[x > 20]).size:  # only some batches and ranks have this
            chainer_lite.report({"large": (large.mean(), large.size)}, link)

    class OwnLoop(Evaluator):
        def evaluate(self):
            values = self.get_iterator("main").dataset[:]
            return {"mean": np.mean(values) if values else np.nan, "note": "text"}

    link = chainer_lite.Link()
    for count, is_padded in [(11, True), (11, False), (1, True)]:
        whole, seen = np.arange(1.0, count + 1) ** 2, []
        shard = distributed.scatter_dataset(whole, comm, 0, True, force_equal_length=is_padded)
        batches = iterators.SerialIterator(datasets.TransformDataset(shard, abs), 2, repeat=False)
        evaluator = Evaluator(batches, link, eval_func=measure)
        result = distributed.create_multi_node_evaluator(evaluator, comm)()
        assert sorted(comm.allreduce_obj(seen)) == whole.tolist()
        expected = {"main/large": whole[whole > 20].mean()} if count > 1 else {}
        assert result == pytest.approx(expected | {"main/mean": whole.mean()})
        result = distributed.create_multi_node_evaluator(OwnLoop(batches, link), comm)()
        assert result == {"mean": pytest.approx(whole.mean()), "note": "text"}
        assert not is_padded or len(shard) == -(-count // comm.size)


@on_ranks(2)
def test_evaluation_averages_arrays(comm, device):
    class PerClass(Evaluator):
        def evaluate(self):
            rows = device.send(np.array(self.get_iterator("main").dataset[:]))
            return {"means": rows.mean(axis=0), "rows": rows}

    whole = np.arange(10.0).reshape(5, 2) ** 2
    batches = iterators.SerialIterator(distributed.scatter_dataset(whole, comm), 2, repeat=False)
    result = distributed.create_multi_node_evaluator(PerClass(batches, chainer_lite.Link()), comm)()
    assert_close(result["means"], whole.mean(axis=0))
    assert_close(result["rows"], np.split(whole, [2])[comm.rank])


def progress(iterator):
    names = ("epoch", "epoch_detail", "previous_epoch_detail", "is_new_epoch", "batch_size")
    return [getattr(iterator, name) for name in names]


@on_ranks(3)
def test_all_ranks_get_the_masters_batches(comm):
    def seeded(repeat):
        sampler = iterators.ShuffleOrderSampler(np.random.RandomState(0))
        return iterators.SerialIterator(list("abcde"), 2, repeat, order_sampler=sampler)

    def shared(repeat):
        own = seeded(repeat) if comm.rank == 1 else None
        return distributed.create_multi_node_iterator(own, comm, rank_master=1)

    iterator, reference = shared(True), seeded(True)
    for _ in range(7):
        copy_state(iterator, iterator := shared(True))
        assert progress(iterator) == progress(reference)
        assert iterator.next() == reference.next()
    iterator, reference = shared(False), seeded(False)
    for _ in range(2):
        assert list(iterator) == list(reference)
        iterator.reset(), reference.reset()
        assert progress(iterator) == progress(reference)

    np.random.seed(comm.rank)
    iterator = iterators.SerialIterator(range(50), 120)
    batch = distributed.iterators.create_synchronized_iterator(iterator, comm).next()
    assert comm.bcast_obj(batch) == batch
    assert list(range(50)) != batch[:50] != batch[50:100]


@on_ranks(2)
def test_averaging_statistics_and_reports(comm, device):
    model = models.classifier(0, device)
    model.predictor.norm.avg_mean += device.send(f32(1, 2, 3) * comm.rank)
    distributed.extensions.AllreducePersistent(model, comm)()
    assert_close(model.predictor.norm.avg_mean, [0.5, 1, 1.5])

    def aggregator(**options):
        return distributed.extensions.ObservationAggregator(comm, "loss", **options)

    def report(extension, value, is_due):
        observation = {"loss": chainer_lite.Variable(device.send(np.array(value + comm.rank)))}
        extension(types.SimpleNamespace(observation=observation, is_due=is_due))
        return observation

    first, second = [aggregator(comm_trigger=lambda trainer: trainer.is_due) for _ in range(2)]
    assert report(first, 1.0, False)["loss"].item() == 1 + comm.rank
    copy_state(first, second)
    assert report(second, 3.0, True) == {"loss": 2.5}
    listing = aggregator(aggregated_key="all", comm_trigger=lambda _: True, aggregator=list)
    assert report(listing, 1.0, True)["all"] == [[1], [2]]

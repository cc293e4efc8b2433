"""Giving all ranks the same batches."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.dataset.iterator import Iterator
from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.iterators.order_samplers import ShuffleOrderSampler
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, optional

__all__ = ["create_multi_node_iterator", "create_synchronized_iterator"]

_PROGRESS = ("current_position", "epoch", "is_new_epoch", "epoch_detail", "previous_epoch_detail")


def _state_of(iterator: Any) -> dict[str, Any]:
    return {name: getattr(iterator, name, None) for name in (*_PROGRESS, "batch_size", "repeat")}


class _Master(Iterator):
    def __init__(self, iterator: Any, comm: CommunicatorBase) -> None:
        self.actual_iterator, self._comm = iterator, comm
        self._tell(None)

    def __getattr__(self, name: str) -> Any:
        if "actual_iterator" not in vars(self):  # while it is being copied
            raise AttributeError(name)
        return getattr(self.actual_iterator, name)

    def _tell(self, batch: Any) -> None:
        self._comm.bcast_obj((batch, _state_of(self.actual_iterator)), root=self._comm.rank)

    def __next__(self) -> Any:
        batch = next(self.actual_iterator, None)
        self._tell(batch)
        if batch is None:
            raise StopIteration
        return batch

    def finalize(self) -> None:
        self.actual_iterator.finalize()

    def serialize(self, serializer: AbstractSerializer) -> None:
        self.actual_iterator.serialize(serializer)


class _Follower(Iterator):
    def __init__(self, comm: CommunicatorBase, master: int) -> None:
        self._comm, self._master = comm, master
        self._listen()

    def _listen(self) -> Any:
        batch, state = self._comm.bcast_obj(None, root=self._master)
        vars(self).update(state)
        return batch

    def __next__(self) -> Any:
        if (batch := self._listen()) is None:
            raise StopIteration
        return batch

    def reset(self) -> None:
        vars(self).update(zip(_PROGRESS, (0, 0, False, 0.0, None), strict=True))

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Triggers read the progress before the next batch brings it."""
        for name, kind in zip(_PROGRESS, (int, int, bool, float, float), strict=True):
            value = getattr(self, name)
            value = optional(serializer, name, kind(-1 if value is None else value))
            setattr(self, name, None if value < 0 else value)
        if isinstance(serializer, Deserializer):
            optional(serializer, "order", None)  # ChainerMN saved the master's


def create_multi_node_iterator(
    actual_iterator: Any, communicator: CommunicatorBase, rank_master: int = 0
) -> Any:
    """Return an iterator that gives all ranks the batches of `rank_master`, which are pickled.

    The other ranks may pass None for `actual_iterator`.
    """
    comm = checked("create_multi_node_iterator", communicator)
    if comm.rank == rank_master:
        return _Master(actual_iterator, comm)
    return _Follower(comm, rank_master)


def create_synchronized_iterator(actual_iterator: Any, communicator: CommunicatorBase) -> Any:
    """Make the iterator shuffle alike on all ranks, reset it and return it. No data is sent."""
    seed = checked("create_synchronized_iterator", communicator).bcast_obj(np.random.randint(2**31))
    sampler = actual_iterator.order_sampler
    if type(sampler) is ShuffleOrderSampler:
        actual_iterator.order_sampler = ShuffleOrderSampler(np.random.RandomState(seed))
    elif sampler is not None:
        raise TypeError(f"Cannot seed the order sampler {sampler!r}. Seed it alike on all ranks.")
    actual_iterator.reset()
    return actual_iterator

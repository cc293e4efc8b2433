"""Averaging over the ranks what each has found by itself."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Callable
from typing import Any

from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import is_float, upcast
from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.distributed.replicas import persistent_values
from chainer_lite.model.link import Link
from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.serializers.states import serialize_if_able, serialize_json
from chainer_lite.training.extension import PRIORITY_EDITOR, PRIORITY_WRITER, Extension
from chainer_lite.training.trainer import Trainer
from chainer_lite.training.triggers.schedules import get_trigger


class AllreducePersistent(Extension):
    """Averages a model's persistent float arrays, such as running statistics, before evaluation."""

    trigger = (1, "epoch")
    priority = PRIORITY_WRITER + 1

    def __init__(self, model: Link, comm: CommunicatorBase) -> None:
        self.model, self.comm = model, checked("AllreducePersistent", comm)

    def __call__(self, trainer: Trainer | None = None) -> None:
        for *_, value in persistent_values(self.model):
            if is_array(value) and is_float(value.dtype):
                with device_guard(value):
                    value[...] = self.comm.allreduce(upcast(value)) / self.comm.size


def _mean(by_rank: list[list[float]]) -> float:
    return statistics.fmean([value for values in by_rank for value in values])


class ObservationAggregator(Extension):
    """Reports the mean of all ranks' values over each period of `comm_trigger`.

    The result replaces `original_key`, unless `aggregated_key` is given. In place of the mean,
    `aggregator` may take a list of values for each rank.
    """

    priority = PRIORITY_EDITOR

    def __init__(
        self,
        comm: CommunicatorBase,
        original_key: str,
        aggregated_key: str | None = None,
        *,
        comm_trigger: Any = (1, "iteration"),
        aggregator: Callable[[list[list[float]]], Any] | None = None,
    ) -> None:
        self.comm = checked("ObservationAggregator", comm)
        self.original_key, self.aggregated_key = original_key, aggregated_key or original_key
        self.comm_trigger: Any = get_trigger(comm_trigger)
        self.aggregator = aggregator or _mean
        self._values: list[Any] = []

    def __call__(self, trainer: Trainer) -> None:
        if self.original_key in trainer.observation:
            self._values.append(trainer.observation[self.original_key])
        if self.comm_trigger(trainer):
            own, self._values = list(map(float, self._values)), []
            by_rank = self.comm._from_all(f"the aggregation of {self.original_key}", own)
            if any(by_rank):
                trainer.observation[self.aggregated_key] = self.aggregator(by_rank)

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._values = serialize_json(serializer, "_values", list(map(float, self._values)))
        with contextlib.suppress(KeyError):  # ChainerMN did not save it
            serialize_if_able(self.comm_trigger, serializer["comm_trigger"])

"""What the built-in iterators share: which examples come next, and saving that."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.dataset.iterator import Iterator
from chainer_lite.dataset.random_order import RandomOrder, is_reading_batch
from chainer_lite.iterators.order_samplers import Sampler, ShuffleOrderSampler, serialize_sampler
from chainer_lite.iterators.randomness import Randomness
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, optional

# One reading of one example: the epoch, the position in it, and the index into the data set.
Visit: TypeAlias = tuple[int, int, int]


def positive(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, but is {value!r}.")
    return int(value)


def read_examples(dataset: Dataset, visits: Sequence[Visit]) -> list[Any]:
    token = is_reading_batch.set(True)
    try:
        return [dataset[index] for _, _, index in visits]
    except StopIteration as error:  # the caller would take it for the end of the epoch
        raise RuntimeError("The data set raised StopIteration for an example.") from error
    finally:
        is_reading_batch.reset(token)


class EpochIterator(Iterator):
    """Walks through a data set epoch by epoch. A subclass reads the examples."""

    _order_keys = ("order", "_order")  # Chainer has both spellings. The first is for saving.
    _found: Randomness | None = None

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        order_sampler: Sampler | None = None,
    ) -> None:
        if shuffle is not None and order_sampler is not None:
            raise ValueError("Pass either `shuffle` or `order_sampler`: both decide the order.")
        if order_sampler is None and (shuffle is None or shuffle):
            order_sampler = ShuffleOrderSampler()
        self.dataset = dataset
        self.batch_size = positive("batch_size", batch_size)
        self._repeat = repeat
        self.order_sampler = order_sampler
        self.reset()

    @property
    def repeat(self) -> bool:
        return self._repeat

    @repeat.setter
    def repeat(self, repeat: bool) -> None:
        self._repeat = repeat

    @property
    def epoch_detail(self) -> float:
        """The epochs so far, with the fraction of the current one."""
        return self.epoch + self.current_position / max(self._epoch_size, 1)

    @property
    def previous_epoch_detail(self) -> float | None:
        """`epoch_detail` before the last batch, or None before the first."""
        return None if self._previous_epoch_detail < 0 else self._previous_epoch_detail

    @property
    def _epoch_size(self) -> int:
        return len(self.dataset if self._order is None else self._order)

    def _randomness(self) -> Randomness:
        """The search takes time in proportion to the data set's objects, so it is made once."""
        if self._found is None or self._found.dataset is not self.dataset:
            self._found = Randomness(self.dataset)
        return self._found

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_found": None}  # another process has other globals

    def reset(self) -> None:
        """Go back to the start of epoch 0, with a new order."""
        self.current_position = 0
        self.epoch = 0
        self.is_new_epoch = False
        self._previous_epoch_detail = -1.0
        self._order: Array | None = None
        if self.order_sampler is not None:
            self._order = self._sample(np.arange(len(self.dataset)), 0)

    def _sample(self, order: Array, position: int) -> Array:
        if self.order_sampler is None:
            return order
        return _as_order("The result of order_sampler", self.order_sampler(order, position))

    def _visits_ahead(self, count: int) -> list[Visit]:
        """The next `count` visits, or fewer: the order of a later epoch is not known yet."""
        if self.epoch > 0 and not self._repeat:
            return []
        start = self.current_position
        positions = range(start, min(start + count, self._epoch_size))
        indices = positions if self._order is None else self._order[start : start + count].tolist()
        return [(self.epoch, *place) for place in zip(positions, indices, strict=True)]

    def _advance(self) -> list[Visit]:
        """Move past one batch, and return its visits."""
        size, start = self._epoch_size, self.current_position
        if size == 0 and self._repeat:
            raise ValueError("Cannot repeat a data set that is empty.")
        if size == 0 or (self.epoch > 0 and not self._repeat):
            raise StopIteration
        self._previous_epoch_detail = self.epoch_detail
        self.is_new_epoch = False
        visits: list[Visit] = []
        while len(visits) < self.batch_size and (self._repeat or not self.is_new_epoch):
            more = self._visits_ahead(self.batch_size - len(visits))
            visits += more
            if self.current_position + len(more) < size:
                self.current_position += len(more)
            else:
                self._start_epoch(start)
        return visits

    def _start_epoch(self, batch_start: int) -> None:
        if self._order is not None:
            order = self._sample(self._order, batch_start)
            if len(order) != len(self._order):
                raise ValueError(
                    f"order_sampler must always give as many indices, but gave {len(self._order)} "
                    f"and then {len(order)}."
                )
            self._order = order
        self.epoch += 1
        self.current_position = 0
        self.is_new_epoch = True

    def serialize(self, serializer: AbstractSerializer) -> None:
        position = int(serializer("current_position", self.current_position))
        epoch = int(serializer("epoch", self.epoch))
        is_new_epoch = bool(serializer("is_new_epoch", self.is_new_epoch))
        previous = float(optional(serializer, "previous_epoch_detail", self._previous_epoch_detail))
        if isinstance(serializer, Deserializer):
            order = self._load_order(serializer)
            if not 0 <= position < max(self._epoch_size, 1):
                raise ValueError(
                    f"The saved 'current_position' is {position}, but an epoch has only "
                    f"{self._epoch_size} examples."
                )
            self.current_position, self.epoch, self.is_new_epoch = position, epoch, is_new_epoch
            self._order, self._previous_epoch_detail = order, previous
        elif self._order is not None:
            serializer(self._order_keys[0], self._order)
        if self.order_sampler is not None:
            serialize_sampler(self.order_sampler, serializer["order_sampler"])
        for place, split in enumerate(self._randomness().orders if RandomOrder.exists() else ()):
            split.serialize(serializer, f"_dataset/order{place}")

    def _load_order(self, serializer: Deserializer) -> Array | None:
        if self._order is None:
            optional(serializer, "_order", None)  # Chainer may have saved None there
            return None
        key, other_key = self._order_keys
        stored = optional(serializer, other_key, None)
        if stored is None:
            stored = serializer(key, None)
        if stored is None:  # a load that is not strict
            return self._order
        order = _as_order(f"The saved {key!r}", stored)
        if len(order) != len(self._order):
            raise ValueError(
                f"The saved {key!r} has {len(order)} indices, but an epoch has "
                f"{len(self._order)} examples. Is this another data set?"
            )
        return order


def _as_order(what: str, indices: Any) -> Array:
    order = to_host(indices)
    if order.ndim != 1 or (order.size and order.dtype.kind not in "iu"):
        raise ValueError(
            f"{what} must be a sequence of integers, but is {order.dtype} of shape {order.shape}."
        )
    return order.copy()  # a sampler may shuffle its argument in place

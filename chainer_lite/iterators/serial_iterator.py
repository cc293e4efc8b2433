"""The iterator that reads in the caller's thread."""

from __future__ import annotations

from typing import Any

from chainer_lite.iterators.epochs import EpochIterator, read_examples


class SerialIterator(EpochIterator):
    """Yields lists of `batch_size` examples, shuffled in each epoch unless `shuffle` is False.

    With `repeat`, it never ends, and an epoch's last batch is filled up from the next epoch.
    Without, it ends after one epoch, whose last batch may be short. Instead of `shuffle`,
    `order_sampler(current_order, current_position)` may give each epoch's indices.
    """

    def __next__(self) -> list[Any]:
        return read_examples(self.dataset, self._advance())

"""The iterator that reads in threads."""

from __future__ import annotations

from typing import Any

from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.iterators.epochs import Visit, positive, read_examples
from chainer_lite.iterators.order_samplers import Sampler
from chainer_lite.iterators.pool import Worker
from chainer_lite.iterators.prefetching import PrefetchingIterator


class _ThreadWorker(Worker):
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._is_stopped = dataset, False

    def run(self, task: list[Visit]) -> list[Any]:
        examples = []
        for visit in task:
            if self._is_stopped:
                raise RuntimeError("The iterator was finalized while it was reading.")
            examples += read_examples(self._dataset, [visit])
        return examples

    def stop(self) -> None:
        self._is_stopped = True


class MultithreadIterator(PrefetchingIterator):
    """An iterator over batches, whose `n_threads` threads read the next one in the background.

    Threads share `numpy.random` with the caller, so a data set that draws from it makes a run
    depend on timing. `MultiprocessIterator` keeps such a run reproducible.
    """

    _order_keys = ("_order", "order")

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_threads: int = 1,
        order_sampler: Sampler | None = None,
    ) -> None:
        self.n_threads = positive("n_threads", n_threads)
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)

    def _new_workers(self) -> list[_ThreadWorker]:
        return [_ThreadWorker(self.dataset) for _ in range(self.n_threads)]

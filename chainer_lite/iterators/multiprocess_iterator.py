"""The iterator that reads in processes."""

from __future__ import annotations

import contextlib
import warnings

import numpy as np

from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.iterators.epochs import Visit, positive
from chainer_lite.iterators.order_samplers import Sampler
from chainer_lite.iterators.pool import Worker
from chainer_lite.iterators.prefetching import PrefetchingIterator
from chainer_lite.kernels.cpu.threads import core_count
from chainer_lite.model.serializer import AbstractSerializer, optional

_NOT_DRAWN = -1


class MultiprocessIterator(PrefetchingIterator):
    """An iterator over batches, whose worker processes read `n_prefetch` of them ahead.

    `numpy.random` and `random` are seeded anew for each example, from a seed that `reset` draws
    from `numpy.random`. So are the data set's own generators, from a seed that is drawn from them.
    Results thus do not depend on timing or on `n_processes`, which defaults to the number of CPUs.

    A worker's exception or death is raised here. A batch that takes more than `dataset_timeout`
    seconds gives a `TimeoutWarning`. A worker is replaced after its share of `maxtasksperchild`
    batches. `shared_mem` has no effect: examples may have any size.
    """

    class TimeoutWarning(RuntimeWarning):
        """A batch is taking longer than `dataset_timeout`."""

    _dataset_seed = _NOT_DRAWN

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_processes: int | None = None,
        n_prefetch: int = 1,
        shared_mem: int | None = None,
        order_sampler: Sampler | None = None,
        dataset_timeout: float | None = 30.0,
        maxtasksperchild: int | None = None,
    ) -> None:
        self.n_processes = positive("n_processes", n_processes or core_count())
        self.n_prefetch = max(n_prefetch, 1)
        self.shuffle, self.shared_mem, self.dataset_timeout = shuffle, shared_mem, dataset_timeout
        if maxtasksperchild is not None:
            positive("maxtasksperchild", maxtasksperchild)
        self._maxtasksperchild = maxtasksperchild
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)

    def reset(self) -> None:
        super().reset()
        self._seed = int(np.random.randint(2**63, dtype=np.int64))
        self._dataset_seed = _NOT_DRAWN

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        self._seed = int(optional(serializer, "worker_seed", self._seed))
        if self._randomness().generators:
            self._dataset_seed = int(optional(serializer, "_dataset/seed", self._dataset_seed))

    def _new_workers(self) -> list[Worker]:
        from chainer_lite.iterators.process_worker import ProcessWorker  # it loads multiprocessing

        self._found = None  # the workers copy the data set as it is now
        workers: list[Worker] = []
        with contextlib.ExitStack() as on_error:
            for _ in range(self.n_processes):
                workers.append(ProcessWorker(self._randomness(), self._maxtasksperchild))
                on_error.callback(workers[-1].stop)
            on_error.pop_all()
        return workers

    def _task(self, visits: list[Visit]) -> tuple[tuple[int, int], list[Visit]]:
        if self._dataset_seed == _NOT_DRAWN:
            self._dataset_seed = self._randomness().draw_seed()
        has_own = bool(self._randomness().generators)  # else a worker may yet make one
        return (self._seed, self._dataset_seed if has_own else self._seed), visits

    def _warn_if_late(self, seconds: float) -> bool:
        if self.dataset_timeout is None or seconds < self.dataset_timeout:
            return False
        warnings.warn(
            f"MultiprocessIterator has waited {self.dataset_timeout} seconds for a batch. If the "
            "data set is just slow, raise `dataset_timeout`. If it uses a library that hangs after "
            "fork, call multiprocessing.set_start_method('spawn') first.",
            self.TimeoutWarning,
            stacklevel=4,
        )
        return True

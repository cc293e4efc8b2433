"""Reading ahead with a pool of workers."""

from __future__ import annotations

import collections
import os
import time
from collections.abc import Collection, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.iterators.epochs import EpochIterator, Visit
from chainer_lite.iterators.pool import Pool, Worker
from chainer_lite.model.serializer import AbstractSerializer, Deserializer

_POLL_SECONDS = 0.05


class _Share(NamedTuple):
    """The part of a batch that one worker reads."""

    visits: list[Visit]
    examples: futures.Future[list[Any]]


class PrefetchingIterator(EpochIterator):
    """Reads ahead within the current epoch's order.

    The sampler is never called early. So reading ahead changes no state, and a snapshot need not
    know of it.
    """

    n_prefetch = 1
    _pool: Pool | None = None
    _pool_dataset: Dataset = None
    _ahead: collections.deque[_Share]

    def _new_workers(self) -> Sequence[Worker]:
        raise NotImplementedError

    def _task(self, visits: list[Visit]) -> Any:
        return visits

    def _warn_if_late(self, seconds: float) -> bool:
        """Tell whether a batch that has taken this long got a warning."""
        return False

    def __next__(self) -> list[Any]:
        pool = self._running_pool()
        visits = self._advance()
        parts = [share.examples for share in self._shares_of(pool, visits)]
        self._read_ahead(pool)
        try:
            self._wait(pool, parts)
            return [example for part in parts for example in part.result()]
        finally:
            for part in parts:
                part.cancel()

    def _wait(self, pool: Pool, parts: Collection[futures.Future[list[Any]]]) -> None:
        start, has_warned = time.monotonic(), False
        while parts:
            done, parts = futures.wait(parts, _POLL_SECONDS, futures.FIRST_COMPLETED)
            for part in done:
                part.result()  # an error must not wait for a slower part
            for worker in pool.workers:
                worker.revive()
            if parts and not has_warned:
                has_warned = self._warn_if_late(time.monotonic() - start)

    def _running_pool(self) -> Pool:
        pool = self._pool
        if pool is None or pool.pid != os.getpid() or self._pool_dataset is not self.dataset:
            self.finalize()
            pool = self._pool = Pool(self._new_workers())
            self._pool_dataset, self._ahead = self.dataset, collections.deque()
        return pool

    def _shares_of(self, pool: Pool, visits: list[Visit]) -> list[_Share]:
        shares = []
        while visits and self._ahead:
            count = len(self._ahead[0].visits)
            if self._ahead[0].visits == visits[:count]:
                shares.append(self._ahead.popleft())
                visits = visits[count:]
            else:  # someone changed the position or the batch size
                self._forget_ahead()
        return shares + self._submit(pool, visits)

    def _read_ahead(self, pool: Pool) -> None:
        visits = self._visits_ahead(self.n_prefetch * self.batch_size)
        submitted = sum(len(share.visits) for share in self._ahead)
        for start in range(submitted, len(visits), self.batch_size):
            self._ahead += self._submit(pool, visits[start : start + self.batch_size])

    def _submit(self, pool: Pool, visits: list[Visit]) -> list[_Share]:
        size = max(-(-len(visits) // len(pool.workers)), 1)
        parts = [visits[start : start + size] for start in range(0, len(visits), size)]
        return [_Share(part, pool.submit(self._task(part))) for part in parts]

    def _forget_ahead(self) -> None:
        if self._pool is not None and self._pool.pid == os.getpid():
            for share in self._ahead:
                share.examples.cancel()
        self._ahead = collections.deque()

    def reset(self) -> None:
        self._forget_ahead()
        super().reset()

    def serialize(self, serializer: AbstractSerializer) -> None:
        if isinstance(serializer, Deserializer):
            self.finalize()  # the workers' copies of the data set would not be loaded
        super().serialize(serializer)

    def finalize(self) -> None:
        """Stop the workers. Asking for another batch starts new ones."""
        self._forget_ahead()
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes on from the same place, with workers of its own."""
        return super().__getstate__() | {"_pool": None, "_ahead": collections.deque()}

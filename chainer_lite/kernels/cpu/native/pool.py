"""The threads that run compiled kernels, and how Python starts a kernel on them."""

from __future__ import annotations

import atexit
import functools
import queue
import threading
from collections.abc import Callable
from typing import Any

from numba import from_dtype, typeof, types

from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.cpu.native.caching import cached_kernel
from chainer_lite.kernels.cpu.native.instructions import compiled
from chainer_lite.kernels.cpu.native.memory import elements
from chainer_lite.kernels.cpu.native.work_stealing import as_job, new_counters, run_job, serve
from chainer_lite.kernels.cpu.threads import on_change, thread_count

_serve = cached_kernel(serve, serve)


class _Pool:
    """Workers poll the work-stealing counters after each job, then block on a wake-up queue."""

    def __init__(self, threads: int) -> None:
        self.counters = new_counters(threads)
        self.sleepers: list[queue.SimpleQueue[bool]] = []
        self._wake_up_queues: dict[threading.Thread, queue.SimpleQueue[bool]] = {}
        if threads > 1:
            _serve(self.counters, 0)  # so that no worker waits for the compiler
        for number in range(1, threads):
            wake_up: queue.SimpleQueue[bool] = queue.SimpleQueue()
            worker = threading.Thread(
                target=self._work, args=(number, wake_up), name="chainer_lite worker", daemon=True
            )
            try:
                worker.start()
            except RuntimeError:  # at exit, or over a limit; the others take its pieces
                break
            self._wake_up_queues[worker] = wake_up

    def _work(self, number: int, wake_up: queue.SimpleQueue[bool]) -> None:
        self.sleepers.append(wake_up)
        while wake_up.get():
            _serve(self.counters, number)
            self.sleepers.append(wake_up)

    def wake(self) -> None:
        for _ in range(len(self.sleepers)):
            try:
                self.sleepers.pop().put(True)
            except IndexError:  # another thread is waking them too
                break

    def close(self) -> None:
        for worker, wake_up in self._wake_up_queues.items():
            wake_up.put(False)
            worker.join(1)


@functools.cache
def _pool() -> _Pool:
    pool = _Pool(thread_count())
    atexit.register(pool.close)  # no worker may be in compiled code while that is unloaded
    return pool


on_change.append(_pool.cache_clear)

_ALONE = new_counters(1)
_body: Any = None  # each copy of `_launch` has its own


def _launch(counters_id: int, count: int, zero: Any, arguments: tuple[Any, ...]) -> Any:
    return run_job(elements(counters_id, 0), as_job(_body, (zero, *arguments)), count)


def threaded(body: Callable[..., None]) -> Callable[..., None]:
    """Turn `body(start, stop, zero, *arguments)` into `kernel(dtype, count, *arguments)`.

    The kernel runs the body in threads, on slices that cover `range(count)`. `zero` has the dtype.
    It is compiled at the first call with each dtype, and cached on disk. Later calls must give
    arguments of the same types: testing them would take longer than a small kernel does.
    """
    launch: Any = cached_kernel(_launch, body, _body=compiled(body))
    entries: dict[DType, Callable[..., int]] = {}

    @functools.wraps(body)
    def kernel(dtype: DType, count: int, *arguments: Any) -> None:
        if (entry := entries.get(dtype)) is None:
            kinds = (types.int64, types.int64, from_dtype(dtype), typeof(arguments))
            entry = entries[dtype] = launch.compile(kinds)
        counters = _ALONE
        if count > 1:
            pool = _pool()
            counters = pool.counters
            if pool.sleepers:
                pool.wake()
        if entry(id(counters), count, 0.0, arguments):
            raise MemoryError(f"The kernel {body.__name__} found no room for its buffers.")

    return kernel

"""The threads that run compiled kernels, and the memory that each has to itself."""

from __future__ import annotations

import atexit
import functools
import threading

import numpy as np

from chainer_lite.kernels.cpu.allocation import CACHE_LINE
from chainer_lite.kernels.cpu.native.caching import cached_kernel
from chainer_lite.kernels.cpu.native.work_stealing import IS_CLOSED, new_counters, serve
from chainer_lite.kernels.cpu.threads import on_change, thread_count

WORKSPACE_BYTES = 3 << 20

_serve = cached_kernel(serve, serve)


class Memory:
    """Bytes that start at a cache line. Their `address` is valid while this object lives."""

    __slots__ = ("_bytes", "address", "size")

    def __init__(self, size: int) -> None:
        self._bytes, self.size = np.empty(size + CACHE_LINE, np.uint8), size
        self.address: int = -(-self._bytes.ctypes.data // CACHE_LINE) * CACHE_LINE


class Pool:
    """Work-stealing counters, and a worker for each thread but the caller's."""

    def __init__(self, threads: int) -> None:
        self.counters = new_counters(threads)
        self.address: int = self.counters.ctypes.data
        self._workers: list[threading.Thread] = []
        if threads > 1:
            _serve(self.address, 0, 0)  # so that no worker waits for the compiler
        for number in range(1, threads):
            worker = threading.Thread(
                target=self._work, args=(number,), name="chainer_lite worker", daemon=True
            )
            try:
                worker.start()
            except RuntimeError:  # at exit, or over a limit; the others take its pieces
                break
            self._workers.append(worker)

    def _work(self, number: int) -> None:
        workspace = Memory(WORKSPACE_BYTES)
        _serve(self.address, number, workspace.address)

    def close(self) -> None:
        self.counters[IS_CLOSED] = 1
        for worker in filter(threading.Thread.is_alive, self._workers):  # none is, after a fork
            _serve(self.address, 0, 0)
            worker.join(1)


@functools.cache
def pool() -> Pool:
    threads = Pool(thread_count())
    atexit.register(threads.close)  # no worker may be in compiled code while that is unloaded
    return threads


on_change.append(pool.cache_clear)

"""The one pool of threads that runs large CPU kernels.

Idle BLAS threads spin for milliseconds, which starves any other pool. So this pool also runs the
large matrix products, in pieces, while BLAS is held to one thread. Its own workers sleep when idle.
"""

from __future__ import annotations

import functools
import itertools
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

_THREAD_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)


@functools.cache
def thread_count() -> int:
    """The cores that this process may use, or fewer if the environment says so."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    settings = [os.environ.get(name, "").partition(",")[0] for name in _THREAD_VARIABLES]
    return min([cores, *(int(text) for text in settings if text.isdigit() and int(text))])


class _Pool:
    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(thread_count() - 1):
            threading.Thread(target=self._work, name="chainer_lite worker", daemon=True).start()

    def _work(self) -> None:
        while True:
            self._run(*self.jobs.get())

    @staticmethod
    def _run(
        function: Callable[..., None],
        arguments: list[Any],
        outcomes: queue.SimpleQueue[Exception | None],
    ) -> None:
        outcome = None
        try:
            function(*arguments)
        except Exception as error:
            outcome = error
        arguments.clear()  # so that the caller's arrays die when the caller drops them
        outcomes.put(outcome)


_pool = functools.cache(_Pool)


def run_in_parallel(function: Callable[..., None], count: int, *arguments: Any) -> None:
    """Call `function(start, stop, *arguments)` on slices that cover `range(count)`, in threads.

    The function must release the GIL, as NumPy and `compiled` functions do.
    """
    parts = min(count, thread_count())
    if parts <= 1:
        function(0, count, *arguments)
        return
    bounds = [count * part // parts for part in range(parts + 1)]
    outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
    for start, stop in itertools.pairwise(bounds[1:]):
        _pool().jobs.put((function, [start, stop, *arguments], outcomes))
    try:
        function(0, bounds[1], *arguments)
    finally:
        errors = [outcomes.get() for _ in range(parts - 1)]
    for error in errors:
        if error is not None:
            raise error


class _SerialBlas:
    """A context that holds BLAS to one thread. Any number of threads may be inside it.

    It is false if there is no OpenBLAS with its own pool, as in NumPy's wheels. Other libraries
    count threads for each caller, and are left to themselves.
    """

    def __init__(self) -> None:
        import threadpoolctl

        found = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
        self._libraries = found.select(threading_layer="pthreads").lib_controllers
        self._lock = threading.Lock()
        self._users = 0
        self._saved: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._libraries)

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._saved = [blas.num_threads for blas in self._libraries]
                self._set([1] * len(self._saved))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self.restore()

    def restore(self) -> None:
        if self._saved:
            self._set(self._saved)
            self._saved = []

    def _set(self, counts: list[int]) -> None:
        for blas, count in zip(self._libraries, counts, strict=True):
            blas.set_num_threads(count)
            if hasattr(blas, "clear_controlling_thread"):  # or no other thread could set it again
                blas.clear_controlling_thread()


serial_blas = functools.cache(_SerialBlas)


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, and maybe a lock that one of them held."""
    if serial_blas.cache_info().currsize:
        serial_blas().restore()
    for cached in (thread_count, _pool, serial_blas):
        cached.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)

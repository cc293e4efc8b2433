"""Threads that each hand tasks to one worker.

The standard executors join their threads when Python exits, so one stuck example would keep a
program alive after Ctrl-C.
"""

from __future__ import annotations

import os
import queue
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

_GRACE_SECONDS = 1.0

_Tasks: TypeAlias = "queue.SimpleQueue[tuple[Future[Any], Any] | None]"


class Worker:
    def run(self, task: Any) -> list[Any]:
        raise NotImplementedError

    def revive(self) -> None:
        """Get ready for more tasks. Only the iterator's caller calls it, because it may fork.

        Forking in one thread while another is inside BLAS can hang both processes.
        """

    def stop(self) -> None:
        """Called from another thread. A `run` in progress should end, if it can."""
        raise NotImplementedError


class Pool:
    """A set of workers. Each task goes to whichever is free."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers, self.pid = workers, os.getpid()
        self._tasks: _Tasks = queue.SimpleQueue()
        threads = [
            threading.Thread(target=_serve, args=(worker, self._tasks), daemon=True)
            for worker in workers
        ]
        for thread in threads:
            thread.start()
        self.close = weakref.finalize(self, _close, self.pid, self._tasks, workers, threads)

    def submit(self, task: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((future, task))
        return future


def _serve(worker: Worker, tasks: _Tasks) -> None:
    for future, task in iter(tasks.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(worker.run(task))
            except BaseException as error:
                future.set_exception(error)


def _close(
    pid: int, tasks: _Tasks, workers: Sequence[Worker], threads: Sequence[threading.Thread]
) -> None:
    if os.getpid() != pid:  # a forked copy does not own the workers
        return
    for worker in workers:
        tasks.put(None)
        worker.stop()
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():  # the garbage collector runs in any thread
            thread.join(max(deadline - time.monotonic(), 0))

"""Ways to write a snapshot: at once, or in a thread or a process while training goes on.

A background write that fails raises at the next snapshot, or when training ends.
"""

from __future__ import annotations

import atexit
import contextlib
import multiprocessing
import os
import pathlib
import pickle
import queue
import signal
import threading
from collections.abc import Callable
from typing import Any

from chainer_lite.iterators.process_worker import exit_with_parent
from chainer_lite.serializers.npz import save_npz
from chainer_lite.support.files import PathLike, replacing

SaveFunction = Callable[..., object]

_POLL_SECONDS = 0.2


class TimedArrays(dict[str, Any]):
    """A snapshot's arrays. Their file gets the time `taken_at`, by which a run knows it again."""

    taken_at = 0


class Writer:
    """The base class. A snapshot calls `writer(filename, outdir, arrays)`."""

    def __call__(self, filename: str, outdir: PathLike, target: Any) -> None:
        raise NotImplementedError

    def finalize(self) -> None:
        """Wait until everything is written."""

    def save(
        self, filename: str, outdir: PathLike, target: Any, savefun: SaveFunction, **kwds: Any
    ) -> None:
        """Call `savefun(path, target, **kwds)` on a draft, which then replaces the file."""
        path = pathlib.Path(outdir, filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            is_timed = isinstance(target, TimedArrays)
            savefun(draft, dict(target) if is_timed else target, **kwds)
            if is_timed:
                with contextlib.suppress(OSError):  # not every file system allows it
                    os.utime(draft, ns=(target.taken_at, target.taken_at))


class SimpleWriter(Writer):
    """Writes at once. The keywords go to `savefun`."""

    def __init__(self, savefun: SaveFunction = save_npz, **kwds: Any) -> None:
        self._savefun = savefun
        self._kwds = kwds

    def __call__(self, filename: str, outdir: PathLike, target: Any) -> None:
        self.save(filename, outdir, target, self._savefun, **self._kwds)


def sets_times(writer: Any) -> bool:
    """Whether it is known to write with `Writer.save`. A subclass or a task may not."""
    return type(writer).__module__ == __name__ and (
        not isinstance(writer, QueueWriter) or sets_times(writer._task)
    )


class _Thread(threading.Thread):
    error: Exception | None = None

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.error = error


class _Process(multiprocessing.Process):
    def run(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent waits for the file
        if self.daemon:  # it would wait for its next task for ever
            threading.Thread(target=exit_with_parent, daemon=True).start()
        super().run()


class _BackgroundWriter(Writer):
    _worker: Any = None

    def _join(self) -> None:
        worker, self._worker = self._worker, None
        if worker is None:
            return
        worker.join()
        if error := getattr(worker, "error", None):
            raise RuntimeError(f"A snapshot could not be written: {error!r}") from error
        if code := getattr(worker, "exitcode", 0):
            raise RuntimeError(f"A snapshot could not be written: its process ended with {code}.")

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process gets the writer without its handles."""
        return {**vars(self), "_worker": None, "_queue": None}


class StandardWriter(_BackgroundWriter):
    """Starts a worker for each snapshot, once the last has finished."""

    def __init__(self, savefun: SaveFunction = save_npz, **kwds: Any) -> None:
        self._savefun = savefun
        self._kwds = kwds

    def __call__(self, filename: str, outdir: PathLike, target: Any) -> None:
        self._join()
        worker = self.create_worker(filename, outdir, target, **self._kwds)
        worker.start()
        self._worker = worker

    def create_worker(self, filename: str, outdir: PathLike, target: Any, **kwds: Any) -> Any:
        """Return an unstarted thread or process that saves."""
        raise NotImplementedError

    def finalize(self) -> None:
        self._join()


class ThreadWriter(StandardWriter):
    """Writes each snapshot in a new thread."""

    def create_worker(self, filename: str, outdir: PathLike, target: Any, **kwds: Any) -> Any:
        return _Thread(
            target=self.save, args=(filename, outdir, target, self._savefun), kwargs=kwds
        )


class ProcessWriter(StandardWriter):
    """Writes each snapshot in a new process."""

    def create_worker(self, filename: str, outdir: PathLike, target: Any, **kwds: Any) -> Any:
        return _Process(
            target=self.save, args=(filename, outdir, target, self._savefun), kwargs=kwds
        )


class QueueWriter(_BackgroundWriter):
    """Hands the snapshots to one worker, which calls `task(filename, outdir, arrays)` on each."""

    def __init__(self, savefun: SaveFunction = save_npz, task: Any = None) -> None:
        self._task = self.create_task(savefun) if task is None else task
        self._queue: Any = None

    def create_task(self, savefun: SaveFunction) -> Any:
        return SimpleWriter(savefun)

    def create_queue(self) -> Any:
        raise NotImplementedError

    def create_consumer(self, q: Any) -> Any:
        """Return an unstarted thread or process that runs `consume(q)`."""
        raise NotImplementedError

    def consume(self, q: Any) -> None:
        """Run the tasks in the queue until None comes."""
        for task, *arguments in iter(q.get, None):
            task(*arguments)

    def __call__(self, filename: str, outdir: PathLike, target: Any) -> None:
        if self._worker is None:
            self._queue = self.create_queue()
            worker = self.create_consumer(self._queue)
            worker.start()
            self._worker = worker
            atexit.register(self.finalize)
        if not self._put((self._task, filename, outdir, target)):
            self.finalize()
            raise RuntimeError("A snapshot could not be written: the worker has stopped.")

    def _put(self, item: Any) -> bool:
        """Wait for room in the queue, for as long as the worker lives."""
        while self._worker.is_alive():
            with contextlib.suppress(queue.Full):
                self._queue.put(item, timeout=_POLL_SECONDS)
                return True
        return False

    def finalize(self) -> None:
        if self._worker is not None:
            atexit.unregister(self.finalize)
            self._put(None)
            try:
                self._join()
            finally:
                if hasattr(self._queue, "cancel_join_thread"):  # nobody is left to read from it
                    self._queue.cancel_join_thread()


class ThreadQueueWriter(QueueWriter):
    """A QueueWriter whose worker is a thread. Training waits if two snapshots are waiting."""

    def create_queue(self) -> Any:
        return queue.Queue(2)

    def create_consumer(self, q: Any) -> Any:
        return _Thread(target=self.consume, args=(q,), daemon=True)


class ProcessQueueWriter(QueueWriter):
    """A QueueWriter whose worker is a process. `savefun` or `task` must be picklable."""

    def __init__(self, savefun: SaveFunction = save_npz, task: Any = None) -> None:
        super().__init__(savefun, task)
        pickle.dumps(self._task)  # the queue would drop it without raising

    def create_queue(self) -> Any:
        return multiprocessing.Queue(2)

    def create_consumer(self, q: Any) -> Any:
        return _Process(target=self.consume, args=(q,), daemon=True)

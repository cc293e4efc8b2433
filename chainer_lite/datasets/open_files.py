"""Open files that threads and worker processes can share."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any


class SharedFile:
    """A file that each process opens for itself, because forked ones would share one position.

    `opener` must be picklable.
    """

    def __init__(self, opener: Callable[[], Any]) -> None:
        self._opener = opener
        self._locks: dict[int, threading.Lock] = {}
        self._files: dict[int, Any] = {}

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[Any]:
        """Give the open file to one thread at a time."""
        with self._lock():
            if os.getpid() not in self._files:
                self._files[os.getpid()] = self._opener()
            yield self._files[os.getpid()]

    def close(self) -> None:
        with self._lock():
            if os.getpid() in self._files:
                self._files.pop(os.getpid()).close()

    __del__ = close

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (self._opener,)

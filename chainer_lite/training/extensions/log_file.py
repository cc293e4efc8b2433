"""A file that holds a JSON list, and that grows by one entry at a cost that does not grow."""

from __future__ import annotations

import os
import pathlib
from typing import Any

from chainer_lite.serializers.states import as_json
from chainer_lite.support.files import replacing

_END = b"\n]"


def _encoded(entries: list[Any]) -> bytes:
    return as_json(entries, indent=4).encode()


def _as_item(entry: Any) -> bytes:
    """The entry as it stands between the brackets."""
    return _encoded([entry])[1 : -len(_END)]


class LogFile:
    """Mirrors a list. A new entry takes the place of the closing bracket, in a single write."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        self._count = 0
        self._last = b""  # the last entry in the file
        self._version: tuple[int, ...] | None = None

    def update(self, entries: list[Any]) -> None:
        """Write the entries that are new. The one before them may have been edited."""
        if self._count < len(entries) and self._is_as_written():
            items = [_as_item(entry) for entry in entries[self._count - 1 :]]
            self._replace_tail(self._last + _END, b",".join(items) + _END)
        else:
            self._rewrite(_encoded(entries))
        self._count, self._last = len(entries), _as_item(entries[-1])
        self._version = self._present_version()

    def finish(self, entries: list[Any]) -> None:
        """Catch up with any edits of earlier entries."""
        if entries and self._is_as_written():
            if (text := _encoded(entries)) != self.path.read_bytes():
                self._rewrite(text)
            self._version = None

    def _is_as_written(self) -> bool:
        return self._version is not None and self._version == self._present_version()

    def _present_version(self) -> tuple[int, ...] | None:
        """Something that changes if anything else writes the file. A pipe has none."""
        if not self.path.is_file():
            return None
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _rewrite(self, text: bytes) -> None:
        with replacing(self.path) as draft:
            pathlib.Path(draft).write_bytes(text)

    def _replace_tail(self, old: bytes, new: bytes) -> None:
        with self.path.open("r+b", buffering=0) as file:
            start = file.seek(-len(old), os.SEEK_END)
            try:
                _write_all(file, new)
                file.truncate()
            except BaseException:  # the disk is full, or Ctrl-C was pressed
                file.seek(start)
                _write_all(file, old)
                file.truncate()
                raise


def _write_all(file: Any, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]

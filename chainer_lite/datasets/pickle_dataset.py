"""A file of pickles, one after the other, as a data set."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import threading
import weakref
from typing import IO, Any, Self

from chainer_lite.dataset.dataset_mixin import DatasetMixin, as_position
from chainer_lite.support.files import PathLike


class PickleDatasetWriter:
    """Appends examples to a binary file, for `PickleDataset` to read."""

    def __init__(self, writer: IO[bytes], protocol: int = 5) -> None:
        self._writer, self._protocol = writer, protocol

    def write(self, x: Any) -> None:
        self._writer.write(pickle.dumps(x, self._protocol))  # nothing, if x cannot be pickled

    def flush(self) -> None:
        if hasattr(self._writer, "flush"):
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class PickleDataset(DatasetMixin):
    """The examples that a `PickleDatasetWriter` wrote, read when they are needed.

    `reader` is a binary file that can seek. A pickle can run any code: read only trusted files.
    """

    def __init__(self, reader: IO[bytes]) -> None:
        if not reader.seekable():
            raise ValueError("PickleDataset needs a file that can seek.")
        self._reader, self._lock = reader, threading.Lock()
        name = getattr(reader, "name", None)
        is_named = self._is_disk_file() and isinstance(name, str | os.PathLike)
        self._path = os.path.abspath(str(name)) if is_named else None
        size = reader.seek(0, os.SEEK_END)
        self._offsets = [reader.seek(0)]
        while self._offsets[-1] < size:
            try:
                pickle.load(reader)
            except (EOFError, pickle.UnpicklingError) as error:
                raise pickle.UnpicklingError(
                    f"{name or 'The file'} is cut short or damaged in example {len(self)}, which "
                    f"starts at byte {self._offsets[-1]}: {error}"
                ) from error
            self._offsets.append(reader.tell())

    def _is_disk_file(self) -> bool:
        return isinstance(getattr(self._reader, "raw", self._reader), io.FileIO)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def get_example(self, index: int) -> Any:
        position = as_position(index, len(self))
        start, end = self._offsets[position : position + 2]
        if self._is_disk_file() and hasattr(os, "pread"):  # forked workers share one position
            return pickle.loads(os.pread(self._reader.fileno(), end - start, start))
        with self._lock:
            self._reader.seek(start)
            return pickle.load(self._reader)

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_reader": None if self._path else self._reader}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
        if self._path:
            self._reader = io.BufferedReader(io.FileIO(self._path))
            weakref.finalize(self, self._reader.close)


def open_pickle_dataset(path: PathLike) -> PickleDataset:
    """Open a `PickleDataset`. Close it, or use it in a `with` statement."""
    with contextlib.ExitStack() as on_error:
        dataset = PickleDataset(on_error.enter_context(open(path, "rb")))
        on_error.pop_all()
    return dataset


def open_pickle_dataset_writer(path: PathLike, protocol: int = 5) -> PickleDatasetWriter:
    """Start a file for `open_pickle_dataset`. Close the writer, or use it in a `with` statement."""
    return PickleDatasetWriter(open(path, "wb"), protocol)

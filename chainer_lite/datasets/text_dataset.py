"""The lines of text files as a data set."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from chainer_lite.dataset.dataset_mixin import DatasetMixin, as_position
from chainer_lite.datasets.open_files import SharedFile
from chainer_lite.datasets.text_files import lines_of, open_text
from chainer_lite.support.files import PathLike

_PerFile: TypeAlias = str | Sequence[str | None] | None


class TextDataset(DatasetMixin):
    """Example `i` is line `i` of a file, with its line break. Several files give a tuple of lines.

    Lines are read when they are needed. Blank lines count, so that files stay aligned:
    `filter_func(*lines)` returns False for those to leave out. `encoding`, `errors` and `newline`
    are as for `open`, once or for each file. The default encoding is UTF-8, unless a byte order
    mark says otherwise.
    """

    def __init__(
        self,
        paths: PathLike | Sequence[PathLike],
        encoding: _PerFile = None,
        errors: _PerFile = None,
        newline: _PerFile = None,
        filter_func: Callable[..., object] | None = None,
    ) -> None:
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._paths = [os.path.abspath(path) for path in listed]
        if not self._paths:
            raise ValueError("TextDataset needs at least one file.")
        options = {"encoding": encoding, "errors": errors, "newline": newline}
        columns = [self._for_each_file(name, value) for name, value in options.items()]
        self._files = [
            SharedFile(functools.partial(open_text, *arguments))
            for arguments in zip(self._paths, *columns, strict=True)
        ]
        self._offsets = self._find_lines(filter_func)

    def _for_each_file(self, name: str, value: _PerFile) -> Sequence[str | None]:
        if value is None or isinstance(value, str):
            return [value] * len(self._paths)
        if len(value) != len(self._paths):
            raise ValueError(f"`{name}` has {len(value)} entries for {len(self._paths)} files.")
        return value

    def _find_lines(self, filter_func: Callable[..., object] | None) -> list[list[int]]:
        offsets: list[list[int]] = [[] for _ in self._files]
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(file.borrowed()) for file in self._files]
            starts = [0] * len(files)
            for number, lines in enumerate(itertools.zip_longest(*map(lines_of, files)), 1):
                if None in lines:
                    self._check_surplus(number, lines)
                elif filter_func is None or filter_func(*lines):
                    for found, start in zip(offsets, starts, strict=True):
                        found.append(start)
                starts = [file.tell() for file in files]
        return offsets

    def _check_surplus(self, number: int, lines: Sequence[str | None]) -> None:
        """Check that only blank lines follow the end of the shortest file."""
        for path, line in zip(self._paths, lines, strict=True):
            if line is not None and line.strip():
                raise ValueError(
                    f"{path}, line {number}: {self._paths[lines.index(None)]} has ended before "
                    "this line. The files must have the same number of lines."
                )

    def __len__(self) -> int:
        return len(self._offsets[0])

    def get_example(self, idx: int) -> Any:
        position = as_position(idx, len(self))
        lines = []
        for path, shared, offsets in zip(self._paths, self._files, self._offsets, strict=True):
            with shared.borrowed() as file:
                file.seek(offsets[position])
                lines.append(file.readline())
            if not lines[-1]:
                raise OSError(f"{path} has become shorter since the data set was made.")
        return lines[0] if len(lines) == 1 else tuple(lines)

    def close(self) -> None:
        """Close the files. Reading another example opens them again."""
        for file in self._files:
            file.close()

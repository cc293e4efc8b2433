"""Reading the arrays of a file that may be damaged."""

from __future__ import annotations

import contextlib
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from chainer_lite.backends.arrays import Array
from chainer_lite.core.files import PathLike
from chainer_lite.serializers.values import DamagedFile

_SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError, OverflowError),
)


@contextlib.contextmanager
def reading(place: str, *more_signs: type[Exception]) -> Iterator[None]:
    """In this block, the errors that a damaged file causes become a DamagedFile."""
    signs: tuple[type[Exception], ...] = (*_SIGNS_OF_DAMAGE, *more_signs)
    try:
        yield
    except signs as error:
        raise DamagedFile(f"Cannot load {place}: {str(error) or 'it ends too early.'}") from error


def readable(filename: PathLike) -> str:
    """The name as text. A missing file or a folder is no damage, and raises its own OSError."""
    open(filename, "rb").close()
    return os.fsdecode(filename)


class Entries(Mapping[str, Array]):
    """The arrays of an open file. `__getitem__` reads one, and tests its checksum."""

    _index: Mapping[str, Any]  # what the format needs to find each

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def __contains__(self, key: object) -> bool:
        return key in self._index

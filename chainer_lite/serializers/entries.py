"""Reading the arrays of a file that may be damaged."""

from __future__ import annotations

import contextlib
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.serializers.values import DamagedFile
from chainer_lite.support.files import PathLike

_SIGNS_OF_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError, OverflowError),
)
_OLD_PYTORCH_MAGIC = bytes.fromhex("6cfc9c46f9206aa85019")


@contextlib.contextmanager
def reading(place: str, *more_signs: type[Exception]) -> Iterator[None]:
    """Turn the errors that a damaged file causes in a block into a DamagedFile."""
    signs: tuple[type[Exception], ...] = (*_SIGNS_OF_DAMAGE, *more_signs)
    try:
        yield
    except signs as error:
        raise DamagedFile(f"Cannot load {place}: {str(error) or 'it ends too early.'}") from error


def readable(filename: PathLike) -> str:
    """The name as text. A missing file or a folder is no damage, and raises its own OSError."""
    with open(filename, "rb") as stream:
        refuse_pytorch(stream, source := os.fsdecode(filename))
    return source


def refuse_pytorch(stream: IO[bytes], source: str) -> None:
    """`torch.save` writes a zip archive that starts with data.pkl, or before 1.6 a bare pickle."""
    position = stream.tell()
    start = stream.read(1024)
    stream.seek(position)
    first_name = start[30 : 30 + int.from_bytes(start[26:28], "little")]
    is_archive = start.startswith(b"PK\3\4") and first_name.endswith(b"/data.pkl")
    if is_archive or (start.startswith(b"\x80") and _OLD_PYTORCH_MAGIC in start[:32]):
        raise ValueError(
            f"Cannot load {source}: it is a PyTorch file, whose pickle could run any code. Convert "
            "it where PyTorch is installed, and give the result to load_safetensors:\n"
            "    import safetensors.torch, torch\n"
            f'    state = torch.load({source!r}, map_location="cpu", weights_only=True)\n'
            "    state = {key: x.contiguous().clone() for key, x in state.items()}\n"
            '    safetensors.torch.save_file(state, "model.safetensors")'
        )


class Header(NamedTuple):
    """What a file says of an array. None has the dtype `object`."""

    shape: Shape
    dtype: np.dtype[Any]


def header_of(entries: Mapping[str, Array], key: str) -> Header:
    if isinstance(entries, Entries):
        return entries.header(key)
    array = np.asarray(entries[key])
    return Header(array.shape, array.dtype)


class Entries(Mapping[str, Array]):
    """The arrays of an open file. `__getitem__` reads one, and tests its checksum."""

    _index: Mapping[str, Any]  # what the format needs to find each
    may_inflate = False  # whether an array can be far larger than the file
    is_foreign = False  # whether it may number a Sequential in another way than Chainer

    def header(self, key: str) -> Header:
        """The shape and dtype of an array, without reading or inflating it."""
        raise NotImplementedError

    def release(self, key: str) -> None:
        """Note that an array will not be read again."""

    def __iter__(self) -> Iterator[str]:
        return iter(self._index)

    def __len__(self) -> int:
        return len(self._index)

    def __contains__(self, key: object) -> bool:
        return key in self._index

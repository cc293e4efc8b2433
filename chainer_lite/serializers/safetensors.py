"""The safetensors format, in which most pretrained weights are published."""

from __future__ import annotations

import contextlib
import io
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.serializers.archive import read_npy, write_npy
from chainer_lite.serializers.converting import Converted, Converter, is_dotted
from chainer_lite.serializers.entries import Entries, Header, readable, reading
from chainer_lite.serializers.loading import FileDeserializer
from chainer_lite.serializers.npz import check_order, collect, is_bare_mapping
from chainer_lite.serializers.shards import Shards, find_weights, read_index
from chainer_lite.serializers.values import (
    FORMAT_VERSION,
    FROM_DICT_KEY,
    VERSION_KEY,
    check_version,
    raw_blocks,
)
from chainer_lite.support.extras import import_extra
from chainer_lite.support.files import PathLike, replacing

_METADATA_KEY = "__metadata__"
_CHECKSUMS_KEY = "chainer_lite crc32"
_NPY_KEY = "chainer_lite npy"
# The format's name for each dtype that NumPy has too.
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_FORMAT_NAMES = {ours: theirs for theirs, ours in _DTYPES.items()}


def _library() -> Any:
    return import_extra("safetensors", "The safetensors format")


def _bytes_of(tensor: Array) -> Iterator[memoryview]:
    return raw_blocks(
        tensor, tensor.dtype if tensor.dtype.isnative else tensor.dtype.newbyteorder()
    )


def _checksum(tensor: Array, is_npy: bool) -> int:
    """A CRC of a tensor's bytes, dtype and shape, since nothing else protects the header."""
    checksum = zlib.crc32(f"{'npy' if is_npy else tensor.dtype.name} {list(tensor.shape)}".encode())
    for block in _bytes_of(tensor):
        checksum = zlib.crc32(block, checksum)
    return checksum


def _as_npy_bytes(array: Array) -> Array:
    write_npy(stream := io.BytesIO(), array)
    return np.frombuffer(stream.getvalue(), np.uint8)


def save_safetensors(filename: PathLike, obj: Any) -> None:
    """Save an object or a dict of arrays to a safetensors file, which has no compression."""
    _library()  # what cannot be loaded is not saved
    tensors = collect(obj)
    if _METADATA_KEY in tensors:
        raise ValueError(
            f"Cannot save {_METADATA_KEY!r}: the safetensors format reserves that key."
        )
    wrapped = {
        key: _as_npy_bytes(array)
        for key, array in tensors.items()
        if array.dtype.name not in _FORMAT_NAMES
    }
    tensors |= wrapped
    checksums = {key: _checksum(tensor, key in wrapped) for key, tensor in tensors.items()}
    metadata = {
        VERSION_KEY: str(FORMAT_VERSION),
        _CHECKSUMS_KEY: json.dumps(checksums),
        _NPY_KEY: json.dumps(list(wrapped)),
    }
    if is_bare_mapping(obj):
        metadata[FROM_DICT_KEY] = "1"
    with replacing(filename) as draft, open(draft, "wb") as stream:
        _write(stream, tensors, metadata)


def _write(stream: IO[bytes], tensors: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    """The library's own writer needs every tensor at once, on the host and in C order."""
    keys = sorted(tensors, key=lambda key: -tensors[key].itemsize)  # so that each is aligned
    header: dict[str, Any] = {_METADATA_KEY: metadata}
    end = 0
    for key in keys:
        tensor = tensors[key]
        header[key] = {
            "dtype": _FORMAT_NAMES[tensor.dtype.name],
            "shape": tensor.shape,
            "data_offsets": [end, end := end + tensor.nbytes],
        }
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    stream.write(len(text).to_bytes(8, "little") + text)
    for key in keys:
        stream.writelines(_bytes_of(tensors[key]))


class _Tensors(Entries):
    """The tensors of an open file. The library would map it, and keep all that it read resident."""

    def __init__(self, stream: io.BufferedReader, source: str) -> None:
        self._stream, self._source = stream, source
        damaged = f"{source}, which is damaged"
        with reading(damaged):
            header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        metadata = header.pop(_METADATA_KEY, None) or {}
        self._index, self._data_start = dict(sorted(header.items())), stream.tell()
        with reading(damaged):
            version = int(metadata.get(VERSION_KEY, 0))
        check_version(version, source)
        self.is_foreign = not version or FROM_DICT_KEY in metadata
        with reading(damaged):
            self._checksums = dict(json.loads(metadata.get(_CHECKSUMS_KEY, "{}")))
            self._npy_keys = set(json.loads(metadata.get(_NPY_KEY, "[]")))
            if (version or self._checksums) and (odd := self._index.keys() ^ self._checksums):
                raise ValueError(f"its tensors and checksums disagree about {min(odd)!r}.")

    def _dtype(self, key: str) -> np.dtype[Any]:
        if (dtype := self._index[key]["dtype"]) not in _DTYPES:
            raise ValueError(f"NumPy has no dtype like its {dtype}.")
        if dtype == "BF16":  # this import teaches NumPy the dtype
            import_extra("ml_dtypes", "Loading a bfloat16 array")
        return np.dtype(_DTYPES[dtype])

    def header(self, key: str) -> Header:
        if key in self._npy_keys:
            array = self[key]
            return Header(array.shape, array.dtype)
        with reading(f"{key!r} in {self._source}"):
            return Header(tuple(self._index[key]["shape"]), self._dtype(key))

    def __getitem__(self, key: str) -> Array:
        entry, is_npy = self._index[key], key in self._npy_keys
        with reading(f"{key!r} in {self._source}"):
            tensor = np.empty(entry["shape"], self._dtype(key))
            self._stream.seek(self._data_start + entry["data_offsets"][0])
            if self._stream.readinto(tensor.reshape(-1).view(np.uint8).data) != tensor.nbytes:
                raise EOFError
            if self._checksums and self._checksums[key] != _checksum(tensor, is_npy):
                raise ValueError("its checksum is wrong, so it has changed since it was saved.")
            return read_npy(io.BytesIO(tensor.tobytes()), tensor.nbytes) if is_npy else tensor


def _open(filename: PathLike, scope: contextlib.ExitStack) -> _Tensors:
    library, source = _library(), readable(filename)
    with reading(f"{source}, which is damaged or is no safetensors file", library.SafetensorError):
        library.safe_open(source, "numpy")  # this checks the header against the file
    return _Tensors(scope.enter_context(open(source, "rb")), source)


def load_safetensors(
    filename: PathLike,
    obj: Any,
    path: str = "",
    strict: bool = True,
    ignore_names: Any = None,
    *,
    convert: Converter | None = None,
) -> None:
    """Load a safetensors file into `obj`, with `load_npz`'s options. An error changes nothing.

    `filename` may also be the JSON index of a sharded model, or a model's folder.
    `convert` adapts another framework's file. It takes a dict of all the file's NumPy arrays, and
    returns one with `obj`'s paths and layouts. The other options apply to what it returns.
    """
    check_order(obj)
    _library()  # a missing extra comes before a missing file
    source = find_weights(filename)
    with contextlib.ExitStack() as scope:
        entries: Mapping[str, Array]
        if source.lower().endswith(".json"):
            index = read_index(source)
            files = {shard: _open(shard, scope) for shard in dict.fromkeys(index.values())}
            entries = Shards(index, files, source)
        else:
            files = {source: (entries := _open(source, scope))}
        is_foreign = any(file.is_foreign for file in files.values())
        origins: dict[str, str] = {}
        if convert is not None:
            is_foreign = is_foreign or any(map(is_dotted, entries))
            entries = Converted(entries, convert)
            origins, source = entries.origins, f"{source} (as converted)"
        FileDeserializer(
            entries, source, path, strict, ignore_names, origins if is_foreign else None
        ).load(obj)


def is_safetensors(start: bytes) -> bool:
    """Whether a file's first bytes are a header's length, and then its JSON."""
    return start[8:9] == b"{"

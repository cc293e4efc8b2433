"""The safetensors format, in which most pretrained weights are published."""

from __future__ import annotations

import contextlib
import io
import json
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.serializers.archive import read_npy, write_npy
from chainer_lite.serializers.entries import Entries, Header, readable, reading
from chainer_lite.serializers.kinds import KINDS_KEY
from chainer_lite.serializers.loading import FileDeserializer
from chainer_lite.serializers.npz import check_order, flatten, is_bare_mapping
from chainer_lite.serializers.shards import Shards, find_weights, read_index
from chainer_lite.serializers.values import (
    FORMAT_VERSION,
    FROM_DICT_KEY,
    VERSION_KEY,
    check_version,
)
from chainer_lite.support.extras import import_extra
from chainer_lite.support.files import PathLike, replacing

Converter = Callable[[dict[str, Array]], Mapping[str, Array]]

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


def _library(module: str = "safetensors") -> Any:
    return import_extra(module, "The safetensors format")


def _checksum(tensor: Array, is_npy: bool) -> int:
    """A CRC of a tensor's bytes, dtype and shape, since nothing else protects the header."""
    layout = f"{'npy' if is_npy else tensor.dtype.name} {list(tensor.shape)}"
    return zlib.crc32(tensor.reshape(-1).view(np.uint8).data, zlib.crc32(layout.encode()))


def _as_npy_bytes(array: Array) -> Array:
    write_npy(stream := io.BytesIO(), array)
    return np.frombuffer(stream.getvalue(), np.uint8)


def save_safetensors(filename: PathLike, obj: Any) -> None:
    """Save an object or a dict of arrays to a safetensors file, which has no compression."""
    library, tensors, checksums, npy_keys = _library("safetensors.numpy"), {}, {}, []
    for key, array in flatten(obj).items():
        if key == "__metadata__":
            raise ValueError(f"Cannot save {key!r}: the safetensors format reserves that key.")
        if is_npy := array.dtype.name not in _DTYPES.values():
            npy_keys.append(key)
            array = _as_npy_bytes(array)
        # The library copies raw memory, whatever the strides are.
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        tensors[key] = np.asarray(array, dtype, order="C")
        checksums[key] = _checksum(tensors[key], is_npy)
    metadata = {
        VERSION_KEY: str(FORMAT_VERSION),
        _CHECKSUMS_KEY: json.dumps(checksums),
        _NPY_KEY: json.dumps(npy_keys),
    }
    if is_bare_mapping(obj):
        metadata[FROM_DICT_KEY] = "1"
    image = library.save(tensors, metadata)  # its own writing hides a full disk's OSError
    with replacing(filename) as draft, open(draft, "wb") as stream:
        stream.write(image)


class _Tensors(Entries):
    def __init__(self, file: Any, source: str) -> None:
        self._file, self._source = file, source
        self._index = dict.fromkeys(file.keys())
        metadata, damaged = file.metadata() or {}, f"{source}, which is damaged"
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
        if (dtype := self._file.get_slice(key).get_dtype()) not in _DTYPES:
            raise ValueError(f"NumPy has no dtype like its {dtype}.")
        if dtype == "BF16":  # this import teaches NumPy the dtype
            import_extra("ml_dtypes", "Loading a bfloat16 array")
        return np.dtype(_DTYPES[dtype])

    def header(self, key: str) -> Header:
        if key in self._npy_keys:
            array = self[key]
            return Header(array.shape, array.dtype)
        with reading(f"{key!r} in {self._source}", _library().SafetensorError):
            return Header(tuple(self._file.get_slice(key).get_shape()), self._dtype(key))

    def __getitem__(self, key: str) -> Array:
        if key not in self._index:
            raise KeyError(key)
        with reading(f"{key!r} in {self._source}", _library().SafetensorError):
            self._dtype(key)
            is_npy = key in self._npy_keys
            tensor = self._file.get_tensor(key)
            if self._checksums and self._checksums[key] != _checksum(tensor, is_npy):
                raise ValueError("its checksum is wrong, so it has changed since it was saved.")
            return read_npy(io.BytesIO(tensor.tobytes()), tensor.nbytes) if is_npy else tensor


def _open(filename: PathLike, scope: contextlib.ExitStack) -> _Tensors:
    library, source = _library(), readable(filename)
    with reading(f"{source}, which is damaged or is no safetensors file", library.SafetensorError):
        file = library.safe_open(source, "numpy")
    return _Tensors(scope.enter_context(file), source)


def _owner(array: Any) -> int:
    """What is equal for an array and its views."""
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return id(array)


def _converted(
    entries: Mapping[str, Array], convert: Converter
) -> tuple[Mapping[str, Array], dict[str, str]]:
    """The converted arrays, and the key in the file that each is a view of, if any."""
    arrays = dict(entries)  # this keeps them alive, so that their ids stay unique
    arrays.pop(KINDS_KEY, None)  # a conversion may change them
    converted = convert(dict(arrays))
    if not isinstance(converted, Mapping):
        raise TypeError(f"convert must return a dict of arrays, not a {type(converted).__name__}.")
    names = {_owner(array): key for key, array in arrays.items() if _is_dotted(key)}
    owners = {key: _owner(array) for key, array in converted.items()}
    return converted, {key: names[owner] for key, owner in owners.items() if owner in names}


def _is_dotted(key: str) -> bool:
    return "." in key and "/" not in key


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
            is_foreign = is_foreign or any(map(_is_dotted, entries))
            (entries, origins), source = _converted(entries, convert), f"{source} (as converted)"
        FileDeserializer(
            entries, source, path, strict, ignore_names, origins if is_foreign else None
        ).load(obj)


def is_safetensors(start: bytes) -> bool:
    """Whether a file's first bytes are a header's length, and then its JSON."""
    return start[8:9] == b"{"

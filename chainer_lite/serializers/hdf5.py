"""The HDF5 format, through h5py."""

from __future__ import annotations

import itertools
import os
import struct
import zlib
from typing import IO, Any, Self

import numpy as np

from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.model.serializer import Serializer
from chainer_lite.serializers.entries import Entries, Header, readable, reading
from chainer_lite.serializers.kinds import KINDS_KEY, read_kinds
from chainer_lite.serializers.loading import FileDeserializer
from chainer_lite.serializers.npz import check_order, collect, is_bare_mapping
from chainer_lite.serializers.values import (
    FORMAT_VERSION,
    FROM_DICT_KEY,
    VERSION_KEY,
    as_bfloat16,
    blocks,
    check_depth,
    check_version,
    is_bfloat16,
    is_none,
    to_stored,
)
from chainer_lite.support.extras import import_extra
from chainer_lite.support.files import PathLike, replacing

_BEST_COMPRESSION = 1100  # gzip never shrinks data by more than a factor of 1,032
_UTF8 = ("utf-8", "surrogatepass")  # file names may have lone surrogates
_SEAL = b"chainer_lite crc32 "  # the file ends with this and a checksum, past what HDF5 reads
_SEAL_BYTES = len(_SEAL) + 4
_SUPERBLOCK = struct.Struct("<12s16xQ")  # its start, and where HDF5's part of the file ends
_OUR_SUPERBLOCK = b"\x89HDF\r\n\x1a\n\2\x08\x08\0"


def _h5py() -> Any:
    return import_extra("h5py", "The HDF5 format")


def _checksum(array: Array) -> int:
    """A CRC for a single value, which HDF5's own checksums do not cover."""
    if array.dtype.kind in "SU":
        return zlib.crc32(str(array.tolist()).encode(*_UTF8))
    return zlib.crc32(array.tobytes())


def _fixed_width(text: Array) -> Array:
    """Text as UTF-8. Strings of variable length lie in a heap whose damage makes HDF5 hang."""
    encoded = np.asarray(np.strings.encode(text, *_UTF8))
    return encoded.astype(_h5py().string_dtype("utf-8", max(encoded.itemsize, 1)))


class HDF5Serializer(Serializer):
    """Saves into an `h5py.Group`. `compression` is a gzip level, or None."""

    def __init__(self, group: Any, compression: int | None = 4) -> None:
        self.group = group
        self.compression = compression

    def __getitem__(self, key: str) -> Self:
        return type(self)(self.group.require_group(key.strip("/")), self.compression)

    def __call__(self, key: str, value: Any) -> Any:
        key = key.strip("/")
        stored = to_stored(key, value)
        data, dtype, mark = stored, stored.dtype, None
        if is_none(stored):
            self.group.create_dataset(key, data=_h5py().Empty("f"))
            return value
        if is_bfloat16(stored):
            dtype, mark = np.dtype(np.float32), "bfloat16"
        elif dtype.kind == "U":
            data = _fixed_width(stored)
            dtype, mark = data.dtype, "str"
        options = {"compression": self.compression, "fletcher32": True} if stored.size > 1 else {}
        dataset = self.group.create_dataset(key, data.shape, dtype, **options)
        for rows in blocks(data.shape, dataset.chunks[0] if options else 1):
            dataset[rows] = to_host(data[rows]).astype(dtype, copy=False)
        if mark:
            dataset.attrs["dtype"] = np.bytes_(mark)
        if not options:
            dataset.attrs["crc32"] = _checksum(
                stored if mark == "str" else to_host(data).astype(dtype)
            )
        return value


def _find_datasets(root: Any, source: str) -> dict[str, Any]:
    """The datasets at any depth, by path. h5py's search recurses, and crashes on a deep file."""
    h5py, datasets, seen, pending = _h5py(), {}, {root.id}, [("", root)]
    while pending:
        prefix, group = pending.pop()
        check_depth(prefix, f"load {source}")
        with reading(source, KeyError):
            for name in group:
                if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                    continue
                if isinstance(member := group[name], h5py.Dataset):
                    datasets[prefix + name] = member
                elif isinstance(member, h5py.Group) and member.id not in seen:
                    seen.add(member.id)
                    pending.append((f"{prefix}{name}/", member))
    return datasets


def _check_chunks(dataset: Any) -> None:
    """Damage to their index makes HDF5 skip a filter, or give zeros for a chunk that it misses."""
    grid = [range(0, size, step) for size, step in zip(dataset.shape, dataset.chunks, strict=True)]
    listed: list[Any] = []
    dataset.id.chunk_iter(listed.append)
    if (
        sorted(chunk.chunk_offset for chunk in listed) != list(itertools.product(*grid))
        or sum(chunk.size for chunk in listed) > dataset.file.id.get_filesize()
        or any(dataset.id.read_direct_chunk(chunk.chunk_offset)[0] for chunk in listed)
    ):
        raise ValueError("the index of its chunks is damaged.")


class _Datasets(Entries):
    """The datasets at any depth in a group, by path."""

    may_inflate = True

    def __init__(self, group: Any, source: str, only: str | None = None) -> None:
        self._source = source
        with reading(source, KeyError):
            version = int(group.file.attrs.get(VERSION_KEY, 0))
            self.is_foreign = FROM_DICT_KEY in group.file.attrs
        check_version(version, source)
        self._index = _find_datasets(group, source) if only is None else {only: group[only]}

    def header(self, key: str) -> Header:
        dataset = self._index[key]
        with reading(f"{key!r} in {self._source}", KeyError):
            if dataset.shape is None:
                return Header((), np.dtype(object))
            present = dataset.id.get_storage_size()
            if dataset.nbytes > _BEST_COMPRESSION * min(present, dataset.file.id.get_filesize()):
                raise ValueError(f"it claims {dataset.nbytes} bytes of data, but has {present}.")
            is_text = _h5py().check_vlen_dtype(dataset.dtype) in (str, bytes)
            is_text = is_text or _marked_dtype(dataset) == "str"
            return Header(dataset.shape, np.dtype(str) if is_text else dataset.dtype)

    def __getitem__(self, key: str) -> Array:
        dataset, is_text = self._index[key], self.header(key).dtype.kind == "U"
        with reading(f"{key!r} in {self._source}", KeyError):
            if dataset.shape is None:
                return np.array(None)
            checksum, dtype = dataset.attrs.get("crc32"), _marked_dtype(dataset)
            if dataset.fletcher32 and dataset.compression in (
                None,
                "gzip",
            ):  # others may be skipped
                _check_chunks(dataset)
            array = np.array(dataset.asstr(*_UTF8)[()], str) if is_text else np.asarray(dataset[()])
            if checksum is not None and checksum != _checksum(array):
                raise ValueError("its checksum is wrong.")
        return as_bfloat16(array) if dtype == "bfloat16" else array


def _marked_dtype(dataset: Any) -> Any:
    return np.array(dataset.attrs.get("dtype", ""), str).tolist()


class HDF5Deserializer(FileDeserializer):
    """Loads from an `h5py.Group`. If `strict`, a missing key is an error."""

    def __init__(self, group: Any, strict: bool = True) -> None:
        self.group = group
        source = group.file.filename + group.name.rstrip("/").replace("/", ":", 1)
        entries = _Datasets(group, source)
        super().__init__(entries, source, "", strict, None, {} if entries.is_foreign else None)

    def _stored_kinds(self) -> dict[str, str]:
        root, prefix = self.group.file, f"{self.group.name.strip('/')}/"
        if prefix == "/" or KINDS_KEY not in root:
            return super()._stored_kinds()
        kinds = read_kinds(_Datasets(root, self._source, only=KINDS_KEY), self._source)
        inside = [path for path in kinds if f"{path}/".startswith(prefix)]
        return {path[len(prefix) :]: kinds[path] for path in inside}


def save_hdf5(filename: PathLike, obj: Any, compression: int | None = 4) -> None:
    """Save an object or a dict of arrays as HDF5. `compression` is a gzip level, or None."""
    h5py, arrays = _h5py(), collect(obj)
    versions = ("v108", "v108")  # from 1.8 on, headers have checksums
    # When a disk is full, HDF5 crashes the process if it opened the file, or with h5py before 3.12.
    with replacing(filename) as draft, open(draft, "w+b") as stream:
        with h5py.File(stream, "w", libver=versions, rdcc_nbytes=0) as file:
            file.attrs[VERSION_KEY] = FORMAT_VERSION
            if is_bare_mapping(obj):
                file.attrs[FROM_DICT_KEY] = 1
            serializer = HDF5Serializer(file, compression)
            for key, array in arrays.items():
                serializer(key, array)
        stream.write(_seal_of(stream, stream.seek(0, os.SEEK_END)))


def _seal_of(stream: IO[bytes], length: int) -> bytes:
    """Read the first `length` bytes, and return the seal that belongs after them."""
    stream.seek(0)
    checksum = 0
    while chunk := stream.read(min(1 << 20, length - stream.tell())):
        checksum = zlib.crc32(chunk, checksum)
    return _SEAL + checksum.to_bytes(4, "little")


def _check_seal(stream: IO[bytes]) -> None:
    """Test the whole file before HDF5 sees it. A program that edits it cuts the seal off."""
    length = stream.seek(0, os.SEEK_END) - _SEAL_BYTES
    if length < _SUPERBLOCK.size:
        return
    stream.seek(length)
    seal = stream.read()
    stream.seek(0)
    has_room_for_one = _SUPERBLOCK.unpack(stream.read(_SUPERBLOCK.size)) == (
        _OUR_SUPERBLOCK,
        length,
    )
    if (has_room_for_one or seal.startswith(_SEAL)) and seal != _seal_of(stream, length):
        raise ValueError("its checksum is wrong.")


def load_hdf5(filename: PathLike, obj: Any) -> None:
    """Load into `obj`. After an error `obj` is unchanged. `HDF5Deserializer` can load a part."""
    check_order(obj)
    h5py, source = _h5py(), readable(filename)
    with reading(f"{source}, which is damaged or is no HDF5 file"):
        with open(filename, "rb") as stream:
            _check_seal(stream)
        file = h5py.File(filename, "r", rdcc_nbytes=0)  # each open dataset would keep a cache
    with file:
        HDF5Deserializer(file).load(obj)

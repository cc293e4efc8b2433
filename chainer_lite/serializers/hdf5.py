"""The HDF5 format, through h5py."""

from __future__ import annotations

import io
import zlib
from typing import Any, Self

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.core.extras import import_extra
from chainer_lite.core.files import PathLike, replacing
from chainer_lite.core.serializer import Serializer
from chainer_lite.serializers.entries import Entries, readable, reading
from chainer_lite.serializers.loading import FileDeserializer
from chainer_lite.serializers.npz import check_order, flatten
from chainer_lite.serializers.values import (
    FORMAT_VERSION,
    VERSION_KEY,
    as_bfloat16,
    check_version,
    is_bfloat16,
    is_none,
    to_stored,
)

_BEST_COMPRESSION = 1100  # gzip never shrinks data by more than a factor of 1,032
_UTF8 = ("utf-8", "surrogatepass")  # file names may have lone surrogates


def _h5py() -> Any:
    return import_extra("h5py", "The HDF5 format")


def _checksum(array: Array) -> int:
    """For single values, which HDF5's own checksums do not cover."""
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
        data, dtype = stored, None
        if is_none(stored):
            data = _h5py().Empty("f")
        elif is_bfloat16(stored):
            data, dtype = stored.astype(np.float32), "bfloat16"
        elif stored.dtype.kind == "U":
            data, dtype = _fixed_width(stored), "str"
        options = {"compression": self.compression, "fletcher32": True} if stored.size > 1 else {}
        dataset = self.group.create_dataset(key, data=data, **options)
        if dtype:
            dataset.attrs["dtype"] = np.bytes_(dtype)
        if not (is_none(stored) or options):
            dataset.attrs["crc32"] = _checksum(stored if dtype == "str" else data)
        return value


class _Datasets(Entries):
    """The datasets at any depth in a group, by path."""

    def __init__(self, group: Any, source: str) -> None:
        self._source = source
        members: dict[str, Any] = {}
        with reading(source, KeyError):
            version = int(group.file.attrs.get(VERSION_KEY, 0))
            group.visititems(members.__setitem__)
        check_version(version, source)
        self._index = {key: d for key, d in members.items() if isinstance(d, _h5py().Dataset)}

    def __getitem__(self, key: str) -> Array:
        dataset = self._index[key]
        with reading(f"{key!r} in {self._source}", KeyError):
            if dataset.shape is None:
                return np.array(None)
            present = dataset.id.get_storage_size()
            if dataset.nbytes > _BEST_COMPRESSION * min(present, dataset.file.id.get_filesize()):
                raise ValueError(f"it claims {dataset.nbytes} bytes of data, but has {present}.")
            dtype = np.array(dataset.attrs.get("dtype", ""), str).tolist()
            is_text = dtype == "str" or _h5py().check_vlen_dtype(dataset.dtype) in (str, bytes)
            array = np.array(dataset.asstr(*_UTF8)[()], str) if is_text else np.asarray(dataset[()])
            if "crc32" in dataset.attrs and dataset.attrs["crc32"] != _checksum(array):
                raise ValueError("its checksum is wrong.")
        return as_bfloat16(array) if dtype == "bfloat16" else array


class HDF5Deserializer(FileDeserializer):
    """Loads from an `h5py.Group`. If `strict`, a missing key is an error."""

    def __init__(self, group: Any, strict: bool = True) -> None:
        self.group = group
        source = group.file.filename + group.name.rstrip("/").replace("/", ":", 1)
        super().__init__(_Datasets(group, source), source, "", strict)


def save_hdf5(filename: PathLike, obj: Any, compression: int | None = 4) -> None:
    """Like `save_npz`, for HDF5. `compression` is a gzip level, or None."""
    h5py, arrays = _h5py(), flatten(obj)
    image = io.BytesIO()  # the HDF5 library can crash the process when a disk is full
    versions = ("v108", "v108")  # from 1.8 on, headers have checksums
    with h5py.File(image, "w", libver=versions) as file:
        file.attrs[VERSION_KEY] = FORMAT_VERSION
        serializer = HDF5Serializer(file, compression)
        for key, array in arrays.items():
            serializer(key, array)
    with replacing(filename) as draft, open(draft, "wb") as stream:
        stream.write(image.getbuffer())


def load_hdf5(filename: PathLike, obj: Any) -> None:
    """Load into `obj`. After an error `obj` is unchanged. `HDF5Deserializer` can load a part."""
    check_order(obj)
    h5py, source = _h5py(), readable(filename)
    with reading(f"{source}, which is damaged or is no HDF5 file"):
        file = h5py.File(filename, "r")
    with file:
        HDF5Deserializer(file).load(obj)

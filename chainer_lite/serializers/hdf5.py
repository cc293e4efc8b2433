"""The HDF5 format, through h5py."""

from __future__ import annotations

import contextlib
import io
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.core.extras import import_extra
from chainer_lite.core.files import PathLike, replacing
from chainer_lite.core.serializer import Serializer
from chainer_lite.serializers.loading import FileDeserializer
from chainer_lite.serializers.npz import flatten
from chainer_lite.serializers.values import (
    FORMAT_VERSION,
    DamagedFile,
    as_bfloat16,
    check_version,
    is_bfloat16,
    is_none,
    to_stored,
)

_VERSION_KEY = "chainer_lite format"
_BEST_COMPRESSION = 1100  # gzip never shrinks data by more than a factor of 1,032


def _h5py() -> Any:
    return import_extra("h5py", "The HDF5 format")


def _checksum(array: Array) -> int:
    """For text and scalars, which HDF5's own checksums do not cover."""
    return zlib.crc32(str(array.tolist()).encode() if array.dtype.kind in "SU" else array.tobytes())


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
        data: Any = stored.astype(np.float32) if is_bfloat16(stored) else stored
        options: dict[str, Any] = {}
        if is_none(stored):
            data = _h5py().Empty("f")
        elif stored.dtype.kind == "U":
            data, options = stored.tolist(), {"dtype": _h5py().string_dtype()}
        elif stored.size > 1:
            options = {"compression": self.compression, "fletcher32": True}
        dataset = self.group.create_dataset(key, data=data, **options)
        if not (is_none(stored) or "fletcher32" in options or is_bfloat16(stored)):
            dataset.attrs["crc32"] = _checksum(stored)
        if is_bfloat16(stored):
            dataset.attrs["dtype"] = "bfloat16"
        return value


@contextlib.contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise DamagedFile(f"Cannot load {place}: {error}") from error


class _Datasets(Mapping[str, Array]):
    """The datasets at any depth in a group, by path."""

    def __init__(self, group: Any, source: str) -> None:
        self._source = source
        members: dict[str, Any] = {}
        with _reading(source):
            version = int(group.file.attrs.get(_VERSION_KEY, 0))
            group.visititems(members.__setitem__)
        check_version(version, source)
        self._datasets = {key: d for key, d in members.items() if isinstance(d, _h5py().Dataset)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)

    def __contains__(self, key: object) -> bool:
        return key in self._datasets

    def __getitem__(self, key: str) -> Array:
        dataset = self._datasets[key]
        with _reading(f"{key!r} in {self._source}"):
            if dataset.shape is None:
                return np.array(None)
            present = dataset.id.get_storage_size()
            if dataset.nbytes > _BEST_COMPRESSION * min(present, dataset.file.id.get_filesize()):
                raise ValueError(f"it claims {dataset.nbytes} bytes of data, but has {present}.")
            is_text = dataset.dtype == object and _h5py().check_string_dtype(dataset.dtype)
            array = np.array(dataset.asstr()[()], str) if is_text else np.asarray(dataset[()])
            if "crc32" in dataset.attrs and dataset.attrs["crc32"] != _checksum(array):
                raise ValueError("its checksum is wrong.")
            dtype = dataset.attrs.get("dtype")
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
    with h5py.File(
        image, "w", libver=("v108", "v108")
    ) as file:  # from 1.8 on, headers have checksums
        file.attrs[_VERSION_KEY] = FORMAT_VERSION
        serializer = HDF5Serializer(file, compression)
        for key, array in arrays.items():
            serializer(key, array)
    with replacing(filename) as draft, open(draft, "wb") as stream:
        stream.write(image.getbuffer())


def load_hdf5(filename: PathLike, obj: Any) -> None:
    """Load into `obj`. After an error `obj` is unchanged. `HDF5Deserializer` can load a part."""
    h5py = _h5py()
    with _reading(f"{os.fspath(filename)}, which is damaged or is no HDF5 file"):
        file = h5py.File(filename, "r")
    with file:
        HDF5Deserializer(file).load(obj)

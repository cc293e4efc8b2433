"""Reading and writing npz archives, without pickle and without trusting their headers."""

from __future__ import annotations

import io
import math
import pickletools
import re
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from chainer_lite.backends.arrays import Array, Shape, is_gpu_array
from chainer_lite.serializers.entries import Entries, Header, reading, refuse_pytorch
from chainer_lite.serializers.values import (
    FORMAT_VERSION,
    as_bfloat16,
    check_version,
    is_bfloat16,
    is_none,
    raw_blocks,
)

# Chainer expects None as a pickled array. This pickle of `numpy.array(None)` suits any NumPy.
_PICKLED_NONE = b"cnumpy\narray\n(NtR."
# How NumPy's own pickle of that array ends: with its elements, the list [None].
_NUMPYS_NONE = ["EMPTY_LIST", "NONE", "APPEND", "TUPLE", "BUILD", "STOP"]
_BFLOAT16 = b"bfloat16"
_FROM_DICT = b", from a dict"
_CHUNK_BYTES = 1 << 24
_MAX_HEADER_BYTES = 10_000  # NumPy has the same limit, but reads a header before it applies that


def write_archive(
    file: IO[bytes], arrays: Mapping[str, Array], compression: bool, is_from_dict: bool = False
) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = f"chainer_lite format {FORMAT_VERSION}, {len(arrays)} entries".encode()
        archive.comment += _FROM_DICT if is_from_dict else b""
        for key, array in arrays.items():
            info = zipfile.ZipInfo(f"{key}.npy")
            info.compress_type = zipfile.ZIP_DEFLATED if compression else zipfile.ZIP_STORED
            info.comment = _BFLOAT16 if is_bfloat16(array) else b""
            with archive.open(info, "w", force_zip64=True) as entry:
                write_npy(entry, array)


def write_npy(entry: IO[bytes], array: Array) -> None:
    if is_none(array):
        npy.write_array_header_1_0(entry, npy.header_data_from_array_1_0(array))
        entry.write(_PICKLED_NONE)
    elif is_bfloat16(array) or is_gpu_array(array):
        dtype = np.dtype(np.float32) if is_bfloat16(array) else array.dtype
        header = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
        npy.write_array_header_1_0(entry, header)
        entry.writelines(raw_blocks(array, dtype))
    else:
        npy.write_array(entry, array, allow_pickle=False)


def open_zip(file: IO[bytes], source: str) -> zipfile.ZipFile:
    file.seek(0)
    refuse_pytorch(file, source)
    with reading(f"{source}, which is damaged or is no npz file"):
        return zipfile.ZipFile(file)


class Archive(Entries):
    """The arrays of an open npz file."""

    may_inflate = True

    def __init__(self, archive: zipfile.ZipFile, source: str) -> None:
        if match := re.match(rb"chainer_lite format (\d+)", archive.comment):
            check_version(int(match[1]), source)
        with reading(f"{source}, which is damaged"):
            _check_directory(archive)
        self._archive, self._source = archive, source
        self.is_foreign = archive.comment.endswith(_FROM_DICT)
        self._index = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}

    def header(self, key: str) -> Header:
        info = self._index[key]
        with reading(f"{key!r} in {self._source}"), self._archive.open(info) as entry:
            shape, _, dtype = _read_header(entry, info.file_size)
        return Header(shape, dtype)

    def __getitem__(self, key: str) -> Array:
        info = self._index[key]
        with reading(f"{key!r} in {self._source}"), self._archive.open(info) as entry:
            array = read_npy(entry, info.file_size)
        return as_bfloat16(array) if info.comment == _BFLOAT16 else array


def _check_directory(archive: zipfile.ZipFile) -> None:
    """Check the zip directory, which has no checksum. Damage can hide or rename entries."""
    match = re.match(rb"chainer_lite format \d+, (\d+) entries", archive.comment)
    if match and int(match[1]) != len(archive.infolist()):
        raise ValueError(f"it lists {len(archive.infolist())} of its {int(match[1])} entries.")
    for info in archive.infolist():
        archive.open(info).close()  # this compares the name with the entry's own


def _read_header(entry: IO[bytes], entry_bytes: int) -> tuple[Shape, bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(entry) == (1, 0)
    read_header: Any = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    length_field = entry.read(2 if is_first_version else 4)
    if (length := int.from_bytes(length_field, "little")) > _MAX_HEADER_BYTES:
        raise ValueError(f"its header has {length} bytes, and the limit is {_MAX_HEADER_BYTES}.")
    shape, is_fortran, dtype = read_header(io.BytesIO(length_field + entry.read(length)))
    claimed, present = math.prod(shape) * dtype.itemsize, entry_bytes - entry.tell()
    if claimed != present and not dtype.hasobject:
        raise ValueError(f"its header claims {claimed} bytes of data, but there are {present}.")
    return shape, is_fortran, dtype


def read_npy(entry: IO[bytes], entry_bytes: int) -> Array:
    shape, is_fortran, dtype = _read_header(entry, entry_bytes)
    if dtype.hasobject:
        if shape == () and _is_pickled_none(entry.read(4096)):
            return np.array(None)
        raise ValueError("it holds pickled objects, which could run any code.")
    data = bytearray()  # it grows with what is really there, whatever the archive claims
    while chunk := entry.read(_CHUNK_BYTES):
        data += chunk
    return np.ndarray(shape, dtype, data, order="F" if is_fortran else "C")


def _is_pickled_none(data: bytes) -> bool:
    """Whether the bytes are a pickle of None. Its instructions are only listed, never run."""
    names = [opcode.name for opcode, _, _ in pickletools.genops(data)]
    names = [name for name in names if not name.endswith(("PUT", "MEMOIZE"))]
    return data == _PICKLED_NONE or names[-len(_NUMPYS_NONE) :] == _NUMPYS_NONE

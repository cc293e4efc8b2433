"""NumPy's npz format."""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any, Self

from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.model.serializer import Serializer
from chainer_lite.serializers.archive import Archive, open_zip, write_archive
from chainer_lite.serializers.kinds import KINDS_KEY, kind_of
from chainer_lite.serializers.loading import FileDeserializer
from chainer_lite.serializers.values import join, to_stored
from chainer_lite.support.files import replacing


class DictionarySerializer(Serializer):
    """Collects values in the flat dict `target`, under paths such as 'encoder/0/W'.

    They are NumPy arrays, and share memory with the object's where they can.
    """

    def __init__(self, target: dict[str, Array] | None = None, path: str = "") -> None:
        self.target = {} if target is None else target
        self.path = path

    def __getitem__(self, key: str) -> Self:
        return type(self)(self.target, join(self.path, key) + "/")

    def __call__(self, key: str, value: Any) -> Any:
        key = join(self.path, key)
        self.target[key] = to_host(to_stored(key, value))
        return value


class _FileSerializer(DictionarySerializer):
    """Collects the arrays for a file, where they are, and the paths of each kind of layer."""

    kinds: dict[str, list[str]]

    def __getitem__(self, key: str) -> Self:
        part = super().__getitem__(key)
        part.kinds = self.kinds
        return part

    def __call__(self, key: str, value: Any) -> Any:
        key = join(self.path, key)
        self.target[key] = to_stored(key, value)
        return value

    def _note_layer(self, owner: object) -> None:
        if kind := kind_of(owner):
            self.kinds.setdefault(kind, []).append(self.path.strip("/"))


def is_bare_mapping(obj: Any) -> bool:
    return isinstance(obj, Mapping) and not hasattr(obj, "serialize")


def check_order(obj: Any) -> None:
    if _is_path(obj):
        raise TypeError(f"The file comes first, and then the object to save or load, not {obj!r}.")


def flatten(obj: Any) -> dict[str, Array]:
    """The NumPy arrays of an object that has `serialize`, or of a dict that already is flat."""
    return {key: to_host(array) for key, array in collect(obj).items()}


def collect(obj: Any) -> dict[str, Array]:
    """As `flatten`, but arrays stay on their GPUs, for a writer to fetch piece by piece."""
    check_order(obj)
    if is_bare_mapping(obj):
        return {key: to_stored(key, value) for key, value in obj.items()}
    serializer = _FileSerializer()
    serializer.kinds = {}
    serializer.save(obj)
    if serializer.kinds:
        serializer(KINDS_KEY, json.dumps(serializer.kinds))
    return serializer.target


class NpzDeserializer(FileDeserializer):
    """Loads from what `numpy.load` opened, or from a dict of arrays. See `load_npz`."""

    def __init__(
        self, npz: Any, path: str = "", strict: bool = True, ignore_names: Any = None
    ) -> None:
        self.npz = npz
        archive = getattr(npz, "zip", npz)
        source = str(getattr(archive, "filename", None) or "the npz data")
        entries = Archive(archive, source) if isinstance(archive, zipfile.ZipFile) else npz
        is_foreign = getattr(entries, "is_foreign", True)
        super().__init__(entries, source, path, strict, ignore_names, {} if is_foreign else None)


def _is_path(file: Any) -> bool:
    return isinstance(file, str | bytes | os.PathLike)


def save_npz(file: Any, obj: Any, compression: bool = True) -> None:
    """Save a link, an optimizer, a trainer or a dict of arrays, to a path or a binary file.

    A path is used as it is, with no suffix added, and is replaced only by a whole file.
    """
    arrays = collect(obj)
    if _is_path(file):
        with replacing(file) as draft, open(draft, "wb") as stream:
            write_archive(stream, arrays, compression, is_bare_mapping(obj))
    else:
        write_archive(file, arrays, compression, is_bare_mapping(obj))


def load_npz(
    file: Any, obj: Any, path: str = "", strict: bool = True, ignore_names: Any = None
) -> None:
    """Load into `obj`, from a path or a binary file. After an error `obj` is unchanged.

    `path` picks a part of the file, such as 'updater/model:main/'. If `strict`, a missing key is
    an error, as is a layer of another kind, and other unused keys give a warning.
    `ignore_names` is a key of the file to leave out, a function that tells such keys, or a list.
    """
    check_order(obj)
    with contextlib.ExitStack() as scope:
        stream = scope.enter_context(open(file, "rb")) if _is_path(file) else file
        archive = scope.enter_context(open_zip(stream, getattr(stream, "name", "the npz data")))
        NpzDeserializer(archive, path, strict, ignore_names).load(obj)

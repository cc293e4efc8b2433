"""NumPy's npz format."""

from __future__ import annotations

import contextlib
import os
import zipfile
from collections.abc import Mapping
from typing import Any, Self

from chainer_lite.backends.arrays import Array
from chainer_lite.core.files import replacing
from chainer_lite.core.serializer import Serializer
from chainer_lite.serializers.archive import Archive, open_zip, write_archive
from chainer_lite.serializers.loading import FileDeserializer
from chainer_lite.serializers.values import join, to_stored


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
        self.target[key] = to_stored(key, value)
        return value


def check_order(obj: Any) -> None:
    if _is_path(obj):
        raise TypeError(f"The file comes first, and then the object to save or load, not {obj!r}.")


def flatten(obj: Any) -> dict[str, Array]:
    """The arrays of an object that has `serialize`, or of a dict that already is flat."""
    check_order(obj)
    if isinstance(obj, Mapping) and not hasattr(obj, "serialize"):
        return {key: to_stored(key, value) for key, value in obj.items()}
    serializer = DictionarySerializer()
    serializer.save(obj)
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
        super().__init__(entries, source, path, strict, ignore_names)


def _is_path(file: Any) -> bool:
    return isinstance(file, str | bytes | os.PathLike)


def save_npz(file: Any, obj: Any, compression: bool = True) -> None:
    """Save a link, an optimizer, a trainer or a dict of arrays, to a path or a binary file.

    A path is used as it is, with no suffix added, and is replaced only by a whole file.
    """
    arrays = flatten(obj)
    if _is_path(file):
        with replacing(file) as draft, open(draft, "wb") as stream:
            write_archive(stream, arrays, compression)
    else:
        write_archive(file, arrays, compression)


def load_npz(
    file: Any, obj: Any, path: str = "", strict: bool = True, ignore_names: Any = None
) -> None:
    """Load into `obj`, from a path or a binary file. After an error `obj` is unchanged.

    `path` picks a part of the file, such as 'updater/model:main/'. If `strict`, a missing key is
    an error, as is an unused array of a layer that is loaded, and other unused keys give a warning.
    `ignore_names` is a key of the file to leave out, a function that tells such keys, or a list.
    """
    check_order(obj)
    with contextlib.ExitStack() as scope:
        stream = scope.enter_context(open(file, "rb")) if _is_path(file) else file
        archive = scope.enter_context(open_zip(stream, getattr(stream, "name", "the npz data")))
        NpzDeserializer(archive, path, strict, ignore_names).load(obj)

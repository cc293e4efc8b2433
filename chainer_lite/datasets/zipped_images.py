"""Data sets of the images in zip files."""

from __future__ import annotations

import functools
import io
import os
import posixpath
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.configuration import get_dtype
from chainer_lite.dataset.dataset_mixin import DatasetMixin
from chainer_lite.datasets.combining import ConcatenatedDataset
from chainer_lite.datasets.image_dataset import read_image
from chainer_lite.datasets.image_lists import ImageList, as_label, find_spelling, naming_the_line
from chainer_lite.datasets.open_files import SharedFile
from chainer_lite.support.files import PathLike

_FILE_MANAGER_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


def _is_clutter(name: str) -> bool:
    last = posixpath.basename(name)
    return not last or last in _FILE_MANAGER_FILES or last.startswith("._")


def _open_zip(path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise zipfile.BadZipFile(f"{path} is damaged, or is no zip file: {error}") from None


class ZippedImageDataset(DatasetMixin):
    """The images in a zip file, as in `ImageDataset`. An index may also be a name in the archive.

    Folders, and the files that macOS and Windows add on their own, are left out.
    """

    def __init__(self, zipfilename: PathLike, dtype: Any = None) -> None:
        self._zipfilename, self._dtype = os.path.abspath(zipfilename), get_dtype(dtype)
        self._archive = SharedFile(functools.partial(_open_zip, self._zipfilename))
        with self._archive.borrowed() as archive:
            self._paths: list[str] = [name for name in archive.namelist() if not _is_clutter(name)]
        self._names = frozenset(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i_or_filename: int | str) -> Array:
        if isinstance(i_or_filename, str):
            name = find_spelling(i_or_filename, self._names.__contains__)
        else:
            name = self._paths[i_or_filename]
        if name not in self._names:
            raise KeyError(f"{self._zipfilename} has no image {name!r}.")
        with self._archive.borrowed() as archive:
            contents = archive.read(name)
        return read_image(io.BytesIO(contents), f"{name} in {self._zipfilename}", self._dtype)


class MultiZippedImageDataset(ConcatenatedDataset):
    """The images in several zip files, one archive after the other."""

    def __init__(self, zipfilenames: Sequence[PathLike], dtype: Any = None) -> None:
        if isinstance(zipfilenames, str | os.PathLike):
            raise TypeError("MultiZippedImageDataset takes a list of paths, not a single one.")
        super().__init__(*(ZippedImageDataset(name, dtype) for name in zipfilenames))


class LabeledZippedImageDataset(DatasetMixin):
    """Pairs (image, label), from a list of labels and of names in a zip file."""

    def __init__(
        self,
        zipfilename: PathLike,
        labelfilename: PathLike,
        dtype: Any = None,
        label_dtype: Any = np.int32,
    ) -> None:
        self._images, self._label_dtype = ZippedImageDataset(zipfilename, dtype), label_dtype
        self._list = ImageList(labelfilename)
        has = self._images._names.__contains__
        self._pairs = self._list.read_pairs(label_dtype, lambda name: has(find_spelling(name, has)))

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, i: int) -> tuple[Array, Array]:
        name, label = self._pairs[i]
        with naming_the_line(self._list, i):
            return self._images.get_example(name), as_label(label, self._label_dtype)

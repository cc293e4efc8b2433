"""Data sets of image files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.configuration import get_dtype
from chainer_lite.dataset.dataset_mixin import DatasetMixin
from chainer_lite.datasets.image_lists import ImageList, as_label, find_spelling, naming_the_line
from chainer_lite.support.extras import import_extra
from chainer_lite.support.files import PathLike

# Pillow's modes whose numbers are not brightnesses from 0 up, and the modes to read them as.
_PLAIN_MODES = {"1": "L", "P": "RGB", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB"}


def _read_image_as_array(path: PathLike | IO[bytes], dtype: Any) -> Array:
    """The upright pixels, as (height, width) or (height, width, channels)."""
    with contextlib.ExitStack() as scope:
        # Given a path, Pillow maps the file, and then scrambles a grey TIFF that needs turning.
        file = (
            scope.enter_context(open(path, "rb")) if isinstance(path, str | os.PathLike) else path
        )
        stored = scope.enter_context(import_extra("PIL.Image", "Reading images").open(file))
        image = import_extra("PIL.ImageOps", "Reading images").exif_transpose(stored)
        if image.mode == "P" and np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize > 1:
            raise ValueError(
                f"The image has a palette, and {np.dtype(dtype)} may be meant for its indices or "
                "for its colours. Read a mask's classes with numpy.asarray(PIL.Image.open(path)). "
                "For colours, choose uint8 or a float."
            )
        mode = "RGBA" if image.mode == "P" and _has_alpha(image) else _PLAIN_MODES.get(image.mode)
        pixels = np.asarray(image if mode is None else image.convert(mode))
    with np.errstate(invalid="ignore", over="ignore"):
        converted = pixels.astype(dtype)
    if not np.can_cast(pixels.dtype, dtype) and _has_overflowed(pixels, converted):
        raise ValueError(
            f"The image has values from {pixels.min()} to {pixels.max()}, which do not fit in "
            f"{converted.dtype}. Change `dtype`."
        )
    return converted


def _has_alpha(image: Any) -> bool:
    return "transparency" in image.info or image.palette.mode == "RGBA"


def _has_overflowed(pixels: Array, converted: Array) -> bool:
    if converted.dtype.kind in "iu":
        return not np.array_equal(pixels, converted)
    return not np.array_equal(np.isfinite(pixels), np.isfinite(converted))


def _postprocess_image(image: Array) -> Array:
    return image[None] if image.ndim == 2 else image.transpose(2, 0, 1)


def read_image(file: PathLike | IO[bytes], name: str, dtype: Any) -> Array:
    """The image as (channels, height, width)."""
    try:
        return _postprocess_image(_read_image_as_array(file, dtype))
    except Exception as error:
        if name not in str(error):
            error.add_note(f"This is about the image {name}.")
        raise


def _locate(root: PathLike, path: PathLike) -> str:
    found = find_spelling(os.fspath(path), lambda name: os.path.exists(os.path.join(root, name)))
    return os.path.join(root, found)


class ImageDataset(DatasetMixin):
    """Images, read when they are needed, as arrays of shape (channels, height, width).

    `paths` is a list of paths below `root`, or a text file with one on each line. Values are not
    scaled. Grey images have 1 channel and colour images 3, and alpha adds one. A palette is
    replaced by its colours. An image is turned upright as its EXIF orientation says.
    """

    def __init__(
        self, paths: PathLike | Sequence[PathLike], root: PathLike = ".", dtype: Any = None
    ) -> None:
        self._root, self._dtype = root, get_dtype(dtype)
        self._list: ImageList | None = None
        if isinstance(paths, str | os.PathLike):
            self._list = ImageList(paths)
            paths = self._list.read_paths()
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i: int) -> Array:
        path = _locate(self._root, self._paths[i])
        with naming_the_line(self._list, i):
            return read_image(path, path, self._dtype)


class LabeledImageDataset(DatasetMixin):
    """Pairs of an image, as in `ImageDataset`, and a label.

    `pairs` is a list of (path, label), or a text file whose lines are a path, white space and a
    label. A path may contain spaces.
    """

    def __init__(
        self,
        pairs: PathLike | Sequence[tuple[PathLike, Any]],
        root: PathLike = ".",
        dtype: Any = None,
        label_dtype: Any = np.int32,
    ) -> None:
        self._root, self._dtype, self._label_dtype = root, get_dtype(dtype), label_dtype
        self._list: ImageList | None = None
        if isinstance(pairs, str | os.PathLike):
            self._list = ImageList(pairs)
            pairs = self._list.read_pairs(label_dtype, lambda p: os.path.exists(_locate(root, p)))
        self._pairs = pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, i: int) -> tuple[Array, Array]:
        name, label = self._pairs[i]
        path = _locate(self._root, name)
        with naming_the_line(self._list, i):
            return read_image(path, path, self._dtype), as_label(label, self._label_dtype)

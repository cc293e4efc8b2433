"""MNIST, and the two data sets in its format."""

from __future__ import annotations

import gzip
import math
import pathlib
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.dataset.download import verified_file
from chainer_lite.datasets.pixels import as_dataset, shape_for

_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


class _Source(NamedTuple):
    name: str
    sites: tuple[str, ...]
    md5s: tuple[str, ...]  # in the order of _FILES
    system_folder: str | None = None

    def find(self, name: str) -> pathlib.Path:
        # Debian compresses the files anew, so only gzip's own checksum applies to its copy.
        if self.system_folder and (path := pathlib.Path(self.system_folder, name)).exists():
            return path
        md5 = self.md5s[_FILES.index(name)]
        return verified_file(self.name, self.sites, name, md5)


_MNIST = _Source(
    "mnist",
    ("https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"),
    (
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
)
_FASHION = _Source(
    "fashion-mnist",
    ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
    (
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    "/usr/share/datasets/fashion-mnist",
)
_KUZUSHIJI = _Source(
    "kuzushiji_mnist",
    ("http://codh.rois.ac.jp/kmnist/dataset/kmnist/",),
    (
        "bdb82020997e1d708af4cf47b453dcf7",
        "e144d726b3acfaa3e44228e80efcd344",
        "5c965bf0a639b31b8f53240b1b52f4d7",
        "7320c461ea6c1c855c0b718fb2a4b134",
    ),
)


def get_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
) -> tuple[Dataset, Dataset]:
    """Return the training and test sets of MNIST's handwritten digits, downloaded on first use.

    Examples are (image, label), or just images. Pixels run from 0 to `scale`. For `ndim` 1, 2 and
    3, an image has shape (784,), (28, 28) and (1, 28, 28). `rgb_format` applies only to the last,
    and makes it (3, 28, 28).
    """
    return _load(_MNIST, withlabel, ndim, scale, dtype, label_dtype, rgb_format)


def get_fashion_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
) -> tuple[Dataset, Dataset]:
    """Return the training and test sets of Fashion-MNIST, Zalando's pictures of clothes.

    The options are those of `get_mnist`. Debian's copy, if installed, spares the download.
    """
    return _load(_FASHION, withlabel, ndim, scale, dtype, label_dtype, rgb_format)


def get_kuzushiji_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
) -> tuple[Dataset, Dataset]:
    """Return the training and test sets of KMNIST, cursive Japanese characters.

    The options are those of `get_mnist`.
    """
    return _load(_KUZUSHIJI, withlabel, ndim, scale, dtype, label_dtype, rgb_format)


def get_fashion_mnist_labels() -> list[str]:
    """Return the name of each class."""
    first = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"]
    return [*first, "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]


def get_kuzushiji_mnist_labels() -> list[tuple[str, str]]:
    """Return each class in Latin letters and in hiragana."""
    sounds = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
    return list(zip(sounds, "おきすつなはまやれを", strict=True))


def _load(
    source: _Source,
    withlabel: bool,
    ndim: int,
    scale: float,
    dtype: Any,
    label_dtype: Any,
    rgb_format: bool,
) -> tuple[Dataset, Dataset]:
    shape = shape_for(ndim, {1: (784,), 2: (28, 28), 3: (1, 28, 28)})

    def part(images_name: str, labels_name: str) -> Dataset:
        pixels = _read_idx(source.find(images_name)).reshape(-1, *shape)
        if rgb_format and ndim == 3:
            pixels = pixels.repeat(3, axis=1)
        labels = _read_idx(source.find(labels_name))
        return as_dataset(pixels, labels, withlabel, scale, dtype, label_dtype)

    return part(*_FILES[:2]), part(*_FILES[2:])


def _read_idx(path: pathlib.Path) -> Array:
    try:
        data = gzip.decompress(path.read_bytes())
        kind, ndim = struct.unpack_from(">3sB", data)
        shape = struct.unpack_from(f">{ndim}I", data, 4)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise OSError(f"{path} is damaged: {error}") from error
    values = np.frombuffer(data, np.uint8, offset=4 + 4 * ndim)
    if kind != b"\0\0\x08" or values.size != math.prod(shape):
        raise OSError(f"{path} is damaged: it does not hold the bytes that its header announces.")
    return values.reshape(shape)

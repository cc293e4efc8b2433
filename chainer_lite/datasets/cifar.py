"""CIFAR-10 and CIFAR-100."""

from __future__ import annotations

import pickle
import posixpath
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.dataset.download import verified_file
from chainer_lite.datasets.pixels import as_dataset, shape_for

_SITES = ("https://www.cs.toronto.edu/~kriz/",)


class _Archive(NamedTuple):
    name: str
    md5: str
    train: tuple[str, ...]
    test: tuple[str, ...]
    label_key: bytes


_CIFAR10 = _Archive(
    "cifar-10-python.tar.gz",
    "c58f30108f718f92721af3b95e74349a",
    tuple(f"data_batch_{number}" for number in range(1, 6)),
    ("test_batch",),
    b"labels",
)
_CIFAR100 = _Archive(
    "cifar-100-python.tar.gz",
    "eb9058c3a382ffc7106e4002c42a8d85",
    ("train",),
    ("test",),
    b"fine_labels",
)


def get_cifar10(
    withlabel: bool = True, ndim: int = 3, scale: float = 1.0, dtype: Any = None
) -> tuple[Dataset, Dataset]:
    """Return the training and test sets of CIFAR-10's photographs, downloaded on first use.

    Examples are (image, int32 label), or just images. Pixels run from 0 to `scale`. An image has
    shape (3, 32, 32), or (3072,) if `ndim` is 1.
    """
    return _load(_CIFAR10, withlabel, ndim, scale, dtype)


def get_cifar100(
    withlabel: bool = True, ndim: int = 3, scale: float = 1.0, dtype: Any = None
) -> tuple[Dataset, Dataset]:
    """Return CIFAR-100's training and test sets. The options are those of `get_cifar10`."""
    return _load(_CIFAR100, withlabel, ndim, scale, dtype)


def _load(
    archive: _Archive, withlabel: bool, ndim: int, scale: float, dtype: Any
) -> tuple[Dataset, Dataset]:
    import tarfile

    shape = shape_for(ndim, {1: (3072,), 3: (3, 32, 32)})
    batches = {}
    with tarfile.open(verified_file("cifar", _SITES, archive.name, archive.md5)) as tar:
        for member in tar:
            name = posixpath.basename(member.name)
            if name in archive.train + archive.test and (file := tar.extractfile(member)):
                batches[name] = _DataUnpickler(file, encoding="bytes").load()

    def part(names: tuple[str, ...]) -> Dataset:
        data = b"".join(batches[name][b"data"].state[-1] for name in names)
        pixels = np.frombuffer(data, np.uint8).reshape(-1, *shape)
        labels = np.concatenate([batches[name][archive.label_key] for name in names])
        return as_dataset(pixels, labels, withlabel, scale, dtype, np.int32)

    return part(archive.train), part(archive.test)


class _PickledArray:
    """Stands in for NumPy's classes. An array's state ends with its bytes."""

    def __init__(self, *arguments: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        if len(state) == 5 and state[3]:  # (version, shape, dtype, is Fortran order, bytes)
            raise pickle.UnpicklingError("A CIFAR batch must hold its images row by row.")
        self.state = state


class _DataUnpickler(pickle.Unpickler):
    """Builds lists, dicts and bytes, and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _PickledArray
        raise pickle.UnpicklingError(f"A CIFAR batch holds only data, but names {module}.{name}.")

"""The Street View House Numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.dataset.download import verified_file
from chainer_lite.datasets.pixels import as_dataset

_SITES = ("http://ufldl.stanford.edu/housenumbers/",)
_MD5S = {
    "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
    "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
    "extra_32x32.mat": "a93ce644f1a588dc4d68dda5feec44a7",
}


def get_svhn(
    withlabel: bool = True,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    add_extra: bool = False,
) -> tuple[Dataset, ...]:
    """Return the training and test sets of SVHN, and with `add_extra` its large third set.

    Examples are (image, digit), or just images. An image has shape (3, 32, 32), with pixels from 0
    to `scale`. The files are downloaded on first use.
    """
    from scipy.io import loadmat

    def part(name: str) -> Dataset:
        with verified_file("svhn", _SITES, name, _MD5S[name]).open("rb") as file:
            stored = loadmat(file)
        pixels = stored["X"].transpose(3, 2, 0, 1)
        digits = stored["y"].ravel() % 10  # the files call the digit 0 class 10
        return as_dataset(pixels, digits, withlabel, scale, dtype, label_dtype)

    return tuple(map(part, list(_MD5S)[: 3 if add_extra else 2]))

"""What the built-in image data sets do with their bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import is_float, working_dtype
from chainer_lite.configuration import get_dtype
from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.datasets.combining import TupleDataset


def shape_for(ndim: int, shapes: dict[int, Shape]) -> Shape:
    if ndim not in shapes:
        raise ValueError(f"ndim must be one of {list(shapes)}, but is {ndim!r}.")
    return shapes[ndim]


def as_dataset(
    pixels: Array, labels: Array, withlabel: bool, scale: float, dtype: Any, label_dtype: Any
) -> Dataset:
    """Bytes scaled so that 255 becomes `scale`, with their labels or without."""
    dtype = get_dtype(dtype)
    if is_float(dtype):
        images = pixels.astype(working_dtype(dtype), order="C")
        images *= scale / 255.0
        images = images.astype(dtype, copy=False)
    elif scale == 255 and np.can_cast(np.uint8, dtype):
        images = pixels.astype(dtype, order="C")
    else:
        raise TypeError(
            f"{dtype} cannot hold the pixels with scale={scale}. Use a float, or uint8 with "
            "scale=255."
        )
    return TupleDataset(images, labels.astype(label_dtype)) if withlabel else images

"""Checks of a kernel's arguments: the range of labels and ids, and shapes that must agree."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.configuration import config


def may_read(array: Array) -> bool:
    """Tell whether a check may look at the numbers. Only debug mode waits for a GPU to do so."""
    return isinstance(array, np.ndarray) or config.debug


def all_count(ids: Array, count: int, ignored: int | None) -> bool:
    """Tell whether there are integers, all in range, and none can be ignored. It reads them."""
    if (
        ids.size == 0
        or ids.dtype.kind not in "iu"
        or (ignored is not None and 0 <= ignored < count)
    ):
        return False
    return bool(ids.astype(np.uint64).max() < count)  # a negative id becomes huge


def out_of_range(ids: Array, count: int, ignored: int | None = None) -> Array:
    is_wrong = (ids < 0) | (ids >= count)
    return is_wrong if ignored is None else is_wrong & (ids != ignored)


def check_ids(op: str, noun: str, ids: Array, count: int, ignored: int | None) -> None:
    """Raise unless each id is below `count` or is `ignored`.

    On a GPU it happens only in debug mode, so GPU kernels must make NaN of an id out of range.
    """
    if ids.size == 0 or not may_read(ids) or all_count(ids, count, None):
        return
    if (is_wrong := out_of_range(ids, count, ignored)).any():
        first = str(ids[is_wrong][0].item()).removesuffix(".0")
        also = "" if ignored is None else f", or {ignored} to be ignored"
        raise ValueError(
            f"{op}: {noun} {first} is out of range. It must be from 0 to {count - 1}{also}."
        )


def check_fit(op: str, array: Array, shape: Shape) -> None:
    """Raise unless the array has this shape. Compiled kernels do not test bounds themselves."""
    if array.shape != shape:
        raise ValueError(
            f"{op}: an array has shape {array.shape}, where the others need {shape}. "
            "Was a Variable's array replaced between the forward and the backward pass?"
        )

"""Laying many arrays side by side in a few large ones, which travel faster."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.devices import Device
from chainer_lite.backends.dtypes import DType

BUCKET_BYTES = 32 << 20
_ALIGNMENT = 16  # in elements, for vector loads


def fill(
    items: Iterable[Any], dtype_of: Callable[[Any], DType]
) -> Iterator[tuple[DType, list[Any]]]:
    """Group things that have a `size` by dtype, and close a group once it fills a bucket."""
    groups: dict[DType, list[Any]] = collections.defaultdict(list)
    used: collections.Counter[DType] = collections.Counter()
    for item in items:
        groups[dtype := dtype_of(item)].append(item)
        used[dtype] += item.size * dtype.itemsize
        if used[dtype] >= BUCKET_BYTES:
            del used[dtype]
            yield dtype, groups.pop(dtype)
    yield from groups.items()


def zeros(shapes: Sequence[Shape], dtype: DType, device: Device) -> tuple[Array, tuple[Array, ...]]:
    """A bucket, and a view of it for each shape."""
    sizes = list(map(math.prod, shapes))
    *starts, total = 0, *itertools.accumulate([size + -size % _ALIGNMENT for size in sizes])
    with device.create_context():
        bucket = device.xp.zeros(total, dtype)
    places = zip(starts, sizes, shapes, strict=True)
    return bucket, tuple([bucket[at : at + size].reshape(shape) for at, size, shape in places])

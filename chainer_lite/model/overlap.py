"""Finding values that contradict each other, where they go into views of the same memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, is_gpu_array, to_host

__capture__ = "trusted"


class _Extent(NamedTuple):
    """Where an array lies. `origin` is the address of its first element."""

    device: int
    start: int
    stop: int
    origin: int
    name: str


def extent_of(name: str, array: Array) -> _Extent:
    device, origin = (
        (array.device.id, array.data.ptr) if is_gpu_array(array) else (-1, array.ctypes.data)
    )
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = origin + sum(span for span in spans if span < 0)
    return _Extent(device, start, start + sum(map(abs, spans)) + array.itemsize, origin, name)


def _overlapping(arrays: Mapping[str, Array]) -> Iterator[list[_Extent]]:
    group: list[_Extent] = []
    end = (-1, 0)
    for extent in sorted(extent_of(name, array) for name, array in arrays.items() if array.size):
        if (extent.device, extent.start) >= end:
            if len(group) > 1:
                yield group
            group = []
        group.append(extent)
        end = max(end, (extent.device, extent.stop))
    if len(group) > 1:
        yield group


def contradicted(targets: Mapping[str, Array], value_of: Callable[[str], Any]) -> str | None:
    """The name of a target that would not hold its value once all have been given theirs.

    That is tried on a stand-in for the memory, so the targets stay as they are.
    """
    if all(array.base is None for array in targets.values()):
        return None
    for group in _overlapping(targets):
        start, written = group[0].start, []
        memory = np.empty(max(extent.stop for extent in group) - start, np.uint8)
        for *_, origin, name in group:
            like = targets[name]
            view = np.ndarray(like.shape, like.dtype, memory, origin - start, like.strides)
            view[...] = to_host(value_of(name))
            written.append((name, view, view.copy()))
        for name, view, value in written:
            if not np.all((view == value) | ((view != view) & (value != value))):
                return name
    return None

"""Views of the memory that an array lies in. All distances here count elements, not bytes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from chainer_lite.backends.arrays import Array, ArrayModule, Shape, array_module, is_array
from chainer_lite.backends.devices import Device
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.registry import PURE, kernel


class ViewGeometry(NamedTuple):
    """Where the elements of an array lie: the first at `offset`, and the others by `strides`."""

    shape: Shape
    strides: Shape
    offset: int = 0

    def span(self) -> range:
        """The positions from the lowest element to the highest."""
        if 0 in self.shape:
            return range(self.offset, self.offset)
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
        return range(self.offset + below, self.offset + above + 1)

    def moved(self, distance: int) -> ViewGeometry:
        return self._replace(offset=self.offset + distance)

    def repeated(self, count: int, distance: int) -> ViewGeometry:
        """With a new first axis, of `count` such arrays that lie `distance` apart."""
        return ViewGeometry((count, *self.shape), (distance, *self.strides), self.offset)

    def may_overlap(self) -> bool:
        """False if each element surely has a position of its own."""
        reach = 0
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1 and stride <= reach:
                return True
            reach += (length - 1) * stride
        return False

    def positions(self, xp: ArrayModule = np) -> Array:
        """The position of each element."""
        result = xp.full(self.shape, self.offset, np.int64)
        for axis, (count, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            if count > 1:
                result += (xp.arange(count) * stride).reshape(
                    count, *[1] * (result.ndim - axis - 1)
                )
        return result


def _address(x: Array) -> int:
    return int(x.ctypes.data if isinstance(x, np.ndarray) else x.data.ptr)


def locate(x: Array) -> tuple[ViewGeometry, int]:
    """The layout of `x` within its allocation, and the length of that."""
    link: Any = x
    owner = x
    while (link := getattr(link, "base", None)) is not None:
        owner = link if is_array(link) else owner
    span = ViewGeometry(owner.shape, owner.strides, _address(owner)).span()  # in bytes
    start = span.start if isinstance(x, np.ndarray) else x.data.mem.ptr
    stop = span.stop - 1 + owner.itemsize if span else start
    distances = (_address(x) - start, *x.strides)
    if any(distance % x.itemsize for distance in distances):
        raise ValueError("as_strided: the elements of x do not lie whole elements apart. Copy it.")
    offset, *strides = (distance // x.itemsize for distance in distances)
    return ViewGeometry(x.shape, tuple(strides), offset), (stop - start) // x.itemsize


def _view(x: Array, layout: ViewGeometry) -> Array:
    """A view whose offset counts from the first element of `x`. Nothing checks its bounds."""
    offset, *strides = (distance * x.itemsize for distance in (layout.offset, *layout.strides))
    if isinstance(x, np.ndarray):
        return as_strided(as_strided(x, (2,), (offset,))[1:], layout.shape, strides)
    return array_module(x).ndarray(layout.shape, x.dtype, x.data + offset, tuple(strides))


@kernel(PURE, "numpy cupy", view="maybe", may_raise=True)
def memory_around(x: Array, layout: ViewGeometry, length: int, offset: int | None) -> Array:
    """A vector of `length` elements of memory, within which `x` has `layout`.

    If `offset` is given, that is where the vector must start in the allocation.
    """
    actual, available = locate(x)
    start = actual.offset - layout.offset
    # A replay may bring an array that lies otherwise than the traced one.
    if actual.moved(-start) != layout or offset not in (None, start):
        raise ValueError("as_strided: x lies otherwise in memory than when it was recorded.")
    if start < 0 or start + length > available:
        raise ValueError(
            f"as_strided: the view needs positions {start} to {start + length - 1}, but the "
            f"memory of x holds {available} elements."
        )
    return _view(x, ViewGeometry((length,), (1,), -layout.offset))


def window(x: Array, layout: ViewGeometry) -> Array:
    """A view of an array that is contiguous in C order."""
    if type(x) is np.ndarray and x.dtype.kind != "V" and x.size:  # several times faster
        size = x.itemsize
        strides = [stride * size for stride in layout.strides]
        return np.ndarray(layout.shape, x.dtype, x, layout.offset * size, strides)
    return _view(x, layout)


@kernel(PURE, "numpy cupy", view="maybe")
def view(x: Array, layout: ViewGeometry) -> Array:
    """The elements at the positions of a layout, which count in C order."""
    return window(array_module(x).ascontiguousarray(x), layout)


@kernel(PURE, "numpy cupy")
def unview(values: Array, layout: ViewGeometry, shape: Shape) -> Array:
    """The adjoint of `view`: zeros, with each value added at its position."""
    xp = array_module(values)
    if layout.may_overlap():
        positions = layout.positions(xp).ravel()
        return basic.scatter(values.ravel(), (positions,), (math.prod(shape),)).reshape(shape)
    result = xp.zeros(shape, values.dtype)
    window(result, layout)[...] = values
    return result


@kernel(PURE, "numpy cupy")
def overwrite(x: Array, values: Array | None, layout: ViewGeometry) -> Array:
    """A copy of `x`, with the values or else zeros at the positions of a layout."""
    result = basic.copy(x)
    window(result, layout)[...] = 0 if values is None else values
    return result


@kernel(PURE, "numpy cupy", may_raise=True)
def sources_after(
    write: Callable[..., Any], shape: Shape, value_shape: Shape, device: Device, *where: Any
) -> Array:
    """For each element of an array, where its number comes from after `write(array, value, ...)`.

    The positions count through the array as it was, and then through the value.
    """
    size, xp = math.prod(shape), device.xp
    with device.create_context():
        sources = xp.arange(size).reshape(shape)
        write(sources, xp.arange(size, size + math.prod(value_shape)).reshape(value_shape), *where)
    return sources

"""Regular patterns of positions. They are made on the device, so nothing is copied to it."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.devices import Device
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def resized_positions(
    old_size: Shape, size: Shape, nearest: bool, align_corners: bool, dtype: DType, device: Device
) -> tuple[Array, Array]:
    """Where in the old image each row and each column of a resized one lies."""

    def along(old: int, new: int) -> Array:
        # Dividing last makes a whole position exact.
        index = device.xp.arange(new, dtype=np.float64)
        if nearest:
            position = device.xp.floor(index * old / new)
        elif align_corners:
            position = index * (old - 1) / max(new - 1, 1)
        else:
            position = ((index + 0.5) * old / new - 0.5).clip(0, old - 1)
        return position.astype(dtype, copy=False)

    with device.create_context():
        v, u = map(along, old_size, size)
    return v.reshape(1, 1, size[0], 1), u.reshape(1, 1, 1, size[1])


@kernel(PURE, "numpy cupy")
def tap_positions(window: Window, dtype: DType, device: Device) -> tuple[Array, Array]:
    """The row and the column that each tap reads. They broadcast to (taps, *out_size)."""

    def along(axis: int, tap: Array) -> Array:
        starts = device.xp.arange(window.out_size[axis]) * window.stride[axis] - window.pad[axis]
        return (starts + tap[:, None] * window.dilate[axis]).astype(dtype)

    with device.create_context():
        taps, width = device.xp.arange(window.taps), window.ksize[1]
        return along(0, taps // width)[:, :, None], along(1, taps % width)[:, None, :]


@kernel(PURE, "numpy cupy")
def unit_grid(size: Shape, dtype: DType, device: Device) -> Array:
    """A column (x, y, 1) for each pixel of an image that spans -1 to 1 both ways."""
    height, width = size
    with device.create_context():
        grid = device.xp.ones((3, height, width), dtype)
        grid[0] = device.xp.linspace(-1, 1, width)
        grid[1] = device.xp.linspace(-1, 1, height)[:, None]
    return grid.reshape(3, height * width)

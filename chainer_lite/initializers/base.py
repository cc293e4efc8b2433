"""What an initializer is, and how one makes an array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array, ArrayModule, Shape, as_plain
from chainer_lite.backends.devices import DeviceSpec, get_device, get_device_from_array
from chainer_lite.configuration import get_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

# What fills a parameter: a callable that writes into an array, a number, or an array.
InitializerLike: TypeAlias = Callable[[Array], object] | float | np.generic | Array


class Initializer:
    """Fills a new parameter's array in place. `dtype`, if given, is the dtype of that array."""

    def __init__(self, dtype: DTypeLike | None = None) -> None:
        self.dtype = dtype

    def __call__(self, array: Array) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, array).")

    def _for_later(self) -> Initializer | None:
        """An initializer like this one that depends on nothing that can change, if there is one."""
        return None

    def _fill(self, array: Array, values: Any) -> None:
        if self.dtype is not None and array.dtype != get_dtype(self.dtype):
            raise ValueError(
                f"{type(self).__name__} was made for {get_dtype(self.dtype)}, "
                f"but the array is {array.dtype}."
            )
        device = get_device_from_array(array)
        with device.create_context():
            array[...] = device.send_array(as_plain(values))


def generate_array(
    initializer: Callable[[Array], object],
    shape: Shape,
    xp: ArrayModule,
    dtype: DTypeLike | None = None,
    device: DeviceSpec = None,
) -> Array:
    """Return a new array filled by `initializer`.

    Its dtype is the initializer's, or else `dtype`, or else `config.dtype`.
    """
    own_dtype = getattr(initializer, "dtype", None)
    dtype = get_dtype(dtype if own_dtype is None else own_dtype)
    target = get_device_from_array(xp.empty(0)) if device is None else get_device(device)
    if target.xp is not xp:
        raise ValueError(f"generate_array: xp is {xp.__name__}, but the device is {target}.")
    with target.create_context():
        array: Array = xp.empty(shape, dtype)
        initializer(array)
    return array


def get_fans(shape: Shape) -> tuple[int, int]:
    """Return (fan_in, fan_out) of weights shaped (outputs, inputs, *kernel)."""
    if len(shape) < 2:
        raise ValueError(f"Fan-in and fan-out need at least 2 axes, but the shape is {shape}.")
    taps = math.prod(shape[2:])
    return shape[1] * taps, shape[0] * taps

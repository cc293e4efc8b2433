"""Devices, and moving arrays between them."""

from __future__ import annotations

import contextlib
import numbers
import re
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import (
    Array,
    ArrayModule,
    as_plain,
    force_array,
    is_array,
    is_gpu_array,
    to_host,
)
from chainer_lite.backends.cupy_loader import load_cupy, why_no_gpu
from chainer_lite.backends.tracers import (
    Proxy,
    active_tracer,
    active_tracers,
    effect,
    reads_no_numbers,
)

DeviceSpec: TypeAlias = Any  # whatever `get_device` accepts


class Device:
    """A place where arrays live. `get_device` makes one."""

    @property
    def name(self) -> str:
        """The text that `get_device` turns back into this device."""
        raise NotImplementedError

    @property
    def xp(self) -> ArrayModule:
        """The module that makes this device's arrays: numpy or cupy."""
        raise NotImplementedError

    @property
    def supported_array_types(self) -> tuple[type, ...]:
        return (self.xp.ndarray,)

    def is_array_supported(self, array: Array) -> bool:
        """Tell whether `array` is on this device."""
        return is_array(array) and get_device_from_array(array) == self

    def send_array(self, array: Array) -> Array:
        """Return one array on this device, copying it only if it is elsewhere."""
        raise NotImplementedError

    def send(self, arrays: Any) -> Any:
        """Put an array, or a list or tuple of them, on this device. None stays None."""
        if isinstance(arrays, list | tuple):
            # An array that appears twice is still one array afterwards.
            distinct = {id(array): array for array in arrays}
            sent = {key: self.send(array) for key, array in distinct.items()}
            result = [sent[id(array)] for array in arrays]
            return result if isinstance(arrays, list) else tuple(result)
        return None if arrays is None else self.send_array(arrays)

    def create_context(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which new arrays go to this device."""
        return contextlib.nullcontext()

    def use(self) -> None:
        """Make this the thread's current device."""

    def __enter__(self) -> None:
        raise RuntimeError("A Device is not a context. Write `with using_device(device):`.")

    def __exit__(self, *exception: object) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.name == other.name

    def __ne__(self, other: object) -> bool:  # Chainer's API lists it
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return get_device, (self.name,)


class CpuDevice(Device):
    """The host, whose arrays are NumPy's."""

    name = "@numpy"
    xp = np

    @staticmethod
    def from_array(array: Array) -> CpuDevice | None:
        """Return the CPU device for a NumPy array, and None for anything else."""
        return CPU if isinstance(array, np.ndarray) else None

    def send_array(self, array: Array) -> Array:
        _check_sendable(array, self)
        if isinstance(array, np.ndarray):
            return array
        if isinstance(array, Proxy):
            return force_array(array) if array._is_scalar else to_host(array)
        if active_tracers:
            active_tracer().concretize(array, "a transfer")
        return to_host(array)

    def __repr__(self) -> str:
        return "<CpuDevice (numpy)>"


class GpuDevice(Device):
    """One CUDA device, whose arrays are CuPy's. `device` is a `cupy.cuda.Device`."""

    def __init__(self, device: Any) -> None:
        if not isinstance(device, load_cupy().cuda.Device):
            raise TypeError(f"GpuDevice takes a cupy.cuda.Device, not {type(device).__name__}.")
        self.device = device

    @staticmethod
    def from_device_id(device_id: int) -> GpuDevice:
        """Return the GPU with this number, counted from 0."""
        cuda = load_cupy().cuda
        count = cuda.runtime.getDeviceCount()
        if not 0 <= device_id < count:
            raise ValueError(f"There is no GPU {device_id}: the ids are 0 to {count - 1}.")
        return GpuDevice(cuda.Device(device_id))

    @staticmethod
    def from_array(array: Array) -> GpuDevice | None:
        """Return the device of a CuPy array, and None for anything else."""
        return GpuDevice(array.device) if is_gpu_array(array) else None

    @property
    def name(self) -> str:
        return f"@cupy:{self.device.id}"

    @property
    def xp(self) -> ArrayModule:
        return load_cupy()

    def send_array(self, array: Array) -> Array:
        _check_sendable(array, self)
        if isinstance(array, Proxy):
            return array if self.is_array_supported(array) else array._sent(self)
        with self.create_context():
            if (is_on_gpu := is_gpu_array(array)) and array.device == self.device:
                return array
            if active_tracers:
                active_tracer().concretize(array, "a transfer")
            return array.copy() if is_on_gpu else self.xp.asarray(as_plain(array), order="C")

    def create_context(self) -> contextlib.AbstractContextManager[Any]:
        # A cupy.cuda.Device remembers what to restore, so threads must not share one.
        context: contextlib.AbstractContextManager[Any] = self.xp.cuda.Device(self.device.id)
        return context

    def use(self) -> None:
        self.device.use()

    def __repr__(self) -> str:
        return f"<GpuDevice (cupy):{self.device.id}>"


CPU = CpuDevice()


def _check_sendable(value: object, device: Device) -> None:
    if not (is_array(value) or isinstance(value, numbers.Number | np.generic)):
        hint = " Pass its `.array`." if hasattr(type(value), "array") else ""
        raise TypeError(f"Only arrays can be sent to {device}, not a {type(value).__name__}.{hint}")


def get_device(device_spec: DeviceSpec) -> Device:
    """Return the device that `device_spec` names.

    The CPU is `'@numpy'` or -1. GPU 0 is `'@cupy:0'`, 0 or a `cupy.cuda.Device`. Numbers may be
    given as text, as a command line gives them.
    """
    if isinstance(device_spec, Device):
        return device_spec
    if isinstance(device_spec, str):
        if device_spec == "@numpy":
            return CPU
        if match := re.fullmatch(r"@cupy:(\d+)|(-?\d+)", device_spec):
            return get_device(int(match[1] or match[2]))
        raise ValueError(
            f"{device_spec!r} names no device. Use '@numpy' or -1 for the CPU, "
            "and '@cupy:0' or 0 for the first GPU."
        )
    if isinstance(device_spec, numbers.Integral):
        return CPU if int(device_spec) < 0 else GpuDevice.from_device_id(int(device_spec))
    if isinstance(device_spec, DummyDeviceType):
        return CPU
    if "cupy" in sys.modules and isinstance(device_spec, sys.modules["cupy"].cuda.Device):
        return GpuDevice(device_spec)
    raise TypeError(f"A device is named by a Device, an int or a str, not by {device_spec!r}.")


def gpu_or_current(device_spec: DeviceSpec) -> Device:
    """The GPU that `device_spec` names. None, or a name for the CPU, means the current GPU."""
    if device_spec is not None and (named := get_device(device_spec)) != CPU:
        return named
    return GpuDevice(load_cupy().cuda.Device())


def using_device(device_spec: DeviceSpec) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which new CuPy arrays go to the given device."""
    return get_device(device_spec).create_context()


_STAY = contextlib.nullcontext()


def device_guard(array: Array) -> contextlib.AbstractContextManager[Any]:
    """A context to enter at once, with the array's device as the current one. It is cheap."""
    if type(array) is np.ndarray or not is_gpu_array(array) or are_on_current_gpu((array,)):
        return _STAY
    return GpuDevice(array.device).create_context()


def current_gpu() -> int:
    """The id of the thread's current GPU, or -1 if none is in use."""
    is_in_use = "cupy" in sys.modules and why_no_gpu() is None
    return int(load_cupy().cuda.runtime.getDevice()) if is_in_use else -1


def are_on_current_gpu(values: Iterable[object]) -> bool:
    on_gpu, current = getattr(sys.modules.get("cupy"), "ndarray", None), None
    for value in values:
        if on_gpu is None or not isinstance(value, on_gpu):
            return False
        current = load_cupy().cuda.runtime.getDevice() if current is None else current
        if (value.data.device_id if type(value) is on_gpu else value.device.id) != current:
            return False
    return True


@reads_no_numbers
def get_device_from_array(*arrays: Any) -> Device:
    """Return the device of the first argument that is on a GPU, or else the CPU.

    Variables count as their arrays, and anything else is passed over.
    """
    for array in arrays:
        device = GpuDevice.from_array(array) or getattr(array, "device", None)
        if isinstance(device, GpuDevice):
            return device
    return CPU


@reads_no_numbers
def get_array_module(*args: Any) -> ArrayModule:
    """Return cupy if any of the arrays or Variables is on a GPU, and numpy otherwise."""
    return get_device_from_array(*args).xp


def copyto(dst: Array, src: Array) -> None:
    """Copy the values of `src` into `dst`, whichever devices they are on."""
    if not is_array(dst):
        raise TypeError(f"copyto: dst must be an array, not a {type(dst).__name__}.")
    if isinstance(traced := dst, Proxy) or isinstance(traced := src, Proxy):
        traced._copy(dst, src)
        return
    if active_tracers:
        active_tracer().graph_break("calls `copyto` on arrays that are not traced")
    device = get_device_from_array(dst)
    with device.create_context():
        device.xp.copyto(dst, device.send_array(as_plain(src)))


class DummyDeviceType:
    """What `cuda.get_device_from_id` gives for the CPU: a `cupy.cuda.Device` that does nothing."""

    id = -1

    def __int__(self) -> int:
        return self.id

    def __enter__(self) -> DummyDeviceType:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DummyDeviceType)

    def __hash__(self) -> int:
        return hash(self.id)

    def use(self) -> None:
        pass

    def synchronize(self) -> None:
        pass


# `copyto` for library code, which a replay repeats.
copy_values = effect(kind="writes_array")(copyto)

"""CUDA helpers: users' kernels, transfers, and devices as CuPy represents them.

`available`, `cupy`, `cupyx`, `ndarray`, `Device`, `Event` and `Stream` import CuPy when first
read. Without a GPU they are stand-ins, so `xp is cuda.cupy` and `isinstance(x, cuda.ndarray)`
are simply false.
"""

from __future__ import annotations

import contextlib
import importlib
import numbers
import types
from typing import Any

import numpy as np

from chainer_lite.backends import devices
from chainer_lite.backends.arrays import Array, is_gpu_array
from chainer_lite.backends.cuda_kernels import clear_memo, elementwise, memoize, raw, reduce
from chainer_lite.backends.cupy_loader import check_cuda_available, load_cupy, why_no_gpu
from chainer_lite.backends.devices import (
    DummyDeviceType,
    GpuDevice,
    get_array_module,
    gpu_or_current,
)
from chainer_lite.backends.tracers import reads_no_numbers

__all__ = [
    "DummyDevice",
    "GpuDevice",
    "check_cuda_available",
    "clear_memo",
    "copy",
    "elementwise",
    "get_array_module",
    "get_device",
    "get_device_from_array",
    "get_device_from_id",
    "get_max_workspace_size",
    "memoize",
    "raw",
    "reduce",
    "set_max_workspace_size",
    "to_cpu",
    "to_gpu",
]

DummyDevice = DummyDeviceType()
cudnn_enabled = False
_max_workspace_size = 8 * 1024 * 1024


class _AbsentModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "ndarray":
            return __getattr__(name)
        raise AttributeError(f"{self.__name__}.{name} needs a GPU, but {why_no_gpu()}")


class _AbsentClass:
    def __init__(self, *args: object, **kwargs: object) -> None:
        check_cuda_available()


def __getattr__(name: str) -> Any:
    value: Any
    if name == "available":
        value = why_no_gpu() is None
    elif name in ("cupy", "cupyx"):
        value = _AbsentModule(name) if why_no_gpu() else importlib.import_module(name)
    elif name == "ndarray":
        value = _AbsentClass if why_no_gpu() else load_cupy().ndarray
    elif name in ("Device", "Event", "Stream"):
        value = _AbsentClass if why_no_gpu() else getattr(load_cupy().cuda, name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def get_device_from_id(device_id: int | None) -> Any:
    """Return the `cupy.cuda.Device` with this id, or `DummyDevice` for None or a negative id."""
    if device_id is None or device_id < 0:
        return DummyDevice
    return GpuDevice.from_device_id(int(device_id)).device


@reads_no_numbers
def get_device_from_array(*arrays: Any) -> Any:
    """Return the `cupy.cuda.Device` of the first CuPy array, or `DummyDevice` if there is none."""
    return next((array.device for array in arrays if is_gpu_array(array)), DummyDevice)


def get_device(*args: Any) -> Any:
    """Return the `cupy.cuda.Device` of the first id, CuPy array or device among the arguments."""
    for arg in args:
        if isinstance(arg, numbers.Integral):
            return get_device_from_id(int(arg))
        if is_gpu_array(arg) or isinstance(arg, GpuDevice):
            return arg.device
        if hasattr(arg, "compute_capability"):
            return arg
    return DummyDevice


def to_gpu(array: Any, device: devices.DeviceSpec = None, stream: Any = None) -> Any:
    """Copy an array, or a list or tuple of them, to a GPU: by default the current one."""
    target = gpu_or_current(device)
    with target.create_context(), stream or contextlib.nullcontext():
        return target.send(array)


def to_cpu(array: Any, stream: Any = None) -> Any:
    """Copy an array, or a list or tuple of them, to the host. NumPy arrays are not copied."""
    with stream or contextlib.nullcontext():
        return devices.CPU.send(array)


def copy(
    array: Array,
    out: Array | None = None,
    out_device: devices.DeviceSpec = None,
    stream: Any = None,
) -> Array:
    """Copy a CuPy array into `out`, or into a new array on `out_device` (by default its own)."""
    if not is_gpu_array(array):
        raise TypeError(f"cuda.copy takes a CuPy array, not a {type(array).__name__}.")
    if out is None:
        with gpu_or_current(array.device if out_device is None else out_device).create_context():
            out = np.empty_like(array)  # NumPy hands this to CuPy, or to a traced array
    with stream or contextlib.nullcontext():
        devices.copyto(out, array)
    return out


def get_max_workspace_size() -> int:
    """Return the size given to `set_max_workspace_size`."""
    return _max_workspace_size


def set_max_workspace_size(size: int) -> None:
    """Inert: this is the size of cuDNN's workspace, and cuDNN is not used."""
    global _max_workspace_size
    _max_workspace_size = size

"""Devices and the arrays on them."""

__capture__ = "trusted"

from chainer_lite.backends import cuda
from chainer_lite.backends.devices import (
    CpuDevice,
    Device,
    GpuDevice,
    copyto,
    get_array_module,
    get_device,
    get_device_from_array,
    using_device,
)

__all__ = [
    "CpuDevice",
    "Device",
    "GpuDevice",
    "copyto",
    "cuda",
    "get_array_module",
    "get_device",
    "get_device_from_array",
    "using_device",
]

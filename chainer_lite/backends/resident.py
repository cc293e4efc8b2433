"""Objects that hold arrays and move between devices as a whole."""

from __future__ import annotations

from typing import Any, Self

from chainer_lite.backends.arrays import Array, ArrayModule
from chainer_lite.backends.devices import CPU, Device, DeviceSpec, get_device, gpu_or_current


class DeviceResidentsVisitor:
    """What `DeviceResident.device_resident_accept` shows each of its parts to."""

    def visit_device_resident(self, device_resident: DeviceResident) -> None:
        raise NotImplementedError

    def visit_array(self, arr: Array) -> Array:
        """Return the array that replaces `arr`."""
        raise NotImplementedError

    def visit_variable(self, param: Any) -> None:
        raise NotImplementedError


class DeviceResident:
    """An object with arrays on one device. Subclasses extend `device_resident_accept`."""

    _device: Device = CPU

    @property
    def device(self) -> Device:
        return self._device

    @property
    def xp(self) -> ArrayModule:
        """The array module of this object's device: numpy or cupy."""
        return self._device.xp

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        """Show this object, and then each array and Variable that it holds, to the visitor."""
        visitor.visit_device_resident(self)

    def to_device(self, device: DeviceSpec) -> Self:
        """Move all arrays to the device, and return this object."""
        self.device_resident_accept(_Mover(get_device(device), self))
        return self

    def to_cpu(self) -> Self:
        """Move all arrays to the host, and return this object."""
        self.device_resident_accept(_Mover(CPU, self))
        return self

    def to_gpu(self, device: DeviceSpec = None) -> Self:
        """Move all arrays to a GPU, by default the current one, and return this object."""
        self.device_resident_accept(_Mover(gpu_or_current(device), self))
        return self


class _Mover(DeviceResidentsVisitor):
    def __init__(self, device: Device, root: DeviceResident) -> None:
        self._device = device
        self._root = root
        # The originals are kept so that their ids stay unique.
        self._moved: dict[int, tuple[Array, Array]] = {}

    def visit_device_resident(self, device_resident: DeviceResident) -> None:
        if device_resident is not self._root and device_resident.device != self._device:
            self._call_override(device_resident)
        device_resident._device = self._device

    def _call_override(self, part: DeviceResident) -> None:
        """Older links move their extra arrays by overriding `to_cpu` and `to_gpu`."""
        if self._device == CPU:
            if type(part).to_cpu is not DeviceResident.to_cpu:
                part.to_cpu()
        elif type(part).to_gpu is not DeviceResident.to_gpu:
            with self._device.create_context():
                part.to_gpu()

    def visit_array(self, arr: Array) -> Array:
        if id(arr) not in self._moved:
            self._moved[id(arr)] = (arr, self._device.send(arr))
        return self._moved[id(arr)][1]

    def visit_variable(self, param: Any) -> None:
        if param.array is not None:
            param.array = self.visit_array(param.array)
        param.to_device(self._device)

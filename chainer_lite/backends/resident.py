"""Objects that hold arrays and move between devices as a whole."""

from __future__ import annotations

import contextvars
from typing import Any, Self

from chainer_lite.backends.arrays import Array, ArrayModule
from chainer_lite.backends.devices import CPU, Device, DeviceSpec, get_device, gpu_or_current

__capture__ = "watched"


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
    """An object with arrays on one device. Subclasses extend `device_resident_accept`.

    They may instead override `to_device`, `to_cpu` or `to_gpu`. A move calls each override that
    suits its device once, at any depth, whichever of the three methods started it.
    """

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
        _move(self, get_device(device), "to_device")
        return self

    def to_cpu(self) -> Self:
        """Move all arrays to the host, and return this object."""
        _move(self, CPU, "to_cpu")
        return self

    def to_gpu(self, device: DeviceSpec = None) -> Self:
        """Move all arrays to a GPU, by default the current one, and return this object."""
        _move(self, gpu_or_current(device), "to_gpu")
        return self


class _Mover(DeviceResidentsVisitor):
    def __init__(self, device: Device) -> None:
        self.device = device
        # Both keep the objects, so that their ids stay unique.
        self._moved: dict[int, tuple[Array, Array]] = {}
        self.called: dict[tuple[int, str], DeviceResident] = {}

    def visit_device_resident(self, device_resident: DeviceResident) -> None:
        if override := self._uncalled_override(device_resident, "to_device"):
            override(self.device)
        method = "to_cpu" if self.device == CPU else "to_gpu"
        if override := self._uncalled_override(device_resident, method):
            with self.device.create_context():
                override()
        device_resident._device = self.device

    def _uncalled_override(self, part: DeviceResident, method: str) -> Any:
        is_inherited = getattr(type(part), method) is getattr(DeviceResident, method)
        if is_inherited or (id(part), method) in self.called:
            return None
        self.called[id(part), method] = part
        return getattr(part, method)

    def visit_array(self, arr: Array) -> Array:
        if id(arr) not in self._moved:
            self._moved[id(arr)] = (arr, self.device.send(arr))
        return self._moved[id(arr)][1]

    def visit_variable(self, param: Any) -> None:
        if not param._is_deferred and param.array is not None:
            param.array = self.visit_array(param.array)
        param.to_device(self.device)


_running: contextvars.ContextVar[_Mover | None] = contextvars.ContextVar("mover", default=None)


def _move(part: DeviceResident, device: Device, method: str) -> None:
    """An override's call of `super()` joins the running move, so that shared arrays stay shared."""
    mover = _running.get()
    if mover is None or mover.device != device:
        mover = _Mover(device)
    mover.called[id(part), method] = part
    token = _running.set(mover)
    try:
        part.device_resident_accept(mover)
    finally:
        _running.reset(token)

"""Moving arrays between the GPUs of several processes, through CuPy's bindings of NCCL."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

from chainer_lite.backends.arrays import Array, GpuArray
from chainer_lite.backends.devices import Device, copyto

MISSING = "CuPy finds no NCCL. Install nvidia-nccl-cu12 or nvidia-nccl-cu13, to match it."


def _library() -> Any:
    return importlib.import_module("cupy.cuda.nccl")


def is_available() -> bool:
    return bool(_library().available)


def unique_id() -> bytes:
    """One process makes it, and gives it to all that will form a group."""
    return bytes(_library().get_unique_id())


class Group:
    """One process's GPU among others. Work is queued on the current stream, and not waited for."""

    def __init__(self, size: int, unique_id: bytes, rank: int, device: Device) -> None:
        self._device = device
        with device.create_context():
            self._communicator = _library().NcclCommunicator(size, unique_id, rank)

    def _stream(self) -> int:
        return int(self._device.xp.cuda.get_current_stream().ptr)

    def add_up(self, array: Array) -> None:
        """Replace a contiguous float array with its sum over the group."""
        nccl = _library()
        here: GpuArray = self._device.send_array(array)
        kind, address = getattr(nccl, f"NCCL_{array.dtype.name.upper()}"), here.data.ptr
        with self._device.create_context():
            stream = self._stream()
            self._communicator.allReduce(address, address, here.size, kind, nccl.NCCL_SUM, stream)
        if here is not array:
            copyto(array, here)

    def send(self, arrays: Sequence[Array], peer: int) -> None:
        with self._device.create_context():
            dense = list(map(self._device.xp.ascontiguousarray, self._device.send(arrays)))
        self._transfer(self._communicator.send, dense, peer)

    def receive(self, arrays: Sequence[Array], peer: int) -> None:
        """Fill contiguous arrays."""
        self._transfer(self._communicator.recv, arrays, peer)

    def _transfer(self, move: Any, arrays: Sequence[GpuArray], peer: int) -> None:
        nccl = _library()
        with self._device.create_context():
            nccl.groupStart()
            for array in arrays:
                move(array.data.ptr, array.nbytes, nccl.NCCL_UINT8, peer, self._stream())
            nccl.groupEnd()

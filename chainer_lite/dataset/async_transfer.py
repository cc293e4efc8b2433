"""Copying batches to a GPU while it computes."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, GpuArray, is_gpu_array
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.devices import DeviceSpec, GpuDevice, get_device
from chainer_lite.dataset.convert import Converter, concat_examples

_MAX_IN_FLIGHT = 8  # batches that the device has not reached yet, each holding pinned memory


class ConcatWithAsyncTransfer(Converter):
    """A converter that stacks examples, and copies them to a GPU without waiting for its kernels.

    The copy runs on `stream`, by default a new one. The arrays are ready for kernels on
    `compute_stream`, by default the current one. Later batches do not overwrite them.
    """

    def __init__(self, stream: Any = None, compute_stream: Any = None) -> None:
        self._stream, self.compute_stream = stream, compute_stream
        self._device: GpuDevice | None = None
        self._in_flight: collections.deque[tuple[Any, list[Array]]] = collections.deque()

    def __call__(self, batch: Sequence[Any], device: DeviceSpec = None, padding: Any = None) -> Any:
        target = None if device is None else get_device(device)
        if not isinstance(target, GpuDevice):
            return concat_examples(batch, target, padding)
        if self._device not in (None, target):
            raise ValueError(
                f"This ConcatWithAsyncTransfer copies to {self._device}. Make another for {target}."
            )
        self._device = target
        stacked = concat_examples(batch, None, padding)
        if isinstance(stacked, dict):
            return dict(zip(stacked, self._send(target, list(stacked.values())), strict=True))
        if isinstance(stacked, tuple):
            return tuple(self._send(target, stacked))
        return self._send(target, [stacked])[0]

    def _send(self, device: GpuDevice, arrays: Sequence[Array]) -> list[Array]:
        cuda = load_cupy().cuda
        with device.create_context():
            self._stream = self._stream or cuda.Stream(non_blocking=True)
            compute_stream = self.compute_stream or cuda.get_current_stream()
            if len(self._in_flight) == _MAX_IN_FLIGHT:
                self._in_flight[0][0].synchronize()
            while self._in_flight and self._in_flight[0][0].done:
                self._in_flight.popleft()
            buffers: list[Array] = []
            with self._stream:
                arrived = [a if is_gpu_array(a) else self._start_copy(a, buffers) for a in arrays]
            compute_stream.wait_event(self._stream.record())
            # CuPy reuses memory within a stream, so the caller gets memory of the compute stream.
            with compute_stream:
                results = [array.copy() for array in arrived]
            self._in_flight.append((compute_stream.record(), buffers + arrived))
        return results

    def _start_copy(self, array: Array, buffers: list[Array]) -> GpuArray:
        cupy = load_cupy()
        on_gpu = cupy.empty(array.shape, array.dtype)
        if array.size:
            memory = cupy.cuda.alloc_pinned_memory(array.nbytes)
            pinned = np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)
            pinned[...] = array
            on_gpu.set(pinned, self._stream)
            buffers.append(pinned)
        return on_gpu

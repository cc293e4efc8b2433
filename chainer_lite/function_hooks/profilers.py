"""Hooks that measure each op's forward and backward pass."""

from __future__ import annotations

import functools
import sys
from typing import Any, TextIO

from chainer_lite.autograd.hooks import FunctionHook
from chainer_lite.backends.arrays import Array, is_gpu_array
from chainer_lite.backends.cupy_loader import check_cuda_available, load_cupy
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.reporting.profiling import OpenCalls, Profile, Timer, Watcher

_BYTE_UNITS = {
    unit: 1024.0**-power for power, unit in enumerate(["B", *(f"{size}B" for size in "KMGTPEZ")])
}


class _WatchingHook(FunctionHook):
    """Runs `_watch` around both passes of each op."""

    _calls: OpenCalls

    def _watch(self, label: str, direction: str, arrays: tuple[Array | None, ...]) -> Watcher:
        raise NotImplementedError

    def added(self, function: Any = None) -> None:
        if function is None:  # no op is running in a new block, so what is open has raised
            self._calls.abandon()

    def deleted(self, function: Any = None) -> None:
        self._calls.abandon()

    def forward_preprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        self._calls.begin(function, self._watch(function.label, "forward", in_data))

    def forward_postprocess(self, function: Any, in_data: tuple[Array, ...]) -> None:
        self._calls.end(function)

    def backward_preprocess(
        self, function: Any, in_data: tuple[Array, ...], out_grad: tuple[Array | None, ...]
    ) -> None:
        self._calls.begin(function, self._watch(function.label, "backward", (*in_data, *out_grad)))

    def backward_postprocess(
        self, function: Any, in_data: tuple[Array, ...], out_grad: tuple[Array | None, ...]
    ) -> None:
        self._calls.end(function)


class TimerHook(Timer, _WatchingHook):
    """Times ops. `call_history` has a pair (label, seconds) for each forward and backward pass.

    A backward pass includes the ops that it applies, which are also listed. On a GPU the hook waits
    for the device around each op. Ops run somewhat slower under any hook than without.
    """

    name = "TimerHook"
    _name_heading = "FunctionName"

    def _watch(self, label: str, direction: str, arrays: tuple[Array | None, ...]) -> Watcher:
        return self._time(label, map(get_device_from_array, filter(is_gpu_array, arrays)))


class CUDAProfileHook(_WatchingHook):
    """Marks ops for NVIDIA's profilers, with NVTX ranges such as 'Tanh.forward'."""

    name = "CUDAProfileHook"

    def __init__(self) -> None:
        if not load_cupy().cuda.nvtx.available:
            raise RuntimeError("CUDAProfileHook needs NVTX, which this build of CuPy lacks.")
        self._calls = OpenCalls()

    def _watch(self, label: str, direction: str, arrays: tuple[Array | None, ...]) -> Watcher:
        nvtx = load_cupy().cuda.nvtx
        nvtx.RangePush(f"{label}.{direction}")
        try:
            yield
        finally:
            nvtx.RangePop()


class CupyMemoryProfileHook(Profile, _WatchingHook):
    """Counts the bytes that ops use from CuPy's memory pool, and that it acquires from the GPU.

    `call_history` has (label, used, acquired) for each forward and backward pass. Memory that is
    given back is not subtracted.
    """

    name = "CupyMemoryProfileHook"
    _name_heading = "FunctionName"
    _quantities = ("used_bytes", "acquired_bytes")

    def __init__(self) -> None:
        check_cuda_available()
        super().__init__()

    def _watch(self, label: str, direction: str, arrays: tuple[Array | None, ...]) -> Watcher:
        with _byte_counter_class()() as counter:
            yield from self._measure(label, lambda: (counter.used, counter.acquired))

    def total_used_bytes(self) -> int:
        """The bytes that all ops took from the pool."""
        return int(self._totals["used_bytes"])

    def total_acquired_bytes(self) -> int:
        """The bytes that the pool took from the GPU during ops."""
        return int(self._totals["acquired_bytes"])

    def print_report(self, unit: str = "auto", file: TextIO = sys.stdout) -> None:
        """Print the summary in 'B', 'KB', 'MB' and so on up to 'ZB', which are powers of 1024.

        'auto' takes the unit that suits a column's largest value, and 'auto_foreach' one for each.
        """
        self._print_table(unit, _BYTE_UNITS, file)


@functools.cache
def _byte_counter_class() -> Any:
    class ByteCounter(load_cupy().cuda.MemoryHook):  # type: ignore[misc]
        used = acquired = 0

        @property
        def name(self) -> str:
            return f"ByteCounter-{id(self)}"  # those that are active together must differ

        # A failed allocation has the pointer 0.
        def malloc_postprocess(self, mem_size: int, mem_ptr: int, **_: object) -> None:
            self.used += mem_size if mem_ptr else 0

        def alloc_postprocess(self, mem_size: int, mem_ptr: int, **_: object) -> None:
            self.acquired += mem_size if mem_ptr else 0

    return ByteCounter

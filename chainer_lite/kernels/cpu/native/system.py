"""Atomic counters, the clock and locks, for compiled threads that do not hold Python's lock."""

from __future__ import annotations

import os
import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from chainer_lite.kernels.cpu.native.instructions import INT32, INT64, call, instruction
from chainer_lite.kernels.cpu.native.target import IS_X86


@instruction(types.int64)
def atomic_read(builder: Any, counters: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(counters, [index]), "seq_cst", 8)


@instruction(types.int64)
def atomic_exchange(builder: Any, counters: Any, index: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", builder.gep(counters, [index]), value, "seq_cst")


@instruction(types.int64)
def atomic_add(builder: Any, counters: Any, index: Any, value: Any) -> Any:
    """Returns the value from before."""
    return builder.atomic_rmw("add", builder.gep(counters, [index]), value, "seq_cst")


@instruction(types.void)
def pause(builder: Any) -> None:
    """Leave the core to its other hardware thread for a moment."""
    if IS_X86:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())


@instruction(types.void)
def give_way(builder: Any) -> None:
    """Leave the core to any thread that is waiting for it."""
    call(builder, "sched_yield" if os.name == "posix" else "SwitchToThread", INT32)


@instruction(types.int64)
def microseconds(builder: Any) -> Any:
    if os.name != "posix":  # there `clock` counts the milliseconds that have passed
        return builder.mul(builder.sext(call(builder, "clock", INT32), INT64), INT64(1000))
    now = cgutils.alloca_once(builder, INT64, 2)
    call(builder, "clock_gettime", INT32, INT32(time.CLOCK_MONOTONIC), now)
    seconds, nanoseconds = builder.load(now), builder.load(builder.gep(now, [INT64(1)]))
    return builder.add(builder.mul(seconds, INT64(10**6)), builder.sdiv(nanoseconds, INT64(1000)))


# CPython's own locks exist on every system, and any thread may release one.


@instruction(types.int64)
def new_lock(builder: Any) -> Any:
    return call(builder, "PyThread_allocate_lock", INT64)


@instruction(types.void)
def acquire(builder: Any, lock: Any) -> None:
    call(builder, "PyThread_acquire_lock", INT32, lock, INT32(1))


@instruction(types.void)
def release(builder: Any, lock: Any) -> None:
    call(builder, "PyThread_release_lock", ir.VoidType(), lock)

"""Work stealing: compiled threads share a job through an array of atomic counters, with no GIL.

A job is cut into a few pieces for each thread. A thread takes its own pieces, whose data its cache
may still hold, and then those that others have left. So nobody waits for a thread that is asleep.
"""

from __future__ import annotations

import os
import platform
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.native.instructions import INT32, INT64, call, compiled, instruction

_PIECES_PER_THREAD = 4
_POLLS_BEFORE_SLEEP = 2000  # a few milliseconds, which spans the Python between two kernels

# The counters have a cache line for the job, one for its progress, and one for each thread.
_LINE = 16
_THREADS, _FUNCTION, _ARGUMENTS, _COUNT = range(4)
_IS_TAKEN, _UNFINISHED, _FAILURES = range(_LINE, _LINE + 3)
_PIECES_LEFT = 2 * _LINE

# What a job's address points to: `failed = function(arguments, start, stop)`.
_ENTRY = ir.FunctionType(INT64, [INT64] * 3)


def new_counters(threads: int) -> Array:
    counters = np.zeros(_PIECES_LEFT + threads * _LINE, np.int64)
    counters[_THREADS] = threads
    return counters


@instruction(types.int64)
def _read(builder: Any, counters: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(counters, [index]), "acquire", 8)


@instruction(types.int64)
def _exchange(builder: Any, counters: Any, index: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", builder.gep(counters, [index]), value, "acq_rel")


@instruction(types.int64)
def _add(builder: Any, counters: Any, index: Any, value: Any) -> Any:
    """Returns the value from before."""
    return builder.atomic_rmw("add", builder.gep(counters, [index]), value, "acq_rel")


@instruction(types.void)
def _give_way(builder: Any) -> None:
    """Leave the core to its other hardware thread, and to any process that is waiting for it."""
    if platform.machine() in ("x86_64", "AMD64"):
        for _ in range(24):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    call(builder, "sched_yield" if os.name == "posix" else "SwitchToThread", INT32)


@instruction(types.int64)
def _enter(builder: Any, function: Any, arguments: Any, start: Any, stop: Any) -> Any:
    return builder.call(builder.inttoptr(function, _ENTRY.as_pointer()), [arguments, start, stop])


def _type_as_job(typing: Any, body: Any, arguments: Any) -> Any:
    """The addresses of an entry to `body` and of its arguments. They last as long as the caller."""
    kinds = (types.int64, types.int64, *arguments)
    body.get_call_type(typing, kinds, {})
    native = body.dispatcher.overloads[kinds]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([native.library])
        stored = cgutils.alloca_once_value(builder, values[1])
        entry = ir.Function(builder.module, _ENTRY, builder.module.get_unique_name("entry"))
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        packed = inner.load(inner.inttoptr(entry.args[0], stored.type))
        given = [*entry.args[1:], *cgutils.unpack_tuple(inner, packed)]
        status, _ = context.call_internal_no_propagate(
            inner, native.fndesc, native.signature, given
        )
        inner.ret(inner.zext(status.is_error, INT64))
        addresses = [builder.ptrtoint(pointer, INT64) for pointer in (entry, stored)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(body, arguments), generate


as_job = intrinsic(_type_as_job)


@compiled
def _take_pieces(counters: Array, thread: int) -> None:
    threads = counters[_THREADS]
    pieces = threads * _PIECES_PER_THREAD
    for turn in range(threads):
        owner = (thread + turn) % threads
        left_at = _PIECES_LEFT + owner * _LINE
        while _read(counters, left_at) > 0:
            left = _add(counters, left_at, -1)
            if left <= 0:
                break
            piece, count = (owner + 1) * _PIECES_PER_THREAD - left, counters[_COUNT]
            start, stop = count * piece // pieces, count * (piece + 1) // pieces
            if start < stop and _enter(counters[_FUNCTION], counters[_ARGUMENTS], start, stop):
                _add(counters, _FAILURES, 1)
            _add(counters, _UNFINISHED, -1)


@compiled
def run_job(counters: Array, job: tuple[int, int], count: int) -> int:
    """Return the number of failures. A caller that finds the counters in use works alone."""
    threads = counters[_THREADS]
    if count < 2 or threads < 2 or _exchange(counters, _IS_TAKEN, 1):
        return _enter(job[0], job[1], 0, count)  # type: ignore[no-any-return]
    counters[_FUNCTION], counters[_ARGUMENTS] = job
    counters[_COUNT], counters[_FAILURES] = count, 0
    counters[_UNFINISHED] = threads * _PIECES_PER_THREAD
    for thread in range(threads):
        _exchange(counters, _PIECES_LEFT + thread * _LINE, _PIECES_PER_THREAD)
    _take_pieces(counters, np.int64(0))
    while _read(counters, _UNFINISHED):
        _give_way()
    failures: int = counters[_FAILURES]
    _exchange(counters, _IS_TAKEN, 0)
    return failures


def serve(counters: Array, thread: int) -> None:
    """Take part in jobs until there has been none for a while."""
    polls = 0
    while polls < _POLLS_BEFORE_SLEEP:
        if _read(counters, _PIECES_LEFT + thread * _LINE) > 0:
            _take_pieces(counters, thread)
            polls = 0
        else:
            _give_way()
            polls += 1

"""Work stealing: compiled threads share a launch through an array of atomic counters, with no GIL.

A launch is cut into a few pieces for each thread. A thread takes its own pieces, whose data its
cache may still hold, and then those that others have left. So nobody waits for a sleeping thread.

Between launches a worker polls, since waking it takes longer than a small kernel. It earns that
time by working, so a process that is mostly idle burns little.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.native.instructions import Pointer, call_address
from chainer_lite.kernels.cpu.native.memory import pointer
from chainer_lite.kernels.cpu.native.subroutines import compiled
from chainer_lite.kernels.cpu.native.system import (
    acquire,
    atomic_add,
    atomic_exchange,
    atomic_read,
    give_way,
    microseconds,
    new_lock,
    pause,
    release,
)

_PIECES_PER_THREAD = 4
_PAUSES = 32  # between two calls of the system
_LEAST_POLLING, _MOST_POLLING = 100, 3000  # microseconds
_POLLING_PER_WORK = 2

# The counters have a cache line for the launch, one for its progress, and one for each thread.
_LINE = 16
_THREADS, _ENTRY, _RECORD, _BASES, _COUNT, IS_CLOSED = range(6)
_IS_TAKEN, _UNFINISHED, _FAILURES = range(_LINE, _LINE + 3)
_PIECES_LEFT, _IS_ASLEEP, _LOCK = range(2 * _LINE, 2 * _LINE + 3)


def new_counters(threads: int) -> Array:
    counters = np.zeros(_PIECES_LEFT + threads * _LINE, np.int64)
    counters[_THREADS] = threads
    return counters


def sleeper_count(counters: Array) -> int:
    return int(counters[_IS_ASLEEP::_LINE].sum())


@compiled
def _take_pieces(counters: Pointer, thread: int, workspace: int) -> None:
    threads = counters[_THREADS]
    pieces = threads * _PIECES_PER_THREAD
    for turn in range(threads):
        owner = (thread + turn) % threads
        left_at = _PIECES_LEFT + owner * _LINE
        while atomic_read(counters, left_at) > 0:
            left = atomic_add(counters, left_at, -1)
            if left <= 0:
                break
            piece, count = (owner + 1) * _PIECES_PER_THREAD - left, counters[_COUNT]
            start, stop = count * piece // pieces, count * (piece + 1) // pieces
            arguments = counters[_RECORD], counters[_BASES], workspace, start, stop
            if start < stop and call_address(counters[_ENTRY], arguments):
                atomic_add(counters, _FAILURES, 1)
            atomic_add(counters, _UNFINISHED, -1)


@compiled
def wake(counters: Pointer, threads: int) -> None:
    """Wake those of the first threads that sleep. Whoever clears a flag releases its lock."""
    for own in range(_LINE, min(threads, counters[_THREADS]) * _LINE, _LINE):
        if atomic_read(counters, own + _IS_ASLEEP) and atomic_exchange(
            counters, own + _IS_ASLEEP, 0
        ):
            release(counters[own + _LOCK])


@compiled
def share(
    counters: Pointer, entry: int, record: int, bases: int, workspace: int, count: int
) -> int:
    """Return the number of failures. A caller that finds the counters in use works alone."""
    threads = counters[_THREADS]
    if threads < 2 or atomic_exchange(counters, _IS_TAKEN, 1):
        return call_address(entry, (record, bases, workspace, np.int64(0), count))  # type: ignore[no-any-return]
    counters[_ENTRY], counters[_RECORD], counters[_BASES] = entry, record, bases
    counters[_COUNT], counters[_FAILURES] = count, 0
    counters[_UNFINISHED] = threads * _PIECES_PER_THREAD
    for thread in range(threads):
        atomic_exchange(counters, _PIECES_LEFT + thread * _LINE, _PIECES_PER_THREAD)
    wake(counters, count)
    _take_pieces(counters, np.int64(0), workspace)
    polls = 0
    while atomic_read(counters, _UNFINISHED):
        polls += 1
        pause() if polls % _PAUSES else give_way()
    failures: int = counters[_FAILURES]
    atomic_exchange(counters, _IS_TAKEN, 0)
    return failures


@compiled
def _poll(counters: Pointer, own: int, deadline: int) -> bool:
    """Tell whether there are pieces before the deadline."""
    while True:
        for _ in range(_PAUSES):
            if atomic_read(counters, own + _PIECES_LEFT) > 0:
                return True
            pause()
        if microseconds() > deadline:
            return False
        give_way()


def serve(address: int, thread: int, workspace: int) -> None:
    """Take part in launches until the pool is closed. For thread 0, only wake the others."""
    counters, own, credit = pointer(address, np.int64), thread * _LINE, 0
    if thread == 0:
        wake(counters, counters[_THREADS])
        return
    counters[own + _LOCK] = lock = new_lock()
    acquire(lock)
    while not atomic_read(counters, IS_CLOSED):
        idle_since = microseconds()
        if _poll(counters, own, idle_since + credit + _LEAST_POLLING):
            start = microseconds()
            _take_pieces(counters, thread, workspace)
            earned = _POLLING_PER_WORK * (microseconds() - start)
            credit = min(max(credit - (start - idle_since), 0) + earned, _MOST_POLLING)
            continue
        credit = 0
        atomic_exchange(counters, own + _IS_ASLEEP, 1)
        is_due = atomic_read(counters, own + _PIECES_LEFT) > 0 or atomic_read(counters, IS_CLOSED)
        if not (is_due and atomic_exchange(counters, own + _IS_ASLEEP, 0)):
            acquire(lock)

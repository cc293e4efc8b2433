"""Work stealing: compiled threads share a launch through an array of atomic counters, with no GIL.

A launch is cut into a few pieces for each thread. A thread takes its own pieces, whose data its
cache may still hold, and then those that others have left. So nobody waits for a sleeping thread.

Between launches a worker polls, since waking it takes longer than a small kernel. It earns that
time by working, so a process that is mostly idle burns little.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.allocation import aligned
from chainer_lite.kernels.cpu.native.instructions import Pointer, call_address
from chainer_lite.kernels.cpu.native.memory import at, pointer
from chainer_lite.kernels.cpu.native.subroutines import compiled, inlined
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
_PAUSES = 256  # between two calls of the system, during which a thread would miss a launch
_LEAST_POLLING, _MOST_POLLING = 100, 3000  # microseconds
_POLLING_PER_WORK = 2

# A small launch takes about as long as a few cache lines take to move between cores. So the caller
# has a line, and each thread has one with all that concerns its share of a launch.
_LINE = 16
_THREADS, IS_CLOSED = range(2)
_IS_TAKEN, _FAILURES = range(_LINE, _LINE + 2)
_SHARES = 2 * _LINE
_PIECES_LEFT, _ENTRY, _RECORD, _BASES, _FIRST_TASK, _TASKS, _UNFINISHED = range(7)
_IS_ASLEEP, _LOCK = range(7, 9)


def new_counters(threads: int) -> Array:
    counters = aligned(np.zeros(_SHARES + threads * _LINE, np.int64))
    counters[_THREADS] = threads
    return counters


def sleeper_count(counters: Array) -> int:
    return int(counters[_SHARES + _IS_ASLEEP :: _LINE].sum())


@inlined
def _share_of(counters: Pointer, thread: int) -> Pointer:
    return at(counters, _SHARES + thread * _LINE)


@compiled
def _take_pieces(counters: Pointer, thread: int, workspace: int) -> None:
    threads = counters[_THREADS]
    for turn in range(threads):
        share, done = _share_of(counters, (thread + turn) % threads), 0
        while atomic_read(share, _PIECES_LEFT) > 0:
            left = atomic_add(share, _PIECES_LEFT, -1)
            if left <= 0:
                break
            first, tasks = share[_FIRST_TASK], share[_TASKS]  # only now: it may be a later launch
            pieces = min(tasks, _PIECES_PER_THREAD)
            start, stop = tasks * (pieces - left) // pieces, tasks * (pieces - left + 1) // pieces
            arguments = share[_RECORD], share[_BASES], workspace, first + start, first + stop
            if call_address(share[_ENTRY], arguments):
                atomic_add(counters, _FAILURES, 1)
            done += stop - start
        if done:
            atomic_add(share, _UNFINISHED, -done)


@compiled
def wake(counters: Pointer, threads: int) -> None:
    """Wake those of the first threads that sleep. Whoever clears a flag releases its lock."""
    for thread in range(1, min(threads, counters[_THREADS])):
        share = _share_of(counters, thread)
        if atomic_read(share, _IS_ASLEEP) and atomic_exchange(share, _IS_ASLEEP, 0):
            release(share[_LOCK])


@compiled
def run_shared(
    counters: Pointer, entry: int, record: int, bases: int, workspace: int, tasks: int
) -> int:
    """Return the number of failures. A caller that finds the counters in use works alone."""
    threads = min(counters[_THREADS], tasks)
    if threads < 2 or atomic_exchange(counters, _IS_TAKEN, 1):
        return call_address(entry, (record, bases, workspace, np.int64(0), tasks))  # type: ignore[no-any-return]
    counters[_FAILURES] = 0
    for thread in range(threads - 1, -1, -1):  # the caller's own comes last
        share, first = _share_of(counters, thread), tasks * thread // threads
        count = tasks * (thread + 1) // threads - first
        share[_ENTRY], share[_RECORD], share[_BASES] = entry, record, bases
        share[_FIRST_TASK], share[_TASKS], share[_UNFINISHED] = first, count, count
        atomic_exchange(share, _PIECES_LEFT, min(count, _PIECES_PER_THREAD))
    wake(counters, threads)
    _take_pieces(counters, np.int64(0), workspace)
    polls = 0
    for thread in range(threads):
        while atomic_read(_share_of(counters, thread), _UNFINISHED):
            polls += 1
            pause() if polls % _PAUSES else give_way()
    failures: int = counters[_FAILURES]
    atomic_exchange(counters, _IS_TAKEN, 0)
    return failures


@compiled
def _poll(share: Pointer, deadline: int) -> bool:
    """Tell whether there are pieces before the deadline."""
    while True:
        for _ in range(_PAUSES):
            if atomic_read(share, _PIECES_LEFT) > 0:
                return True
            pause()
        if microseconds() > deadline:
            return False
        give_way()


def serve(address: int, thread: int, workspace: int) -> None:
    """Take part in launches until the pool is closed. For thread 0, only wake the others."""
    counters, credit = pointer(address, np.int64), 0
    if thread == 0:
        wake(counters, counters[_THREADS])
        return
    share = _share_of(counters, thread)
    share[_LOCK] = lock = new_lock()
    acquire(lock)
    while not atomic_read(counters, IS_CLOSED):
        idle_since = microseconds()
        if _poll(share, idle_since + credit + _LEAST_POLLING):
            start = microseconds()
            _take_pieces(counters, thread, workspace)
            earned = _POLLING_PER_WORK * (microseconds() - start)
            credit = min(max(credit - (start - idle_since), 0) + earned, _MOST_POLLING)
            continue
        credit = 0
        atomic_exchange(share, _IS_ASLEEP, 1)
        is_due = atomic_read(share, _PIECES_LEFT) > 0 or atomic_read(counters, IS_CLOSED)
        if not (is_due and atomic_exchange(share, _IS_ASLEEP, 0)):
            acquire(lock)

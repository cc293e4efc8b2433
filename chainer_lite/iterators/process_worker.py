"""One process that reads examples: the parent's side, the child's, and the messages between."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import random
import signal
import socket
import struct
import threading
import traceback
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from chainer_lite.iterators.epochs import Visit, read_examples
from chainer_lite.iterators.pool import Worker
from chainer_lite.iterators.randomness import Randomness, new_generator_types

POLL_SECONDS = 0.25
_PROTOCOL = 4  # with 5, a read-only array would arrive read-only
_MAX_SEEDED = 64  # seeding more generators for each example would take longer than reading it

# A child forked while another is being started would inherit that one's socket, and keep it open.
_starting = threading.RLock()


class ProcessWorker(Worker):
    """A worker in a process, which is replaced once it has died or done `max_tasks`."""

    def __init__(self, randomness: Randomness, max_tasks: int | None) -> None:
        self._randomness, self._max_tasks = randomness, max_tasks
        self._is_busy = self._is_stopped = False
        self._is_ready = threading.Event()
        self._ending = threading.RLock()
        self.revive()

    def revive(self) -> None:
        if self._is_ready.is_set():
            return
        parcel = _Parcel(self._randomness)
        with _starting:
            ours, theirs = socket.socketpair()
            process = multiprocessing.Process(target=_work, args=(theirs, parcel), daemon=True)
            with theirs:
                try:
                    process.start()
                except BaseException:
                    ours.close()
                    raise
        ours.setblocking(True)
        self._socket, self._process, self._unsent = ours, process, parcel.pickled
        self._tasks_done = 0
        self._is_ready.set()

    def run(self, task: tuple[tuple[int, int], Sequence[Visit]]) -> list[Any]:
        self._is_ready.wait()
        self._is_busy = True
        try:
            failure, *examples = self._exchange(pickle.dumps(task))
        except (EOFError, OSError):
            raise RuntimeError(_obituary(self._end_process(), task[1])) from None
        finally:
            self._is_busy = False
        self._tasks_done += 1
        if self._tasks_done == self._max_tasks:
            self._end_process()
        if failure:
            raise pickle.loads(failure)
        return [pickle.loads(example) for example in examples]

    def _exchange(self, request: bytes) -> list[memoryview]:
        if self._unsent is not None:
            _send(self._socket, [self._unsent])
            self._unsent = None
        _send(self._socket, [request])
        while not multiprocessing.connection.wait([self._socket], POLL_SECONDS):
            if not self._process.is_alive():  # a child of its own can keep the socket open
                raise EOFError
        return _receive(self._socket)

    def stop(self) -> None:
        self._is_stopped = True
        if self._is_busy:
            self._process.kill()
        self._end_process()

    def _end_process(self) -> int | None:
        with self._ending:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # an idle child then exits by itself
            self._process.join(POLL_SECONDS)
            self._process.kill()
            self._process.join()
            self._socket.close()
            exit_code = self._process.exitcode
            if self._is_stopped:
                self._is_ready.set()  # a waiting task then fails on the closed socket
            else:
                self._is_ready.clear()
            return exit_code


def how_it_ended(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with code {exit_code}"


def _obituary(exit_code: int | None, visits: Sequence[Visit]) -> str:
    return (
        f"A worker of MultiprocessIterator {how_it_ended(exit_code)}, with the examples "
        f"{[index for _, _, index in visits]} still to read. It may have run out of memory, or "
        "crashed in the data set's code. SerialIterator runs that code in this process."
    )


class _Parcel:
    """Carries the data set to a child. A forked child inherits it, and its generators.

    Otherwise it is pickled during the start, as locks and shared arrays demand, but sent later:
    `Process.start` blocks for ever on large arguments if the child dies before reading them.
    """

    def __init__(self, randomness: Randomness | None = None) -> None:
        self.randomness = randomness
        self.pickled: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.randomness is not None:
            self.pickled = bytes(ForkingPickler.dumps(self.randomness.dataset, _PROTOCOL))
        return _Parcel, ()


def _work(parent: socket.socket, parcel: _Parcel) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    # A thread of the parent may have held the old generator's lock during the fork.
    np.random.set_bit_generator(np.random.MT19937(0))  # type: ignore[attr-defined]
    parent.setblocking(True)
    with parent, contextlib.suppress(EOFError, ConnectionError):
        reader = None if parcel.randomness is None else _Reader(parcel.randomness)
        pickled = _receive(parent)[:1] if reader is None else []
        while True:
            seeds, visits = pickle.loads(_receive(parent)[0])
            try:
                if reader is None:
                    reader, pickled = _Reader(Randomness(pickle.loads(pickled[0]))), []
                reply = [b"", *(reader.read(seeds, visit) for visit in visits)]
            except Exception as error:
                reply = [pickle_error(error)]
            _send(parent, reply)


def exit_with_parent() -> None:
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    while parent is not None and parent.is_alive() and os.getppid() == parent_id:
        parent.join(POLL_SECONDS)
    os._exit(1)


class _Reader:
    """Reads each example with random numbers that depend only on the seeds and on its place."""

    def __init__(self, randomness: Randomness) -> None:
        self._randomness, self._has_read = randomness, False
        self._is_watching = True

    def read(self, seeds: tuple[int, int], visit: Visit) -> bytes:
        """Read an example. If that makes a generator, it is read again with that one seeded too."""
        if not self._is_watching:
            return self._read(seeds, visit)
        with new_generator_types() as made:
            example = self._read(seeds, visit)
        if made:
            self._randomness, self._has_read = Randomness(self._randomness.dataset), False
            with new_generator_types() as made:
                example = self._read(seeds, visit)
            # Otherwise the data set makes one for each example, and so chooses the seeds itself.
            self._is_watching = not made and len(self._randomness.generators) <= _MAX_SEEDED
        return example

    def _read(self, seeds: tuple[int, int], visit: Visit) -> bytes:
        (seed, dataset_seed), (epoch, position, index) = seeds, visit
        key = struct.pack("<3Q", seed, epoch, position)
        np.random.seed(np.frombuffer(key, "<u4"))
        random.seed(key)  # this hashes the bytes, so the two generators differ
        if not self._has_read or len(self._randomness.generators) <= _MAX_SEEDED:
            self._randomness.seed(dataset_seed, epoch, position)
        self._has_read = True
        try:
            return pickle.dumps(read_examples(self._randomness.dataset, [visit])[0], _PROTOCOL)
        except Exception as error:
            error.add_note(f"This is about example {index}.")
            raise


def pickle_error(error: Exception) -> bytes:
    """The error with its traceback as a note, or a RuntimeError if pickle would garble it."""
    note = "In a worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    with contextlib.suppress(Exception):
        copy = pickle.loads(pickle.dumps(error))
        if str(copy) == str(error):
            copy.__notes__ = [note]
            return pickle.dumps(copy)
    return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}\n{note}"))


def _send(peer: socket.socket, parts: Sequence[bytes]) -> None:
    peer.sendall(struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)))
    for part in parts:
        peer.sendall(part)


def _receive(peer: socket.socket) -> list[memoryview]:
    (count,) = struct.unpack("<Q", _receive_exactly(peer, 8))
    sizes = struct.unpack(f"<{count}Q", _receive_exactly(peer, 8 * count))
    ends = [0, *itertools.accumulate(sizes)]
    data = _receive_exactly(peer, ends[-1])
    return [data[start:end] for start, end in itertools.pairwise(ends)]


def _receive_exactly(peer: socket.socket, size: int) -> memoryview:
    # One call for all of it. A Connection reads in pieces, and waits for the GIL after each.
    data = rest = memoryview(bytearray(size))
    while rest:
        received = peer.recv_into(rest, 0, socket.MSG_WAITALL)
        if not received:
            raise EOFError
        rest = rest[received:]
    return data

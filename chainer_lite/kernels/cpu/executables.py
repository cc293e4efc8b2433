"""Running a plan's launches in one native call."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.cpu.memrefs import Buffer
from chainer_lite.kernels.cpu.native.dispatching import (
    ABSOLUTE,
    FIRST_ARRAY,
    RECORD,
    SCRATCH,
    dispatch,
)
from chainer_lite.kernels.cpu.native.pool import WORKSPACE_BYTES, Memory, pool
from chainer_lite.kernels.cpu.plans import Launch, are_threaded
from chainer_lite.kernels.cpu.records import NOWHERE, record_of
from chainer_lite.kernels.cpu.scratch import Scratch

_MOST_KEPT_SCRATCH = 1 << 24  # bytes for each thread; new memory is cold, and may need new pages


class _Own(threading.local):
    def __init__(self) -> None:
        self.workspace, self.scratch = Memory(WORKSPACE_BYTES), Memory(0)


_own = _Own()


class Executable:
    """Launches as native code reads them. It is run on an array for each of its `buffers`.

    Those start with the ones that it is given. Any others that are neither constants nor in the
    scratch follow in the order of their use.
    """

    def __init__(
        self, launches: Sequence[Launch], scratch: Scratch, buffers: Sequence[Buffer] = ()
    ) -> None:
        slots = {buffer: FIRST_ARRAY + number for number, buffer in enumerate(buffers)}
        self._constants: list[Array] = []

        def locate(buffer: Buffer) -> tuple[int, int]:
            buffer = scratch.homes.get(buffer, buffer)
            if (offset := scratch.offsets.get(buffer)) is not None:
                return SCRATCH, offset
            if buffer.constant is not None:
                self._constants.append(buffer.constant)
                return ABSOLUTE, buffer.constant.ctypes.data
            if buffer is NOWHERE:
                return ABSOLUTE, 0
            return slots.setdefault(buffer, FIRST_ARRAY + len(slots)), 0

        words: list[int] = []
        flags = are_threaded(launches)
        for launch, is_threaded in zip(launches, flags, strict=True):
            record = record_of(launch.arguments, locate)
            words += RECORD + len(record), launch.entry, launch.tasks, is_threaded, *record
        self._code = np.array([*words, 0], np.int64)
        self._address: int = self._code.ctypes.data
        self._is_threaded = any(flags)
        self._scratch_size = scratch.size
        self.buffers = list(slots)
        self.nbytes = sum([array.nbytes for array in (self._code, *self._constants)])

    def run(self, arrays: tuple[Array | None, ...], scratch: Memory | None = None) -> int:
        """Return 0, or the number of the launch that has failed, counting from 1.

        Nothing checks the arrays. They must have the layouts that the launches were planned for.
        """
        if scratch is None:
            scratch = _own.scratch
            if scratch.size < self._scratch_size:
                scratch = Memory(self._scratch_size)
                _own.scratch = scratch if scratch.size <= _MOST_KEPT_SCRATCH else _own.scratch
        counters = pool().address if self._is_threaded else 0
        workspace = _own.workspace.address
        return dispatch(self._address, id(arrays), scratch.address, workspace, counters)

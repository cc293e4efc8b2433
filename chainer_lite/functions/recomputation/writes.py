"""Finding out by checksums whether the values that an op has read were overwritten since.

A checksum covers only the elements that the op reads, so its cost follows the op's own.
"""

from __future__ import annotations

import dataclasses
import enum
import weakref
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.kernels.arrays.memory import base_of


def checksum(array: Array, index: Any = None) -> int:
    """Of `array[index]`. It goes through memory in order, and skips what broadcasting repeats."""
    values = np.asarray(to_host(array if index is None else array[index]))
    if not values.flags.c_contiguous:
        values = values[tuple([slice(None if stride else 1) for stride in values.strides])]
    return zlib.crc32(values.ravel("K").view(np.uint8).data)


class Read(NamedTuple):
    """An op's use of `array[index]`, or of all of it. The checksum is None until one is needed."""

    array: Array
    index_: Any = None
    checksum: int | None = None


class Origin(enum.Enum):
    """Where an array's memory comes from."""

    RESULT = enum.auto()  # of a logged op, so users' code reaches it only by asking for it
    PARAMETER = enum.auto()  # `history` looks after it
    OUTSIDE = enum.auto()


@dataclasses.dataclass(eq=False)
class _Memory:
    """A base array and its views. The record of a result lets the array die."""

    base: Callable[[], Any]  # a weak reference to the array
    origin: Origin
    is_exposed: bool = False  # to users' code
    is_unknown: bool = False  # it is exposed on a GPU, which would have to be waited for
    early_reads: dict[int, Read] = dataclasses.field(default_factory=dict)  # before the exposure
    # Values that a replay takes for granted, each with the number of the call that noted it. A
    # bare checksum is that of the base.
    expected: list[tuple[int, Read | int]] = dataclasses.field(default_factory=list)


class Writes:
    """Follows the memory that the ops of one or more nested calls of `forget` read."""

    def __init__(self) -> None:
        self._memories: dict[int, _Memory] = {}
        self._calls = 0  # how many have begun

    def begin_call(self) -> Audit:
        """Return the audit for the end of the call."""
        self._calls += 1
        return Audit(self, self._calls)

    def find(self, array: Array) -> _Memory | None:
        base = array if array.base is None else base_of(array)
        memory = self._memories.get(id(base))
        return memory if memory is not None and memory.base() is base else None

    def meet(self, array: Array, origin: Origin) -> _Memory:
        """Note where the memory comes from, unless another view of it has told already."""
        if (memory := self.find(array)) is None:
            base = base_of(array)
            memory = self._memories[id(base)] = _Memory(weakref.ref(base), origin)
        return memory

    def expose(self, array: Array, origin: Origin, may_wait: bool = False) -> None:
        """From now on, users' code can write to the array."""
        memory = self.meet(array, origin)
        if memory.is_exposed:
            return
        memory.is_exposed = True
        if not (type(array) is np.ndarray or may_wait):
            memory.is_unknown = True
        elif memory.origin is Origin.RESULT:
            memory.expected.append((self._calls, checksum(memory.base())))
        elif memory.origin is Origin.PARAMETER:
            for part, index, _ in memory.early_reads.values():
                memory.expected.append((self._calls, Read(part, index, checksum(part, index))))

    def read_to_copy(self, array: Array) -> Read:
        """A replay uses a copy of this array, and so do the views that it makes of it."""
        read = self.read(array)
        if read.checksum is not None:
            self.meet(array, Origin.OUTSIDE).expected.append((self._calls, read))
        return read

    def read(self, array: Array, index: Any = None) -> Read:
        memory = self.meet(array, Origin.OUTSIDE)
        if index is None and type(array) is np.ndarray and array.base is not None:
            base = memory.base()
            if array.nbytes == base.nbytes and array.flags.forc and base.flags.forc:
                array = base  # so that reshaped views share a checksum
        if memory.is_exposed:
            return Read(array, index, None if memory.is_unknown else checksum(array, index))
        if memory.origin is Origin.RESULT:
            return Read(array, index)
        key = id(array if index is None else index)
        if (read := memory.early_reads.get(key)) is None or read.array is not array:
            is_checked = memory.origin is Origin.OUTSIDE and type(array) is np.ndarray
            read = Read(array, index, checksum(array, index) if is_checked else None)
            memory.early_reads[key] = read
        return read


class Audit:
    """Compares reads with the memory as it is at the end of a call. It sums each array once."""

    def __init__(self, writes: Writes, call: int) -> None:
        self._writes, self._call = writes, call
        self._checksums: dict[tuple[int, int], Read] = {}
        self._verdicts: dict[_Memory, bool] = {}

    def _now(self, array: Array, index: Any) -> Read:
        key = id(array), id(index)
        if key not in self._checksums:
            self._checksums[key] = Read(array, index, checksum(array, index))
        return self._checksums[key]

    def _is_as_expected(self, memory: _Memory) -> bool:
        """What was noted before this call is for an outer call to check."""
        for call, noted in reversed(memory.expected):
            if call < self._call:
                break
            array, index, known = (
                Read(memory.base(), None, noted) if isinstance(noted, int) else noted
            )
            if self._now(array, index).checksum != known:
                return False
        return not memory.is_unknown

    def is_unchanged(self, read: Read) -> bool:
        memory = self._writes.find(read.array)
        if memory is None or not memory.is_exposed:
            return True
        if memory not in self._verdicts:
            self._verdicts[memory] = self._is_as_expected(memory)
        return self._verdicts[memory] and (
            read.checksum is None or read.checksum == self._now(read.array, read.index_).checksum
        )

    def for_backward(self, read: Read) -> Read:
        """The read with a checksum, unless it is of a parameter or would wait for a GPU."""
        memory = self._writes.find(read.array)
        is_result = memory is not None and memory.origin is Origin.RESULT
        if read.checksum is None and is_result and type(read.array) is np.ndarray:
            return self._now(read.array, read.index_)
        return read

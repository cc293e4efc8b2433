"""Laying out a plan's temporary buffers in one block of memory, by when each is in use."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Callable, Container, Sequence

from chainer_lite.kernels.cpu.allocation import CACHE_LINE
from chainer_lite.kernels.cpu.memrefs import Buffer
from chainer_lite.kernels.cpu.plans import Launch


class _Heap:
    """A best-fit allocator of offsets."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # their starts and ends, in order

    def take(self, size: int) -> int:
        gaps = self._gaps
        if fits := [
            (end - start, at) for at, (start, end) in enumerate(gaps) if end - start >= size
        ]:
            start, end = gaps.pop(position := min(fits)[1])
            gaps[position:position] = [(start + size, end)] if end - start > size else []
            return start
        start = gaps.pop()[0] if gaps and gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, end: int) -> None:
        gaps = self._gaps
        position = bisect.bisect(gaps, (start, end))
        if position < len(gaps) and gaps[position][0] == end:
            end = gaps.pop(position)[1]
        if position and gaps[position - 1][1] == start:
            start = gaps.pop(position := position - 1)[0]
        gaps.insert(position, (start, end))


class Scratch:
    """The places of all buffers that some launches make, but for those that are `kept`.

    `homes` has each buffer that shares a later one's memory, and `offsets` has the others. A kept
    buffer exists only in its own run of launches, and `run_of` tells that from a position.
    """

    def __init__(
        self,
        launches: Sequence[Launch],
        kept: Container[Buffer],
        run_of: Callable[[int], int] = lambda position: 0,
    ) -> None:
        first: dict[Buffer, int] = {}
        last: dict[Buffer, int] = {}
        for position, launch in enumerate(launches):
            for buffer in launch.buffers:
                if buffer.size is not None:
                    first.setdefault(buffer, position)
                    last[buffer] = position

        self.homes: dict[Buffer, Buffer] = {}
        for position in reversed(range(len(launches))):
            heirs = set()
            for old, new in launches[position].reusable:
                home = self.homes.get(new, new)
                is_free = last[old] == position and not (old in kept or old in self.homes)
                is_there = home not in kept or run_of(first[old]) == run_of(first[home])
                if is_free and is_there and new not in heirs:
                    heirs.add(new)
                    self.homes[old] = home
                    first[home] = min(first[home], first[old])

        changes: dict[int, tuple[list[Buffer], list[Buffer]]] = collections.defaultdict(
            lambda: ([], [])
        )
        for buffer, position in first.items():
            if not (buffer in kept or buffer in self.homes):
                changes[position][0].append(buffer)
                changes[last[buffer]][1].append(buffer)
        self.offsets: dict[Buffer, int] = {}
        heap = _Heap()
        for position in sorted(changes):
            born, dying = changes[position]
            for buffer in born:
                self.offsets[buffer] = heap.take(_rounded(buffer))
            for buffer in dying:
                heap.give_back(self.offsets[buffer], self.offsets[buffer] + _rounded(buffer))
        self.size = heap.size


def _rounded(buffer: Buffer) -> int:
    assert buffer.size is not None
    return -(-buffer.size // CACHE_LINE) * CACHE_LINE

"""Plans: the launches of native kernels that do a job for arrays of given layouts.

A *planner* is a function that takes a `Plan` and then a kernel's arguments, with a `MemRef` for
each array. It adds launches and returns the MemRefs of the results, or raises `Unplannable`. Eager
code keeps a plan for each kind of call, and `compile` makes one plan of many kernels' launches.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.loops import dense_steps
from chainer_lite.kernels.cpu.memrefs import Buffer, MemRef, Unplannable
from chainer_lite.kernels.cpu.native.launching import NativeKernel
from chainer_lite.kernels.cpu.records import BASES, NOWHERE, survey

# In additions of single numbers. A smaller launch is done before a second thread has its data.
THREADED_COST = 3 << 13
_SPREAD_COST = 1 << 12  # likewise, where the threads have that already


@dataclasses.dataclass(eq=False, slots=True)
class Launch:
    """One call of a native kernel, for the tasks from 0 up to `tasks`."""

    entry: int
    can_fail: bool
    tasks: int
    cost: int
    arguments: tuple[Any, ...]
    buffers: list[Buffer]
    # The second of each pair may take the first's memory, if nothing reads that afterwards.
    reusable: list[tuple[Buffer, Buffer]]


def are_threaded(launches: Sequence[Launch]) -> list[bool]:
    """Which launches several threads should share."""
    spread: set[Buffer] = set()  # over the caches of several cores
    flags = []
    for launch in launches:
        least = THREADED_COST if spread.isdisjoint(launch.buffers) else _SPREAD_COST
        flags.append(launch.tasks > 1 and launch.cost >= least)
        if flags[-1]:
            spread |= set(launch.buffers) - {NOWHERE}
    return flags


class Plan:
    """A list of launches that is being built."""

    def __init__(self, constants: dict[Any, Any] | None = None) -> None:
        self.launches: list[Launch] = []
        # For what was computed from a constant: that, and a weak reference to the result.
        # Other plans may share it.
        self.constants = {} if constants is None else constants
        for key in [key for key, (_, result) in self.constants.items() if result() is None]:
            del self.constants[key]
        # What planners have noted of arrays. Whoever writes to an array must clear it.
        self.memo: dict[Any, Any] = {}
        self._producers: dict[Buffer, tuple[Launch, int, int]] = {}  # with a width and a rank

    def empty(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> MemRef:
        """A new array, whose axes lie in memory in `order` from the outermost."""
        if 0 in shape:
            raise Unplannable
        buffer = Buffer(math.prod(shape) * dtype.itemsize)
        return MemRef(buffer, shape, dense_steps(shape, order), dtype)

    def launch(self, kernel: NativeKernel, tasks: int, cost: int, *arguments: Any) -> Launch:
        """Add a call. `cost` is about how many additions would take as long as all its tasks."""
        buffers: list[Buffer] = []
        entry = kernel.address(survey(arguments, buffers))
        launch = Launch(entry, kernel.can_fail, tasks, cost, arguments, buffers, [])
        self.launches.append(launch)
        self._note_uses(buffers)
        if kernel.can_fail:  # what came before must be done by then
            self.fence()
        return launch

    def _note_uses(self, buffers: list[Buffer]) -> None:
        for buffer in buffers if self._producers else ():
            self._producers.pop(buffer, None)

    def launch_with_epilogue(
        self, result: MemRef | None, width: int, kernel: NativeKernel, *arguments: Any
    ) -> None:
        """`launch` a kernel that can apply a later formula to its result while that is in cache.

        It is the only one to write `result`, which it sees as rows of `width` adjacent elements.
        If there is no such result, it takes no formula.
        Its last argument is an `outer_loops.Operands`, which is left out here.
        """
        launch = self.launch(kernel, *arguments, (BASES, [0]))
        if result and result.is_whole:
            self._producers[result.buffer] = launch, width, len(self.launches)

    def epilogue_width(self, x: MemRef) -> int | None:
        """The width of x's rows, if the launch that makes x can still take an epilogue."""
        return self._producers[x.buffer][1] if x.buffer in self._producers and x.is_whole else None

    def latest(self, arrays: Sequence[MemRef]) -> list[MemRef]:
        """Those arrays whose launches may take an epilogue, starting from the latest."""
        found = [x for x in arrays if x.buffer in self._producers]
        return sorted(found, key=lambda x: -self._producers[x.buffer][2])

    def add_epilogue(self, x: MemRef, operands: list[Any], cost: int) -> Launch:
        """Give x's launch a formula. It moves to the end, behind those of the other operands."""
        launch = self._producers[x.buffer][0]
        position = len(self.launches) - 1
        while self.launches[position] is not launch:
            position -= 1
        self.launches.append(self.launches.pop(position))
        launch.arguments = (*launch.arguments[:-1], (BASES, operands))
        launch.cost += cost
        survey([operands], launch.buffers)
        self._note_uses(launch.buffers)
        return launch

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Drop the launches of a planner that raises `Unplannable` halfway."""
        count, last = len(self.launches), self.launches[-1] if self.launches else None
        try:
            yield
        except Unplannable:
            # An earlier launch that has moved behind them needs them. They only fill new arrays.
            if len(self.launches) > count and (not count or self.launches[count - 1] is last):
                del self.launches[count:]
                self.memo.clear()
                self.fence()
            raise

    def fence(self) -> None:
        """Keep the launches so far where they are, and as they are."""
        self._producers.clear()

"""Cutting a block into *segments*: stretches of instructions that one native call runs.

That call comes at the segment's start. Python's own instructions that touch no numbers, such as a
write to a dict, do not end a segment. They keep their order, and run after the call. An array that
only native code sees lies in the function's arena, and is no Python object.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections.abc import Iterable
from typing import Any

from chainer_lite.compiler import effects
from chainer_lite.compiler.codegen.planning import Planner
from chainer_lite.compiler.codegen.schedule import Arena, NativeCall, Schedule
from chainer_lite.compiler.ir import (
    Atom,
    Block,
    Constant,
    Instruction,
    Value,
    atoms_in,
    guarded_values,
    values_in,
)
from chainer_lite.compiler.values import array_of
from chainer_lite.kernels.cpu.executables import Executable
from chainer_lite.kernels.cpu.native.pool import Memory
from chainer_lite.kernels.cpu.plans import Launch
from chainer_lite.kernels.cpu.scratch import Scratch

# After so much work another call costs nothing, and old gradients should go before new ones come.
_LONG_COST = 1 << 21


@dataclasses.dataclass
class _Segment:
    start: int  # among the launches
    loads: list[Instruction] = dataclasses.field(default_factory=list)  # these go before the call
    instructions: list[Instruction] = dataclasses.field(default_factory=list)
    # What Python's instructions among those define or are given.
    defined: set[Value] = dataclasses.field(default_factory=set)
    touched: set[object] = dataclasses.field(default_factory=set)


def _identities(atoms: Iterable[Atom]) -> set[object]:
    return {id(x.value) if type(x) is Constant else x for x in atoms}


class _Segmenter:
    def __init__(self, block: Block, arena: Arena) -> None:
        self._block, self._arena = block, arena
        self._planner = Planner(block, arena.constants)
        self._plan = self._planner.plan
        self._segments = [_Segment(0)]
        self._planned: set[Instruction] = set()
        self._checks: dict[Launch, Instruction] = {}

    def _end_segment(self) -> None:
        self._plan.fence()
        self._segments.append(_Segment(len(self._plan.launches)))

    def add(self, instruction: Instruction) -> None:
        segment, launches = self._segments[-1], self._plan.launches
        if not (
            segment.defined.isdisjoint(instruction.uses) or effects.is_bookkeeping(instruction)
        ):
            self._end_segment()
            segment = self._segments[-1]
        count = len(launches)
        if self._planner.add(instruction):
            self._planned.add(instruction)
            self._checks |= {launch: instruction for launch in launches[count:] if launch.can_fail}
            segment.instructions.append(instruction)
            return
        given = _identities(atoms_in(instruction.operands))
        is_load = instruction.function is array_of and not instruction.guards
        if is_load and segment.touched.isdisjoint(given):
            segment.loads.append(instruction)
            return
        segment.instructions.append(instruction)
        if self._can_wait(instruction, segment):
            segment.defined.update(instruction.defines)
            segment.touched |= given if effects.is_bookkeeping(instruction) else set()
            return
        if not (effects.is_pure(instruction) or is_load):
            self._plan.memo.clear()
        self._end_segment()

    def _can_wait(self, instruction: Instruction, segment: _Segment) -> bool:
        if instruction.guards:
            return False
        if effects.only_drops_gradients(instruction):
            return sum(launch.cost for launch in self._plan.launches[segment.start :]) < _LONG_COST
        return effects.is_bookkeeping(instruction)

    def _in_python(self, instructions: list[Instruction]) -> tuple[set[Instruction], set[Value]]:
        """The planned views that Python makes too, and all the values that it sees."""
        guards = [guard for x in instructions for guard in x.guards]
        seen = {*values_in(self._block.result), *guarded_values(guards)}
        checking, repeated = set(self._checks.values()), set()
        for x in reversed(instructions):
            if x not in self._planned:
                seen.update(x.uses)
            elif any(y.viewed and y in seen for y in x.defines):
                repeated.add(x)
                seen.update(values_in(x.operands if effects.is_pure(x) else x.operands[0]))
            elif x in checking:
                seen.update(y for y in x.uses if y.type and y.type.dtype.kind in "iu")
        return repeated, seen

    def finish(self) -> Schedule:
        segments, launches, holders = self._segments, self._plan.launches, self._planner.holders
        instructions = [x for each in segments for x in (*each.loads, *each.instructions)]
        repeated, seen = self._in_python(instructions)
        starts = [segment.start for segment in segments]
        kept = {buffer for buffer, holder in holders.items() if holder in seen}
        scratch = Scratch(launches, kept, lambda position: bisect.bisect(starts, position))
        if self._arena.memory is None or self._arena.memory.size < scratch.size:
            self._arena.memory = Memory(scratch.size)

        schedule = Schedule(self._block.with_instructions(instructions), self._planned, repeated)
        made: set[Any] = set()
        for segment, end in zip(segments, [*starts[1:], len(launches)], strict=True):
            if own := launches[segment.start : end]:
                executable = Executable(own, scratch)
                new = [x for x in executable.buffers if x.size is not None and x not in made]
                made.update(new)
                schedule.calls[segment.instructions[0]] = NativeCall(
                    executable.run,
                    [holders[buffer] for buffer in executable.buffers],
                    values_in(tuple([holders[buffer] for buffer in new])),
                    [x for x in segment.instructions if x in self._planned],
                )
                for number, launch in enumerate(own, 1):
                    if launch.can_fail and launch in self._checks:
                        schedule.failures.setdefault(self._checks[launch], []).append(number)
        return schedule


def scheduled(block: Block, arena: Arena) -> Schedule:
    segmenter = _Segmenter(block, arena)
    for instruction in block.instructions:
        segmenter.add(instruction)
    return segmenter.finish()

"""Which of a block's instructions run natively, and in which calls. `segments` decides that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from chainer_lite.compiler.ir import Atom, Block, Instruction, Value


@dataclasses.dataclass
class Arena:
    """What the programs of one function share, since only one of them runs at a time."""

    memory: Any = None  # for the arrays that only native code sees
    constants: dict[Any, Any] = dataclasses.field(default_factory=dict)  # see `Plan.constants`


class NativeCall(NamedTuple):
    run: Callable[..., int]  # see `Executable.run`
    arrays: list[Atom]
    new: list[Value]  # those of them that must be allocated first
    instructions: list[Instruction]


@dataclasses.dataclass
class Schedule:
    """A block, and what takes the place of its `planned` instructions in Python."""

    block: Block
    planned: set[Instruction] = dataclasses.field(default_factory=set)
    views: set[Instruction] = dataclasses.field(default_factory=set)  # which Python makes too
    calls: dict[Instruction, NativeCall] = dataclasses.field(default_factory=dict)  # before each
    # What its call returns if an instruction has found numbers that it cannot take.
    failures: dict[Instruction, list[int]] = dataclasses.field(default_factory=dict)

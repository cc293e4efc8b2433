"""A code object's instructions, with what a static reading can tell about each."""

from __future__ import annotations

import dis
import functools
import itertools
from types import CodeType
from typing import Any, NamedTuple

_JUMPS = frozenset(dis.hasjrel)
_NEVER_FALLS_THROUGH = (
    *("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST"),
    *("RAISE_VARARGS", "RERAISE"),
)
_MAY_BE_UNREPORTED = ("END_FOR", "END_SEND", "NOT_TAKEN", "POP_ITER", "POP_TOP", "RESUME")
_ENDS_A_CLAUSE = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH", "POP_EXCEPT")


class Instruction(NamedTuple):
    name: str
    value: Any  # what `dis` makes of the argument: a name, a constant or a count
    arg: int
    symbol: str  # of an operator
    depth: int  # of the stack before it runs
    growth: int  # of the stack, unless it jumps
    kept: int  # so many values stay on the stack when an exception arrives here, or else `depth`
    successors: frozenset[int]  # the offsets that Python may report next, unless it raises
    is_caught: bool  # it is inside a `try` whose handler may end an exception


def _growth(instruction: dis.Instruction, jump: bool) -> int:
    """Python 3.11 books a call's arguments on `PRECALL`, and before 3.13 no generator's start."""
    special = {"PRECALL": 0, "CALL": -1 - (instruction.arg or 0), "RETURN_GENERATOR": 1}
    if instruction.opname in special:
        return special[instruction.opname]
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _depths(listed: list[dis.Instruction], starts: dict[int, int]) -> dict[int, int]:
    """The stack's depth at each offset that can be reached from the starts."""
    positions = {instruction.offset: at for at, instruction in enumerate(listed)}
    depths: dict[int, int] = {}
    pending = list(starts.items())
    while pending:
        offset, depth = pending.pop()
        if offset in depths:
            continue
        depths[offset], instruction = depth, listed[at := positions[offset]]
        if instruction.opcode in _JUMPS:
            pending.append((instruction.argval, depth + _growth(instruction, True)))
        if not instruction.opname.startswith(_NEVER_FALLS_THROUGH) and at + 1 < len(listed):
            pending.append((listed[at + 1].offset, depth + _growth(instruction, False)))
    return depths


def _successors(listed: list[dis.Instruction], positions: dict[int, int], at: int) -> set[int]:
    instruction, found = listed[at], set()
    following = [positions[instruction.argval]] if instruction.opcode in _JUMPS else []
    if not instruction.opname.startswith(_NEVER_FALLS_THROUGH) and at + 1 < len(listed):
        following.append(at + 1)
    for position in following:
        found.add(listed[position].offset)
        if listed[position].opname in _MAY_BE_UNREPORTED:
            found |= _successors(listed, positions, position)
    return found


def _catches(handler: list[dis.Instruction]) -> bool:
    """Tell an `except` from a `with`, a `finally` that raises again, and Python's own cleanups."""
    if handler[0].opname != "PUSH_EXC_INFO" or handler[1].opname == "WITH_EXCEPT_START":
        return False
    ends = (x.opname for x in handler if x.opname in (*_ENDS_A_CLAUSE, "RERAISE"))
    return next(ends, "") != "RERAISE"


@functools.lru_cache(maxsize=4096)
def instructions_of(code: CodeType) -> dict[int, Instruction]:
    """By offset. An `EXTENDED_ARG` has the instruction that it is a part of."""
    bytecode: Any = dis.Bytecode(code)
    listed, entries = list(bytecode), bytecode.exception_entries
    positions = {instruction.offset: at for at, instruction in enumerate(listed)}
    depths = _depths(listed, {0: 0} | {x.target: x.depth + 1 + x.lasti for x in entries})
    kept = {entry.target: entry.depth for entry in entries}
    handlers = {at: entry.target for entry in entries for at in range(entry.start, entry.end, 2)}
    catches = {target: _catches(listed[positions[target] :]) for target in kept}

    def is_caught(offset: int) -> bool:
        while offset in handlers and not catches[handlers[offset]]:
            offset = handlers[offset]
        return offset in handlers

    table: dict[int, Instruction] = {}
    for x in reversed(listed):
        if x.opname == "EXTENDED_ARG":
            table[x.offset] = table[x.offset + 2]
            continue
        depth, count = depths.get(x.offset, 0), x.arg or 0
        value = code.co_consts[count] if x.opname == "KW_NAMES" else x.argval
        successors = frozenset(_successors(listed, positions, positions[x.offset]))
        static = (
            depth,
            _growth(x, False),
            kept.get(x.offset, depth),
            successors,
            is_caught(x.offset),
        )
        table[x.offset] = Instruction(x.opname, value, count, x.argrepr, *static)
    return table


def assigns_to_closure(code: CodeType) -> bool:
    listed = instructions_of(code).values()
    return any(x.name == "STORE_DEREF" and x.value in code.co_freevars for x in listed)


def may_return_true(code: CodeType) -> bool:
    """Whether some `return` gives more than a constant None or False."""
    listed = [x for _, x in sorted(instructions_of(code).items())]
    for before, x in itertools.pairwise(listed):
        source = x if x.name == "RETURN_CONST" else before
        is_false = source.name in ("RETURN_CONST", "LOAD_CONST") and not source.value
        if x.name in ("RETURN_CONST", "RETURN_VALUE") and not is_false:
            return True
    return False

"""A code object's instructions, with what a static reading can tell about each."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_JUMPS = frozenset(dis.hasjrel)
_NEVER_FALLS_THROUGH = (
    *("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST"),
    *("RAISE_VARARGS", "RERAISE"),
)
_MAY_BE_UNREPORTED = ("END_FOR", "END_SEND", "NOT_TAKEN", "POP_ITER", "POP_TOP", "RESUME")


class BytecodeInstruction(NamedTuple):
    name: str
    value: Any  # what `dis` makes of the argument: a name, a constant or a count
    arg: int
    symbol: str  # of an operator
    depth: int  # of the stack before it runs
    growth: int  # of the stack, unless it jumps
    kept: int  # so many values stay on the stack when an exception arrives here, or else `depth`
    successors: frozenset[int]  # the offsets that Python may report next, unless it raises
    is_in_try: bool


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


def _is_try(handler: list[dis.Instruction]) -> bool:
    """Tell an `except` or a `finally` from a `with`, and from Python's own cleanups."""
    return handler[0].opname == "PUSH_EXC_INFO" and handler[1].opname != "WITH_EXCEPT_START"


@functools.lru_cache(maxsize=4096)
def instructions_of(code: CodeType) -> dict[int, BytecodeInstruction]:
    """The instructions by offset. An `EXTENDED_ARG` maps to the one that it is a part of."""
    bytecode: Any = dis.Bytecode(code)
    listed, entries = list(bytecode), bytecode.exception_entries
    positions = {instruction.offset: at for at, instruction in enumerate(listed)}
    depths = _depths(listed, {0: 0} | {x.target: x.depth + 1 + x.lasti for x in entries})
    kept = {entry.target: entry.depth for entry in entries}
    handlers = {at: entry.target for entry in entries for at in range(entry.start, entry.end, 2)}
    tries = {at for at in kept if _is_try(listed[positions[at] : positions[at] + 2])}

    def is_in_try(offset: int) -> bool:
        while offset in handlers and handlers[offset] not in tries:
            offset = handlers[offset]
        return offset in handlers

    table: dict[int, BytecodeInstruction] = {}
    for x in reversed(listed):
        if x.opname == "EXTENDED_ARG":
            table[x.offset] = table[x.offset + 2]
            continue
        depth, arg = depths.get(x.offset, 0), x.arg or 0
        table[x.offset] = BytecodeInstruction(
            name=x.opname,
            value=code.co_consts[arg] if x.opname == "KW_NAMES" else x.argval,
            arg=arg,
            symbol=x.argrepr,
            depth=depth,
            growth=_growth(x, False),
            kept=kept.get(x.offset, depth),
            successors=frozenset(_successors(listed, positions, positions[x.offset])),
            is_in_try=is_in_try(x.offset),
        )
    return table


def assigns_to_closure(code: CodeType) -> bool:
    listed = instructions_of(code).values()
    return any(x.name == "STORE_DEREF" and x.value in code.co_freevars for x in listed)


def _pairs(code: CodeType) -> Iterator[tuple[BytecodeInstruction, BytecodeInstruction]]:
    """The pairs of consecutive instructions."""
    return itertools.pairwise([x for _, x in sorted(instructions_of(code).items())])


def _local_loaded_by(instruction: BytecodeInstruction) -> str | None:
    if "LOAD_FAST" not in instruction.name and instruction.name != "LOAD_DEREF":
        return None
    name: str = instruction.value[-1] if type(instruction.value) is tuple else instruction.value
    return name


def locals_asked_for(code: CodeType, attributes: tuple[str, ...]) -> set[str | None]:
    """The variables of which the code takes one of these attributes."""
    pairs = _pairs(code)
    return {
        _local_loaded_by(a) for a, b in pairs if b.name == "LOAD_ATTR" and b.value in attributes
    }


def names_assigned_in(code: CodeType, but_on: str | None) -> set[str]:
    """The attributes, variables and keys, in any branch, but for those of the local `but_on`."""
    names, has_keys = set(), not {"setattr", "update"}.isdisjoint(code.co_names)
    for before, x in _pairs(code):
        has_keys |= x.name == "STORE_SUBSCR"
        is_left_out = but_on and x.name == "STORE_ATTR" and _local_loaded_by(before) == but_on
        if x.name in ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL") and not is_left_out:
            names.add(x.value)
    for constant in code.co_consts if has_keys else ():
        names.update(
            [x for x in (constant if type(constant) is tuple else [constant]) if type(x) is str]
        )
    return names

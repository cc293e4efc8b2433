"""Walking the positions of a channels-last result, and listing what each one reads.

`cpu/stencil_plan.py` makes the tables. A *cursor* is room for the walk's state and its lists.
"""

from __future__ import annotations

from typing import NamedTuple

from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.memory import at
from chainer_lite.kernels.cpu.native.subroutines import compiled, inlined

# The words of an axis. Its part of the table has a row of `ENTRY` words for each position.
_LENGTH, _START, _SOURCE_STEP, _TAP_STEP, AXIS_WORDS = range(5)
_SOURCE, _TAP, _COUNT, ENTRY = range(4)
# The cursor's state. The lists have a source's offset and a tap's number for each term.
_LINE, _COLUMN, _LINE_TERMS, _LAST_TAP, _LAST_COUNT, LISTS = range(6)


class Stencil(NamedTuple):
    table: Pointer
    axes: Pointer  # from the innermost to that of the batch
    ndim: int
    taps: int
    channels: int


@compiled
def _start_line(stencil: Stencil, cursor: Pointer, line: int) -> None:
    """List the terms along all axes but the innermost, in the order of their taps."""
    terms, count, rest = at(cursor, LISTS + 2 * stencil.taps), 1, line
    terms[0] = terms[1] = 0
    for number in range(1, stencil.ndim):
        axis = at(stencil.axes, number * AXIS_WORDS)
        rest, position = divmod(rest, axis[_LENGTH])
        entry = at(stencil.table, axis[_START] + position * ENTRY)
        for copy in range(entry[_COUNT] - 1, -1, -1):
            for term in range(count):
                place = 2 * (copy * count + term)
                terms[place] = terms[2 * term] + entry[_SOURCE] + copy * axis[_SOURCE_STEP]
                terms[place + 1] = terms[2 * term + 1] + entry[_TAP] + copy * axis[_TAP_STEP]
        count *= entry[_COUNT]
    cursor[_LINE], cursor[_COLUMN], cursor[_LINE_TERMS], cursor[_LAST_COUNT] = line, 0, count, -1


@inlined
def seek(stencil: Stencil, cursor: Pointer, position: int) -> None:
    line, column = divmod(position, stencil.axes[_LENGTH])
    _start_line(stencil, cursor, line)
    cursor[_COLUMN] = column


@inlined
def next_window(stencil: Stencil, cursor: Pointer) -> tuple[int, Pointer, int]:
    """The offset from which the next position's sources count, their list, and their number."""
    axis, terms = stencil.axes, at(cursor, LISTS)
    if cursor[_COLUMN] == axis[_LENGTH]:
        _start_line(stencil, cursor, cursor[_LINE] + 1)
    entry, outer = at(stencil.table, cursor[_COLUMN] * ENTRY), at(terms, 2 * stencil.taps)
    cursor[_COLUMN] += 1
    tap, count, lines = entry[_TAP], entry[_COUNT], cursor[_LINE_TERMS]
    if count != cursor[_LAST_COUNT] or tap != cursor[_LAST_TAP]:
        cursor[_LAST_COUNT], cursor[_LAST_TAP] = count, tap
        line = step = 0
        for term in range(lines * count):
            terms[2 * term] = outer[2 * line] + step * axis[_SOURCE_STEP]
            terms[2 * term + 1] = outer[2 * line + 1] + tap + step * axis[_TAP_STEP]
            line, step = (line + 1, 0) if step + 1 == count else (line, step + 1)
    return entry[_SOURCE], terms, lines * count

"""Keeping few arrays alive in the NumPy code of a formula, however long it is."""

from __future__ import annotations

import functools
import operator
import re

_TEMPORARY = re.compile(r"\bshared\d+\b")


def with_few_temporaries(assignments: list[str], last: str) -> list[str]:
    """Order `emit`'s statements, and let each take a name whose array is no longer needed."""
    texts = dict([line.split(" = ", 1) for line in assignments]) | {"": last}
    reads = {name: dict.fromkeys(_TEMPORARY.findall(text)) for name, text in texts.items()}
    order = _in_running_order(reads)
    last_reader = {read: name for name in order for read in reads[name]}

    lines: list[str] = []
    renamed: dict[str, str] = {}
    free: list[str] = []
    for name in order:
        text = _TEMPORARY.sub(lambda match: renamed[match[0]], texts[name])
        free += [renamed[read] for read in reads[name] if last_reader[read] == name]
        if name:
            renamed[name] = free.pop() if free else name
            lines.append(f"{renamed[name]} = {text}")
    return [*lines, text]


def _in_running_order(reads: dict[str, dict[str, None]]) -> list[str]:
    """The statements that the last one needs. Of two that one reads, the more laborious is first.

    Otherwise a derivative might compute a whole chain of values, and keep them all for the chain
    of their slopes.
    """
    needs: dict[str, int] = {}  # a bit for each statement
    for number, (name, own) in enumerate(reads.items()):
        needs[name] = functools.reduce(operator.or_, [needs[read] for read in own], 1 << number)
    order: dict[str, None] = {}
    pending = [next(reversed(reads))]
    while pending:
        if missing := [read for read in reads[pending[-1]] if read not in order]:
            pending.append(max(missing, key=lambda read: needs[read].bit_count()))
        else:
            order[pending.pop()] = None
    return list(order)

"""What indexing a container, or asking for its size, does to the captured state."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.compiler.array_types import root_of
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.holders import Items
from chainer_lite.compiler.capture.kinds import (
    CONTAINERS,
    MAPPINGS,
    MISSING,
    SEQUENCES,
    base_of,
    is_a,
    is_ndarray,
    is_stable_key,
    is_value,
)
from chainer_lite.compiler.capture.operands import Operands
from chainer_lite.compiler.capture.unknowns import Unknown, folded, is_known


def _is_basic_index(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return is_value(key) and not any(is_a(part, (tuple, bool, np.bool_)) for part in parts)


def item(operands: Operands, container: Any, key: Any) -> Any:
    """`container[key]` as compiled code does it, or MISSING."""
    container = operands.underlying(container)
    if is_ndarray(container) and is_known(key) and _is_basic_index(key):
        return view(operands, container, lambda: container[key])
    base = Unknown if is_a(container, Unknown) else base_of(container)
    if base in MAPPINGS and is_known(key) and is_stable_key(key):
        return operands.entry(container, key)
    if base in SEQUENCES and is_a(key, (int, np.integer)):
        holder = operands.items(container)
        if holder is None:
            return access.item_of(container, int(key))
        if -holder.appended <= key < 0 and not holder.is_rewritten:
            holder.place(int(key)).is_stored = True
            return operands.reads.read(holder, int(key))
        return operands.reads.read(holder, _position(operands, holder, int(key)))
    if is_known(container, key) and is_value(container) and is_value(key):
        return folded(lambda: container[key])
    operands.consume([key])
    if base in CONTAINERS:
        operands.iterate(container)
    else:
        operands.consume([container])
    return Unknown([container], is_new=base in SEQUENCES and type(key) is slice)


def _position(operands: Operands, holder: Items, index: int) -> int:
    """Once a sequence has been written to, each place needs a single name."""
    if not holder.is_written:
        return index
    if holder.is_rewritten or holder.appended:
        operands.reads.all(holder)
    operands.reads.keys(holder)
    return index + access.keys_of(holder.thing) if index < 0 else index


def view(operands: Operands, array: Any, make: Any) -> Any:
    """What `make()` gives if that is a view of the array, for which no number is read."""
    made: Any = folded(make) if type(array) is not np.ma.MaskedArray else None
    if is_ndarray(made) and root_of(made) is root_of(array):
        operands.arrays.check_view(array)
        return made
    operands.raw.append(array)
    return Unknown([array])


def set_item(
    operands: Operands, container: Any, key: Any, value: Any, deletes: bool = False
) -> None:
    base = Unknown if is_a(container, Unknown) else base_of(container)
    holder = operands.items(container) if base in CONTAINERS else None
    if base not in CONTAINERS:
        operands.consume([key, value])
        operands.consume([container], may_write=True)
    elif holder is None:
        operands.consume([key])
        if not is_a(key, int) and base in SEQUENCES:
            operands.iterate(value)
    elif base in MAPPINGS and is_known(key) and is_stable_key(key):
        is_dynamic = operands.state.is_captured(key) and not operands.state.is_static(key)
        if is_dynamic:  # so whether it is new to the dict may differ
            operands.reads.presence(holder, key)
        operands.writes.store(holder, key, deletes)
    elif base is list and type(key) is int and not deletes and not holder.is_rewritten:
        operands.reads.keys(holder)
        if holder.appended:
            operands.writes.rewrite(holder)
        elif access.item_of(container, key) is not MISSING:
            operands.writes.store(holder, key % len(container))
    else:
        operands.consume([key])
        operands.writes.rewrite(holder)
        if base in SEQUENCES and not is_a(key, int):
            operands.iterate(value)


def length(operands: Operands, thing: Any) -> Any:
    """`len(thing)` as compiled code does it."""
    thing = operands.underlying(thing)
    if is_a(thing, Unknown):
        for candidate in operands.candidates(thing):
            length(operands, candidate)
        return Unknown()
    if (holder := operands.items(thing)) is not None:
        operands.reads.length(holder)
    operands.check_is_transparent(thing)
    base: Any = base_of(thing)
    return folded(lambda: base.__len__(thing))


def truth(operands: Operands, thing: Any) -> None:
    for x in operands.candidates(thing) if is_a(thing, Unknown) else [operands.underlying(thing)]:
        if is_ndarray(x) and x.size == 1:
            operands.raw.append(x)
        elif (holder := operands.items(x)) is not None:
            operands.reads.length(holder, is_only_truth=True)
        elif hasattr(base_of(x), "__len__") or hasattr(base_of(x), "__bool__"):
            operands.check_is_transparent(x)


def contains(operands: Operands, table: Any, key: Any) -> None:
    if (holder := operands.items(table)) is not None:
        operands.reads.presence(holder, key)

"""What a call writes to the places of captured objects, and the instructions that repeat it.

Each is repeated before the next kernel or effect, so a replay that raises leaves what the eager
call would.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.holders import Holder, Items, Place
from chainer_lite.compiler.capture.kinds import MISSING, is_a
from chainer_lite.compiler.capture.reads import Reads
from chainer_lite.compiler.capture.rebuilding import Rebuilder
from chainer_lite.compiler.capture.state import CapturedState
from chainer_lite.compiler.ir import Constant, Instruction
from chainer_lite.tracing.proxy import ArrayProxy

_STORE, _DELETE = "store", "delete"


class Writes:
    """Is told of each write, before it happens unless the method says otherwise."""

    def __init__(
        self, state: CapturedState, reads: Reads, add: Callable[[Instruction], None]
    ) -> None:
        self._state, self._reads = state, reads
        self.rebuilder = Rebuilder(state, add, self.fill, self.store)
        # By the kind of write and its holder or place, in order, with the items or terms to add.
        self._pending: dict[tuple[Any, Any], list[Any]] = {}
        self._additions: dict[Place, int] = collections.Counter()
        self.rewritten: list[Items] = []  # by the running instruction
        self.expected_sum: tuple[Place, int | float] | None = None  # of an `+=` that is under way

    def before_writing(self, holder: Holder) -> None:
        if holder.before is None:
            holder.before = holder.contents()
        if not holder.is_written and is_a(holder.thing, collections.deque):
            self._reads.member(holder.thing, "maxlen")
        holder.is_written = True

    def _note(self, holder: Holder, kind: Any, target: Any) -> list[Any]:
        self.before_writing(holder)
        holder.written_at = len(self._state.effects)
        if target is holder:
            holder.shuffled_at = holder.written_at
        return self._pending.setdefault((kind, target), [])

    def store(self, holder: Holder, key: Any, deletes: bool = False, is_sure: bool = True) -> None:
        """The call sets or deletes a key. If it only may, the place is guarded as well."""
        place, (summed, term) = holder.place(key), self.expected_sum or (None, 0)
        self.expected_sum = None
        if deletes or not is_sure:
            self._reads.read(holder, key)
        if deletes:
            self._pending.pop((_STORE, place), None)
        is_sum = summed is place and is_sure and not (holder.is_rewritten or holder.is_given)
        if is_sum and (not place.is_stored or place in self._additions):
            self._additions[place] += 1
            self._note(holder, access.add, place).append(term)
        else:
            self._note(holder, _DELETE if deletes else _STORE, place)
            self._additions.pop(place, None)
        place.is_stored, place.read_at = True, holder.written_at

    def append(self, holder: Items, items: list[Any]) -> None:
        """The call has added these. `before_writing` came before that."""
        self._note(holder, access.extend, holder).extend(items)
        holder.is_rewritten |= holder.all_read_at >= 0
        holder.appended += len(items)

    def rewrite(self, holder: Items, clears: bool = False) -> None:
        """The call changes a container in some way. Unless it `clears` it, that reads it all."""
        if not clears:
            self._reads.all(holder)
        self.fill(holder)
        self.rewritten.append(holder)

    def fill(self, holder: Items) -> None:
        """Have a replay give the container all the contents that it has at the next instruction."""
        holder.is_rewritten = True
        holder.is_given |= holder.all_read_at < 0
        self._note(holder, access.fill, holder)

    def has_pending(self) -> bool:
        return bool(self._pending)

    def flush(self) -> None:
        while self._pending:  # writing a new object adds the writes that fill it
            pending, self._pending = self._pending, {}
            for (kind, target), given in pending.items():
                holder = target.holder if type(target) is Place else target
                if kind is access.fill or (access.fill, holder) not in pending:
                    self._write(kind, holder, target, given)

    def _write(self, kind: Any, holder: Holder, place: Any, given: list[Any]) -> None:
        instruction, operand = self.rebuilder.instruction, self.rebuilder.operand
        target = holder.source.operand
        if kind is access.extend:
            instruction(kind, target, tuple(map(operand, given)))
        elif kind is access.fill:
            contents = holder.contents()
            self._reads.memory.stored.update([x.path for x in holder.places.values()])
            keys, values = (
                (contents, contents.values()) if type(contents) is dict else (None, contents)
            )
            instruction(
                kind,
                target,
                operand(None if keys is None else tuple(keys)),
                tuple(map(operand, values)),
            )
        elif kind is access.add:
            for term in given:
                instruction(
                    kind, Constant(holder.store), target, operand(place.key), Constant(term)
                )
        else:
            value = MISSING if kind is _DELETE else holder.get(place.key)
            instruction(holder.store, target, operand(place.key), operand(value))
            self._reads.memory.stored.add(place.path)
            if type(value) is ArrayProxy and value._is_scalar:
                self._reads.memory.totals.add(place.path)

    def free_counters(self) -> None:
        """A number that the call has read only to add to it may have any value."""
        counters = [place for place, count in self._additions.items() if place.reads == count]
        self._state.drop_guards([guard for place in counters for guard in place.guards])
        for place in counters:
            self._reads.guard_type(place)

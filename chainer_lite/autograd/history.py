"""Which weights have been overwritten, or thawed, since a graph was built.

A graph retains weights without copying them, and a step changes them in place. So time is cut into
eras at each step, and each FunctionNode refers to the era in which it was applied. While several
optimizers exist, as in a GAN, a step gives copies to the eras that are still referred to. With one
optimizer nothing is copied, and asking for an old value raises.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.kernels.arrays import memory

if TYPE_CHECKING:
    from chainer_lite.autograd.function_node import FunctionNode
    from chainer_lite.autograd.variable import Variable
    from chainer_lite.autograd.variable_node import VariableNode


class Era:
    """The time between two steps. It lives as long as a graph that was built in it."""

    __slots__ = ("__weakref__", "frozen", "number", "old_values")

    def __init__(self, number: int) -> None:
        self.number = number
        # By the id of a parameter's node or of a base array: that object, and its old values.
        self.old_values: dict[int, tuple[object, Array | None]] = {}
        self.frozen: dict[int, VariableNode] = {}  # by id: those that have been thawed since

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copied op has no place in this history


class _Stamp(weakref.ref[Any]):
    """The number of the era that ended when a node or a base array was last overwritten."""

    __slots__ = ("first_thawed", "frozen_after", "key", "number")
    key: int
    number: int
    frozen_after: int | None  # the era that ended when the node was last frozen
    first_thawed: int  # likewise, when a node that had never needed a gradient was thawed


class _Clock:
    def __init__(self) -> None:
        self.now = Era(0)
        self.past: list[tuple[int, weakref.ref[Era]]] = []  # oldest first; some have died
        self._idle_references = sys.getrefcount(self.now)
        self.prune_at = 8
        self.lock = threading.Lock()

    def has_live_graph(self) -> bool:
        """False only if no node refers to any era. Then a step needs to tell nobody."""
        while self.past and self.past[-1][1]() is None:
            self.past.pop()
        return bool(self.past) or sys.getrefcount(self.now) > self._idle_references

    def tick(self) -> int:
        """Begin a new era, and return the number of the one that ends."""
        number, ended = self.now.number, weakref.ref(self.now)
        self.now = Era(number + 1)
        if ended() is not None:
            self.past.append((number, ended))
        if len(self.past) >= self.prune_at:
            self.past = [entry for entry in self.past if entry[1]() is not None]
            self.prune_at = 2 * len(self.past) + 8
        return number

    def live_eras_after(self, number: int) -> list[Era]:
        eras = []
        for later, reference in reversed(self.past):
            if later <= number:
                break
            if (era := reference()) is not None:
                eras.append(era)
        return eras


clock = _Clock()
optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_stamps: dict[int, _Stamp] = {}

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(clock, "lock", threading.Lock()))


def _drop(stamp: _Stamp, stamps: dict[int, _Stamp] = _stamps) -> None:
    stamps.pop(stamp.key, None)  # a default, since globals are gone when Python exits


def _stamp_of(thing: object) -> _Stamp:
    if (stamp := _stamps.get(id(thing))) is None:
        stamp = _Stamp(thing, _drop)
        stamp.key, stamp.number, stamp.frozen_after, stamp.first_thawed = id(thing), -1, None, -1
        stamp = _stamps.setdefault(id(thing), stamp)  # another thread may have been quicker
    return stamp


def keeps_copies() -> bool:
    return len(optimizers) > 1


class Weights:
    """Some parameters, with the arrays that they have now. A caller may use it for many steps."""

    def __init__(self, params: Iterable[Variable]) -> None:
        self._entries: list[tuple[Variable, Array, _Stamp, _Stamp]] = []
        for param in params:
            if (array := param._array) is not None:
                base = array if array.base is None else memory.base_of(array)
                self._entries.append((param, base, _stamp_of(param._node), _stamp_of(base)))

    def end_era(self, may_copy: bool = True) -> None:
        """Note that the arrays are about to change or, without `may_copy`, have just changed."""
        with clock.lock:
            if not clock.has_live_graph():
                return
            number, copies = clock.tick(), may_copy and keeps_copies()
            for param, base, of_node, of_base in self._entries:
                if copies:
                    _keep_copy(param, base, of_node.number, max(of_node.number, of_base.number))
                of_node.number = of_base.number = number


def before_overwriting(params: Iterable[Variable]) -> None:
    """End the era, because the arrays of these parameters are about to change."""
    with clock.lock:
        if not clock.has_live_graph():
            return
    Weights(params).end_era()


def _keep_copy(param: Variable, base: Array, node_number: int, base_number: int) -> None:
    """Give each live era a copy of the values, if this is the first write since it began."""
    copy = None
    for era in clock.live_eras_after(base_number):
        copy = memory.dense_copy(base) if copy is None else copy
        era.old_values[id(base)] = base, copy
    for era in clock.live_eras_after(node_number):  # its rule may give it another array
        if (kept := era.old_values.get(id(base))) is not None and kept[1] is not None:
            values = memory.same_view(param._array, base, kept[1])
            era.old_values[id(param._node)] = param._node, values


def note_requires_grad(node: VariableNode, requires_grad: bool) -> None:
    """End the era, because a leaf is about to be frozen or thawed."""
    with clock.lock:
        number, stamp = clock.tick(), _stamp_of(node)
        if not requires_grad:
            stamp.frozen_after = number
        elif stamp.frozen_after is None:
            stamp.first_thawed = number
        else:
            for era in clock.live_eras_after(stamp.frozen_after):
                era.frozen[id(node)] = node


def was_frozen(function: FunctionNode, node: VariableNode) -> bool:
    """Whether a leaf that needs a gradient now did not when `function` was applied."""
    era, stamp = function._era, _stamps.get(id(node))
    if era is None or stamp is None:
        return False
    return era.number <= stamp.first_thawed or id(node) in era.frozen


def _was_overwritten(thing: object, era: Era) -> bool:
    stamp = _stamps.get(id(thing))
    return stamp is not None and stamp.number >= era.number


def _required(values: Array | None, function: FunctionNode, name: str | None) -> Array:
    if values is None:
        weight = "a weight" if name is None else f"the parameter {name!r}"
        raise RuntimeError(
            f"{function.label}: an optimizer has changed {weight} since this forward pass, or a "
            "load or copy has, so its gradient would be wrong. Call `backward` before `update`, or "
            "run the forward pass again. If the old graph hangs on a value that outlives a step, "
            "such as a recurrent state, cut it off with `unchain_backward()` or use its `.array`."
        )
    active_tracer().graph_break(
        "differentiates through weights that an optimizer has changed",
        "Run the forward pass again after the update",
    )
    return values


def old_values_of_parameter(function: FunctionNode, node: VariableNode) -> Array | None:
    """The parameter's values when `function` was applied, or None if no step has changed them."""
    era = function._era
    if era is None or not _was_overwritten(node, era):
        return None
    return _required(era.old_values.get(id(node), (None, None))[1], function, node.name)


def old_values_of_array(function: FunctionNode, array: Array) -> Array | None:
    """The values of an array, or a view, when `function` was applied. None if unchanged."""
    era, base = function._era, memory.base_of(array)
    if era is None or not _was_overwritten(base, era):
        return None
    _, copy = era.old_values.get(id(base), (None, None))
    return _required(None if copy is None else memory.same_view(array, base, copy), function, None)

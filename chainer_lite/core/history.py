"""Which weights have been overwritten, or thawed, since a graph was built.

A graph retains weights without copying them, and a step changes them in place. So time is cut into
eras at each step, and each FunctionNode refers to the era in which it was applied. While several
optimizers exist, as in a GAN, a step gives copies to the eras that are still referred to. With one
optimizer nothing is copied, and asking for an old value raises.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from chainer_lite.backends.arrays import Array
from chainer_lite.core.listening import listener
from chainer_lite.kernels import memory

if TYPE_CHECKING:
    from chainer_lite.core.function_node import FunctionNode
    from chainer_lite.core.variable import Variable
    from chainer_lite.core.variable_node import VariableNode


class Era:
    """The time between two steps. It lives as long as a graph that was built in it."""

    __slots__ = ("__weakref__", "frozen", "number", "old_values")

    def __init__(self, number: int) -> None:
        self.number = number
        # By the id of a parameter's node or of a base array: that object, and its old values.
        self.old_values: dict[int, tuple[object, Array]] = {}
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
        self.prune_at = 8
        self.lock = threading.Lock()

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


def _new_stamp(thing: object) -> _Stamp:
    drop = _stamps.pop
    stamp = _stamps[id(thing)] = _Stamp(thing, lambda dead: drop(dead.key, None))
    stamp.key, stamp.number, stamp.frozen_after, stamp.first_thawed = id(thing), -1, None, -1
    return stamp


def keeps_copies() -> bool:
    return len(optimizers) > 1


def before_overwriting(params: Iterable[Variable]) -> None:
    """End the era, because the arrays of these parameters are about to change."""
    _end_era(params, may_copy=True)


def after_overwriting(params: Iterable[Variable]) -> None:
    """Like `before_overwriting`, when it is too late for copies."""
    _end_era(params, may_copy=False)


def _end_era(params: Iterable[Variable], may_copy: bool) -> None:
    with clock.lock:
        number = clock.tick()
        if not clock.past:  # no graph is alive
            return
        copies, stamp_at = may_copy and keeps_copies(), _stamps.get
        for param in params:
            array, node = param._array, param._node
            if array is None:
                continue
            base = array if array.base is None else memory.base_of(array)
            of_node = stamp_at(id(node)) or _new_stamp(node)
            of_base = stamp_at(id(base)) or _new_stamp(base)
            if copies:
                _keep_copy(param, base, of_node.number, max(of_node.number, of_base.number))
            of_node.number = of_base.number = number


def _keep_copy(param: Variable, base: Array, node_number: int, base_number: int) -> None:
    """An era needs the values from before the first write that followed it."""
    copy = None
    for era in clock.live_eras_after(base_number):
        copy = memory.dense_copy(base) if copy is None else copy
        era.old_values[id(base)] = base, copy
    for era in clock.live_eras_after(node_number):  # its rule may give it another array
        if (kept := era.old_values.get(id(base))) is not None:
            values = memory.same_view(param._array, base, kept[1])
            era.old_values[id(param._node)] = param._node, values


def note_requires_grad(node: VariableNode, requires_grad: bool) -> None:
    """End the era, because a leaf is about to be frozen or thawed."""
    with clock.lock:
        number, stamp = clock.tick(), _stamps.get(id(node)) or _new_stamp(node)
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


def _required(values: Array, function: FunctionNode, name: str | None) -> Array:
    if values is None:
        weight = "a weight" if name is None else f"the parameter {name!r}"
        raise RuntimeError(
            f"{function.label}: an optimizer has changed {weight} since this forward pass, or a "
            "load or copy has, so its gradient would be wrong. Call `backward` before `update`, or "
            "run the forward pass again. If the old graph hangs on a value that outlives a step, "
            "such as a recurrent state, cut it off with `unchain_backward()` or use its `.array`."
        )
    listener().refuses("differentiates through weights that an optimizer has changed")
    return values


def old_values_of_parameter(function: FunctionNode, node: VariableNode) -> Array | None:
    """The parameter's values when `function` was applied, or None if no step has changed them."""
    era = function._era
    if era is None or not _was_overwritten(node, era):
        return None
    return _required(era.old_values.get(id(node), (None, None))[1], function, node.name)


def old_values_of_array(function: FunctionNode, array: Array) -> Array | None:
    """Like `old_values_of_parameter`, for any array. It may be a view of a parameter's."""
    era, base = function._era, memory.base_of(array)
    if era is None or not _was_overwritten(base, era):
        return None
    _, copy = era.old_values.get(id(base), (None, None))
    return _required(None if copy is None else memory.same_view(array, base, copy), function, None)

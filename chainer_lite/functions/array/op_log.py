"""Noting the ops that a function applies, and whether it writes to the arrays between them."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import weakref
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.configuration import config
from chainer_lite.core.function_node import FunctionNode
from chainer_lite.core.listening import Listener, listener
from chainer_lite.core.op import Op
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.variable import Variable
from chainer_lite.core.variable_node import VariableNode
from chainer_lite.core.watched import unwatched
from chainer_lite.functions.array.recomputation import checksum, op_settings
from chainer_lite.functions.array.transfer import Transfer
from chainer_lite.kernels import basic
from chainer_lite.kernels.memory import base_of
from chainer_lite.kernels.recording import is_recording, open_tapes, paused, recording_with

_ROOT = __name__.partition(".")[0] + "."
_PURE_OPS = (f"{_ROOT}core.", f"{_ROOT}functions.")
# Smaller constants are copied, so that a function may reuse its buffers. Larger ones are checked.
MAX_COPIED_BYTES = 1 << 16
_MAX_CHECKED_SLICES = 64  # of one array: each is checked at each use of any


@dataclasses.dataclass(eq=False)
class Entry:
    """An op that was applied. `attributes` is None unless it is known to be a pure function."""

    function: FunctionNode
    attributes: dict[str, Any] | None
    settings: dict[str, Any]
    arrays: list[Array]
    copies: dict[int, Array]  # of the small constants among the arrays, by index

    def uncopied_inputs(self) -> Iterator[tuple[VariableNode, Array]]:
        """A copy stands only for a constant that nobody holds, and so can ask no gradient for."""
        for index, node in enumerate(self.function.inputs):
            if index not in self.copies or is_held(node):
                yield node, self.arrays[index]


def is_held(node: VariableNode) -> bool:
    """Tell whether the caller has the Variable: as a result, in a cache, or as a link's state."""
    return node._variable() is not None


def _is_pure(function: FunctionNode) -> bool:
    """A user's op or a collective may draw, count or communicate, so it must run only once."""
    is_built_in = function._is_trusted and type(function).__module__.startswith(_PURE_OPS)
    return is_built_in and isinstance(function, Op) and not isinstance(function, Transfer)


@dataclasses.dataclass
class _Memory:
    """The checksums of an array or of some slices of it. It lets the whole array die."""

    owner: weakref.ref[Array]
    whole: int | None = None
    slices: dict[int, tuple[Array, int]] = dataclasses.field(default_factory=dict)  # by id
    is_written: bool = False


class _Writes:
    """Finds out which of the arrays that reach a user's code are written to."""

    def __init__(self) -> None:
        self._memories: dict[int, _Memory] = {}

    def _memory(self, owner: Array) -> _Memory | None:
        memory = self._memories.get(id(owner))
        return memory if memory is not None and memory.owner() is owner else None

    def watch(self, array: Array, may_wait: bool = False) -> None:
        owner = base_of(array)
        memory = self._memories[id(owner)] = self._memory(owner) or _Memory(weakref.ref(owner))
        if memory.is_written or memory.whole is not None or id(array) in memory.slices:
            return
        if not (type(array) is np.ndarray or may_wait):
            memory.is_written = True  # a GPU would have to be waited for
        elif owner.nbytes <= 2 * array.nbytes:
            memory.whole = checksum(owner)
        elif len(memory.slices) < _MAX_CHECKED_SLICES:
            memory.slices[id(array)] = array, checksum(array)
        else:
            memory.is_written = True

    def is_written(self, array: Array) -> bool:
        if not self._memories or (memory := self._memory(owner := base_of(array))) is None:
            return False
        parts = [*memory.slices.values(), (owner, memory.whole)]
        memory.is_written = memory.is_written or any(
            known is not None and checksum(part) != known for part, known in parts
        )
        return memory.is_written


class OpLog(Listener):
    """The ops that this thread applies. A recorder that was open before goes on hearing all."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.outer = listener()
        self._recorder = open_tapes.get(get_ident())
        self.is_traced = self._recorder is not None
        self._writes = _Writes()
        self._rebound: set[VariableNode] = set()
        self._settings: dict[str, Any] = {}
        passed_on = {name for name in vars(Listener) if name[0] != "_"} - vars(OpLog).keys()
        if self.is_traced:  # a tracer looks at who calls this, so `kernel` stands in
            passed_on.add("hands_out")
        vars(self).update({name: getattr(self.outer, name) for name in passed_on})

    def is_repeatable(self, entry: Entry) -> bool:
        """Tell whether the op, applied again to the same Variables, would be just as it is now."""
        function = entry.function
        arrays = [array for _, array in entry.uncopied_inputs()]
        return (
            entry.attributes is not None
            and function._is_trusted
            and self._rebound.isdisjoint(function.inputs)
            and not any(map(self._writes.is_written, (*arrays, *function._output_arrays)))
        )

    def applies(self, node: Any, inputs: tuple[Any, ...]) -> None:
        self.outer.applies(node, inputs)
        arrays = [x._array if isinstance(x, Variable) else unwatched(x) for x in inputs]
        is_pure = _is_pure(node) and all(map(is_array, arrays))
        for array in filter(is_array, arrays):
            self._writes.is_written(array)  # now, since the write may be undone later
            if not node._is_trusted:
                self._writes.watch(array)
        if not config.enable_backprop:
            return
        copies = {}
        for index, (x, array) in enumerate(zip(inputs, arrays, strict=True)):
            creator = x._node._creator if isinstance(x, Variable) else None
            if not is_pure or isinstance(x, Parameter) or (creator and _is_pure(creator)):
                continue
            if type(array) is np.ndarray:
                self._writes.watch(array)
            is_constant = not (creator or getattr(x, "requires_grad", False))
            if is_constant and array.nbytes <= MAX_COPIED_BYTES:
                copies[index] = basic.copy(array)
        attributes = dict(vars(node)) if is_pure else None
        self.entries.append(Entry(node, attributes, self._current_settings(), arrays, copies))

    def _current_settings(self) -> dict[str, Any]:
        """One dict for all ops that have the same."""
        settings, last = op_settings(), self._settings
        if settings.keys() != last.keys() or any(last[x] is not settings[x] for x in last):
            self._settings = settings
        return self._settings

    # The ways in which an array reaches code that may write to it

    def hands_out(self, value: Any, owner: Any = None) -> Any:
        if owner is not None and value is not None:
            asker = str(sys._getframe(2).f_globals.get("__name__"))
            if not asker.startswith(_ROOT) or asker == f"{_ROOT}core.numpy_dispatch":
                self._writes.watch(value)
        return value

    def reads(self, value: Any, how: str) -> None:
        self.outer.reads(value, how)
        if isinstance(value, Variable) and value._array is not None:
            self._writes.watch(value._array)

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if self._recorder is None:
            return function(*arguments)
        results = self._recorder.kernel(function, arguments)
        for array in filter(is_array, results if type(results) is tuple else (results,)):
            self._writes.watch(array, may_wait=True)
        return results

    def effect(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        first = unwatched(arguments[0])
        if is_array(first):
            self._writes.watch(first)
        before = first._array if isinstance(first, Variable) else None
        result = self.outer.effect(function, arguments)
        if before is not None and first._array is not before:
            self._rebound.add(first._node)
        return result


@contextlib.contextmanager
def logging_ops() -> Iterator[OpLog]:
    """Blocks that are nested share one log."""
    if isinstance(log := listener(), OpLog):
        yield log
        return
    log = OpLog()
    with paused() if is_recording() else contextlib.nullcontext(), recording_with(log):
        yield log

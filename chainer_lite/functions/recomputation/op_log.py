"""Noting the ops that a function applies, and whether it writes to the arrays between them."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd import numpy_dispatch
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.op import Op
from chainer_lite.autograd.ops.indexes import filled
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.autograd.ops.shaping import Reshape, Transpose
from chainer_lite.autograd.variable import Variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.backends.tracers import (
    TraceHooks,
    active_tracer,
    is_tracing,
    paused,
    tracing_with,
)
from chainer_lite.configuration import config, current_settings
from chainer_lite.functions.recomputation.recipe import op_settings
from chainer_lite.functions.recomputation.writes import Audit, Origin, Read, Writes
from chainer_lite.kernels.arrays import basic
from chainer_lite.model.parameter import Parameter
from chainer_lite.support.declarations import is_our_module, is_ours
from chainer_lite.tracing.proxy import without_proxies

# Smaller constants are copied, so that a function may reuse its buffers. Larger ones are checked.
MAX_COPIED_BYTES = 1 << 16


@dataclasses.dataclass(eq=False)
class Entry:
    """An op that was applied, and what it read."""

    function: FunctionNode
    is_pure: bool  # it is known to be a function of its parameters, its inputs and its draws
    settings: dict[str, Any]
    arrays: list[Array]
    copies: dict[int, Array]  # of the small constants among the arrays, by index
    reads: list[Read]  # of the other arrays
    copy_reads: dict[int, Read] = dataclasses.field(default_factory=dict)  # by index

    def input_reads(self) -> list[Read]:
        """The reads of the inputs that no copy stands for."""
        inputs = self.function.inputs
        return self.reads + [read for i, read in self.copy_reads.items() if is_held(inputs[i])]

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
    is_built_in = function._is_built_in and is_ours(type(function))
    return is_built_in and isinstance(function, Op) and function.is_pure


def _only_makes_a_view(function: FunctionNode, x: Array) -> bool:
    """Such an op reads no values. Those that read the view do."""
    if type(function) is GetItem:
        is_basic = all(type(part) in (int, slice) or part is None for part in function.index)
        return is_basic and sum(type(part) is int for part in function.index) < x.ndim
    return type(function) is Transpose or (type(function) is Reshape and x.flags.c_contiguous)


class OpLog(TraceHooks):
    """The ops that this thread applies. A tracer that was active before is still told all."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.outer = active_tracer()
        self.is_traced = is_tracing()
        self.writes = Writes()
        self.pure_ops: set[int] = set()  # by id, so that they can die
        self._rebound: set[VariableNode] = set()
        self._settings: dict[str, Any] = {}
        self._settings_source: tuple[object, ...] = ()  # the overrides, and each default
        passed_on = {name for name in vars(TraceHooks) if name[0] != "_"} - vars(OpLog).keys()
        if self.is_traced:  # a tracer looks at who calls this, so `kernel` stands in
            passed_on.add("expose")
        vars(self).update({name: getattr(self.outer, name) for name in passed_on})

    def is_repeatable(self, entry: Entry, audit: Audit) -> bool:
        """Tell whether the op, applied again to the same Variables, would be just as it is now."""
        function = entry.function
        reads = (*entry.input_reads(), *map(Read, function._output_arrays))
        # A probe starts at such an op, so the ops after it must find it in the graph.
        if function._has_singular_points and (self.is_traced or function._may_be_singular()):
            return False
        return (
            entry.is_pure
            and function._is_built_in
            and self._rebound.isdisjoint(function.inputs)
            and all(map(audit.is_unchanged, reads))
        )

    def _origin(self, x: object) -> Origin:
        if isinstance(x, Parameter):
            return Origin.PARAMETER
        is_result = isinstance(x, Variable) and id(x._node._creator) in self.pure_ops
        return Origin.RESULT if is_result else Origin.OUTSIDE

    def applies(self, node: Any, inputs: tuple[Any, ...]) -> None:
        self.outer.applies(node, inputs)
        if type(node) is GetItem:  # its index may be a buffer, and the op may stay in the graph
            for part in inputs[1:]:
                part._array = basic.copy(part._array)
        arrays = [x._array if isinstance(x, Variable) else without_proxies(x) for x in inputs]
        is_pure = _is_pure(node)
        for x, array in zip(inputs, arrays, strict=True):
            if type(array) is not np.ndarray and not is_array(array):
                is_pure = False
            elif node._is_built_in:
                self.writes.meet(array, self._origin(x))
            else:
                self.writes.expose(array, self._origin(x))
        if not config.enable_backprop:
            return
        entry = Entry(node, is_pure, self._current_settings(), arrays, {}, [])
        if is_pure:
            self.pure_ops.add(id(node))
            self._note_inputs(entry, inputs)
        self.entries.append(entry)

    def _note_inputs(self, entry: Entry, inputs: Sequence[Any]) -> None:
        function = entry.function
        for position, (x, array) in enumerate(zip(inputs, entry.arrays, strict=True)):
            creator = x._node._creator if isinstance(x, Variable) else None
            if not (isinstance(x, Parameter) or (creator and _is_pure(creator))):
                if type(array) is np.ndarray:
                    self.writes.expose(array, Origin.OUTSIDE)
                is_constant = not (creator or getattr(x, "requires_grad", False))
                if is_constant and array.nbytes <= MAX_COPIED_BYTES:
                    entry.copies[position] = basic.copy(array)
                    entry.copy_reads[position] = self.writes.read_to_copy(array)
                    continue
            if not _only_makes_a_view(function, array):
                index = None
                if type(function) is GetItem and position == 0:
                    index = filled(function.index, entry.arrays[1:])
                entry.reads.append(self.writes.read(array, index))

    def _current_settings(self) -> dict[str, Any]:
        """One dict for all ops that have the same."""
        overrides = current_settings()
        source, before = (overrides, *vars(type(overrides)).values()), self._settings_source
        if len(source) == len(before) and all(map(operator.is_, source, before)):
            return self._settings
        self._settings_source = source
        settings, last = op_settings(), self._settings
        if settings.keys() != last.keys() or any(last[x] is not settings[x] for x in last):
            self._settings = settings
        return self._settings

    # The ways in which an array reaches code that may write to it

    def expose(self, value: Any, owner: Any = None) -> Any:
        if owner is not None and value is not None:
            asker = str(sys._getframe(2).f_globals.get("__name__"))
            if not is_our_module(asker) or asker == numpy_dispatch.__name__:
                self.writes.expose(value, self._origin(owner))
            else:
                self.writes.meet(value, self._origin(owner))
        return value

    def concretize(self, value: Any, how: str) -> None:
        self.outer.concretize(value, how)
        if isinstance(value, Variable) and value._array is not None:
            self.writes.expose(value._array, self._origin(value))

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if not self.is_traced:
            return function(*arguments)
        results = self.outer.kernel(function, arguments)
        for array in filter(is_array, results if type(results) is tuple else (results,)):
            self.writes.expose(array, Origin.RESULT, may_wait=True)
        return results

    def effect(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        first = without_proxies(arguments[0])
        if is_array(first):
            self.writes.expose(first, Origin.RESULT)
        before = first._array if isinstance(first, Variable) else None
        result = self.outer.effect(function, arguments)
        if before is not None and first._array is not before:
            self._rebound.add(first._node)
        return result


@contextlib.contextmanager
def logging_ops() -> Iterator[OpLog]:
    """Blocks that are nested share one log."""
    if isinstance(log := active_tracer(), OpLog):
        yield log
        return
    log = OpLog()
    with paused() if is_tracing() else contextlib.nullcontext(), tracing_with(log):
        yield log

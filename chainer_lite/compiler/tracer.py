"""The tracer: it runs a function once, and records as IR all that a replay must do again."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import FrameType
from typing import Any

from chainer_lite.autograd.function import FunctionAdapter
from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.backends.tracers import TraceHooks, effect_declaration_of, paused, tracing_with
from chainer_lite.compiler import guards, users_ops
from chainer_lite.compiler.arguments import Arguments
from chainer_lite.compiler.capture.holders import Source
from chainer_lite.compiler.capture.kinds import RECORDS, base_of, is_a, is_ndarray
from chainer_lite.compiler.capture.operands import Operands
from chainer_lite.compiler.capture.raw_arrays import RawArrays
from chainer_lite.compiler.capture.reads import Memory, Reads
from chainer_lite.compiler.capture.state import CapturedState
from chainer_lite.compiler.capture.unwrapping import Unwrapper
from chainer_lite.compiler.capture.variables import OutsideVariables
from chainer_lite.compiler.capture.watcher import Watcher
from chainer_lite.compiler.capture.writes import Writes
from chainer_lite.compiler.effects import written_by
from chainer_lite.compiler.graphs import GraphWriter
from chainer_lite.compiler.guards import GraphBreak, Guard, Retrace
from chainer_lite.compiler.ir import (
    Block,
    Constant,
    Construct,
    Instruction,
    make_dict,
    make_instance,
)
from chainer_lite.compiler.settings import SettingsInACall, with_settings
from chainer_lite.compiler.signature import Signature
from chainer_lite.compiler.values import ValueTable
from chainer_lite.configuration import all_settings, config
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import array_fill
from chainer_lite.support.identities import Identities
from chainer_lite.tracing import lines
from chainer_lite.tracing.proxy import CONVERSION, ArrayProxy, without_proxies


def _parameter_names(function: Any, count: int) -> list[str]:
    code = getattr(function, "__code__", None) if inspect.isfunction(function) else None
    names = [] if code is None else code.co_varnames[: code.co_argcount]
    return [names[at] if at < len(names) else f"args[{at}]" for at in range(count)]


@dataclasses.dataclass(eq=False)
class TracedCall:
    """What tracing one call has found. Its block is whole unless `problem` is a graph break."""

    block: Block = dataclasses.field(default_factory=Block)
    problem: GraphBreak | None = None
    late_reads: dict[Hashable, tuple[Any, Guard]] = dataclasses.field(default_factory=dict)
    made: Identities[bool] = dataclasses.field(default_factory=Identities)  # see `ValueTable`
    logs: list[Any] = dataclasses.field(default_factory=list)  # arguments that it only appends to
    needs_variables: bool = False  # it takes `.array` of a plain array
    may_assume: bool = True  # see `TraceHooks.may_assume`
    has_assumed: bool = False


class Tracer(TraceHooks):
    """Runs one call, and fills a `TracedCall`."""

    no_graph = ""  # why no result may be differentiated, if that is so

    def __init__(self, trace: TracedCall, memory: Memory) -> None:
        self._trace, self._block = trace, trace.block
        self._values = ValueTable(trace.block.numbers)
        self._unwrapper = Unwrapper()
        self._state = state = CapturedState(self._values, self._line)
        self._reads = Reads(state, memory, self._unwrapper)
        self._writes = Writes(state, self._reads, self._add)
        self._arrays = RawArrays(state, memory)
        self._variables = OutsideVariables(state, self._add)
        self._operands = Operands(state, self._reads, self._writes, self._arrays)
        self._watcher = Watcher(self._operands, self._break, self._release)
        self._values.is_captured, self._values.on_constant = state.is_captured, self._arrays.note
        self._values.name_of = state.name_of
        state.on_capture = self._on_capture

        self._applied: Identities[int] = Identities()  # with the backward passes before each
        self._requires_grad: tuple[bool, ...] = ()  # of the latest op's inputs
        self._backward_passes = 0

    def run(self, function: Any, args: Any, kwargs: Any, signature: Signature) -> Any:
        self._boundary, self._settings = sys._getframe(), SettingsInACall()
        self._arguments = Arguments(signature, self._state, self._unwrapper)
        self._block.inputs = self._arrays.inputs = self._arguments.values
        unwrapper = self._unwrapper
        try:
            return unwrapper.unwrapped(self._call(function, args, kwargs), self._state.is_captured)
        except BaseException as error:
            unwrapper.mend(error)
            raise
        finally:
            self._arguments.give_back()
            self._take_proxies_back()
            self._let_go()
            unwrapper.search()

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        state, lend = self._state, self._arguments.lend
        args = list(map(lend, args, _parameter_names(function, len(args))))
        kwargs = {name: lend(value, name) for name, value in kwargs.items()}
        state.capture(function, getattr(function, "__name__", type(function).__name__))
        state.capture_generators()
        for name, value in all_settings().items():
            for part in value if name == "_reporters" else [value]:
                state.capture(part, f"config.{name}")
        with self._breaking():
            self._operands.consume([function])  # it may be compiled code itself
            self._operands.read_raw()
        if self._trace.problem:
            args, kwargs = self._unwrapper.unwrapped((args, kwargs), state.is_captured)
        with tracing_with(self):
            result = self._watcher.run(function, args, kwargs, not self._trace.problem)
        if self._settings.were_assigned():
            self.graph_break("assigns to `config`", "Use `using_config`")
        if self._trace.problem is None:
            with self._breaking():
                self._finish(result)
        return result

    def _finish(self, result: Any) -> None:
        trace, block, state, writes = self._trace, self._block, self._state, self._writes
        self._reads.check_nothing_changed_unseen()
        trace.logs = [
            x.thing
            for x in self._arguments.containers
            if x.is_only_appended_to() or x.is_mostly_unread()
        ]
        block.result = writes.rebuilder.operand(result)
        writes.flush()
        graphs = GraphWriter(self._values, self._applied, self._add, writes.rebuilder.operand)
        kept = writes.rebuilder.variables(writes.flush)
        if self.no_graph:
            graphs.drop(kept, self.no_graph)
        else:
            graphs.write(kept, self._backward_passes)
        writes.rebuilder.check_cells()
        self._values.finish_instruction()
        self._arrays.finish(block)
        self._variables.guard_shared_arrays()
        writes.free_counters()
        state.guard_aliases()
        block.guards, block.last_line = state.guards, self._line()
        trace.late_reads, trace.made = self._reads.late, self._values.made

    def _take_proxies_back(self) -> None:
        """Put real arrays in place of the proxies that captured objects may have been given."""
        state = self._state
        for holder in state.holders.values():
            if holder.is_written or any(
                type(x.value) is ArrayProxy for x in holder.places.values()
            ):
                self._unwrapper.mend(holder.thing, state.is_captured)

    def _let_go(self) -> None:
        """Break the cycles among the parts, or the call's arrays would wait for the collector."""
        for holder in self._state.holders.values():
            holder.places.clear()
            holder.answers.clear()
        parts = self._state, self._writes, self._operands, self._watcher, self._values, self
        for part in parts:
            vars(part).clear()

    def _on_capture(self, source: Source) -> None:
        if is_ndarray(source.thing):
            self._arrays.capture(source)
        elif is_a(source.thing, Variable):
            self._variables.capture(source)

    def _line(self) -> str:
        return self._watcher.last_line or lines.current_line(self._boundary)

    # Instructions

    def _add(self, instruction: Instruction) -> None:
        instruction.line, instruction.is_handled = self._line(), self._watcher.is_in_handler()
        self._block.instructions.append(instruction)

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        was_watching = self._watcher.pause()  # first, since watched Python is slow
        try:
            arguments = without_proxies(arguments)
            return self._record(function, arguments, True, lambda: function(*arguments))
        finally:
            self._watcher.resume(was_watching)

    def effect(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        arguments = without_proxies(arguments)
        run, first = functools.partial(function, *arguments), arguments[0]
        if isinstance(first, Variable) and not self._variables.is_outside(first):
            return run()
        if effect_declaration_of(function).kind in ("reads_grad", "writes_grad"):
            if any(isinstance(x, Variable) and x.creator_node for x in arguments[1:]):
                self.graph_break("gives a parameter a gradient that has a graph")
            return self._record(function, arguments, False, run)
        if is_array(first):
            self._arrays.note_filled(first)
            if function is array_fill and is_array(first.base):  # it may be a view of an input
                self._arrays.note_filled(first.base)
            return self._record(function, arguments, False, run)
        if not self._trace.problem and (changed := self._settings.changed()):
            function, arguments = with_settings, (changed, function, *arguments)
        return self._record_opaque(function, arguments, run)

    def _record_opaque(self, function: Any, arguments: tuple[Any, ...], run: Any) -> Any:
        """Record an effect that may run any Python, and so see and change the captured state."""
        if self._trace.problem is None:
            with self._breaking():
                self._writes.rebuilder.make_all(arguments)
        result = self._record(function, arguments, False, run, is_opaque=True)
        if self._trace.problem is None:
            self._state.effects.append(self._block.instructions[-1])
            self._variables.forget_loads()
            if function not in (users_ops.forward, users_ops.backward):
                self._lose_sight_of([x for x in arguments if base_of(x) in RECORDS])
        return result

    def _lose_sight_of(self, things: Iterable[Any]) -> None:
        with self._breaking():
            self._operands.lose_sight_of(things)

    def _record(
        self, function: Any, arguments: Any, is_kernel: bool, run: Any, is_opaque: bool = False
    ) -> Any:
        """Record `function(*arguments)`, which `run` stands for in this call."""
        was_watching = self._watcher.pause(notes_assignments=is_opaque)
        try:
            with paused():
                self._flush()
                if self._trace.problem:
                    return run()
                return self._recorded(function, arguments, is_kernel, run)
        finally:
            self._watcher.resume(was_watching)

    def _flush(self) -> None:
        if self._writes.has_pending() and self._trace.problem is None:
            with self._breaking():
                self._writes.flush()

    def _recorded(self, function: Any, arguments: Any, is_kernel: bool, run: Any) -> Any:
        if function not in (users_ops.forward, users_ops.backward, with_settings) and (
            changed := self._settings.changed_for_kernels()
        ):
            function, arguments = with_settings, (changed, function, *arguments)
        instruction = Instruction(
            function, self._values.arguments(arguments, is_kernel), (), is_kernel
        )
        for owner in written_by(instruction):
            if type(owner) is Constant and owner.first_value is None:
                owner.first_value = basic.copy(owner.value)
            if type(owner) is Constant and is_kernel:
                self._arrays.note_maybe_written(owner.value)
        result = run()
        instruction.result = self._values.result(result, not is_kernel)
        self._values.finish_instruction()
        self._add(instruction)
        return result

    def users_forward(self, run: Callable[..., Any], node: Any, inputs: tuple[Array, ...]) -> Any:
        op = node.function if isinstance(node, FunctionAdapter) else node
        operand, is_new = op, not (self._trace.problem or self._state.is_captured(op))
        if is_new:
            attributes = {name: x for name, x in vars(op).items() if name not in users_ops.LINKS}
            with self._breaking():
                parts = map(self._writes.rebuilder.operand, attributes.values())
                table = Construct(make_dict, (Constant(tuple(attributes)), *parts))
                operand = Construct(make_instance, (Constant(type(op)), table), original=op)
            self._flush()
            self._lose_sight_of(attributes.values())
            self._state.volatile[id(vars(op))] = vars(op)
        self._unwrapper.mend(op, self._state.is_captured)
        arguments = operand, self._settings.changed(), self._requires_grad, inputs
        _, outputs = self._record_opaque(
            users_ops.forward, arguments, lambda: (node, run(node, inputs))
        )
        return outputs

    def users_backward(self, run: Callable[..., Any], node: Any, *arguments: Any) -> Any:
        indexes, grad_outputs, grad_inputs = arguments
        if config.enable_backprop:
            self.graph_break(
                f"takes a higher derivative of {node.label}, which is not a built-in op"
            )
        arrays = [xs and tuple(map(as_array, xs)) for xs in (grad_outputs, grad_inputs)]
        gradients = []

        def run_on_arrays() -> tuple[Array, ...]:
            gradients.extend(run(node, *arguments))
            return tuple(map(as_array, gradients))

        described = node, self._settings.changed(), indexes, *arrays
        self._record_opaque(users_ops.backward, described, run_on_arrays)
        return gradients

    # What the function reads

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        was_watching = self._watcher.pause()
        try:
            yield
        finally:
            self._watcher.resume(was_watching)

    def guard(self, subject: str, test: Callable[[], Any]) -> Any:
        with self._unwatched():
            value = test()
        with self._breaking():
            self._state.guard_again(self._state.guard(subject, "", "{0}() == {1}", test, value))
        return value

    def may_assume(self) -> bool:
        # An effect that runs any Python may be impossible to undo.
        is_allowed = self._trace.may_assume and not (self._trace.problem or self._state.effects)
        self._trace.has_assumed |= is_allowed
        return is_allowed

    def is_captured(self, variable: Variable) -> bool:
        return self._variables.is_outside(variable)

    def follows(self, array: Any) -> bool:
        return self._trace.problem is None and self._values.traced.get(array) is not None

    def count_references(self, thing: Any) -> int:
        is_constant = id(thing) in self._values.constants
        return is_constant + self._watcher.count_references(thing)

    def applies(self, node: Any, inputs: tuple[Any, ...]) -> None:
        self._applied.put(node, self._backward_passes)
        self._requires_grad = tuple([isinstance(x, Variable) and x.requires_grad for x in inputs])
        for x in inputs:
            if isinstance(x, Variable):
                self._load(x)

    def _load(self, variable: Variable) -> None:
        if self._trace.problem is None and self._variables.may_be_outside(variable):
            with self._breaking():
                self._writes.flush()  # one of them may have given it this array
                self._variables.load(variable)

    def expose(self, value: Any, owner: Any = None) -> Any:
        if self._trace.problem:
            return value
        if owner is not None:
            self._load(owner)
        return (
            self._with_proxies(value) if lines.is_asked_by_watched_code(sys._getframe(1)) else value
        )

    def _with_proxies(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._with_proxies, value))
        return self.proxy(value) if is_ndarray(value) and self._values.traced.get(value) else value

    def proxy(self, array: Array, is_scalar: bool = False) -> Any:
        if self._trace.problem and not self._trace.needs_variables:
            return super().proxy(array, is_scalar)
        return self._unwrapper.proxy(array, is_scalar)

    def argument_for(self, array: Array) -> Any:
        return self._unwrapper.originals.get(id(array), array)

    def treats_as_variable(self) -> None:
        self._trace.needs_variables = True

    # Graph breaks

    def _break(self, problem: GraphBreak) -> None:
        """End the trace. The rest of the call is eager, so it gets real arrays wherever it can."""
        if self._trace.problem is None:
            self._trace.problem = problem.found_at(self._line())
            self._watcher.stop()
            if not self._trace.needs_variables:
                self._arguments.take_proxies_back()
                self._take_proxies_back()

    def _release(self, frame: FrameType, is_deep: bool) -> bool:
        if self._trace.needs_variables:
            return False
        return self._unwrapper.mend_locals(frame, self._state.is_captured if is_deep else None)

    @contextlib.contextmanager
    def _breaking(self) -> Iterator[None]:
        try:
            yield
        except GraphBreak as problem:
            self._break(problem)

    def graph_break(self, reason: str, remedy: str = "") -> None:
        self._break(GraphBreak(reason, remedy or guards.DO_IT_OUTSIDE))

    def concretize(self, value: Any, how: str) -> None:
        array = value._array if is_a(value, (Variable, ArrayProxy)) else value
        is_outside = is_a(value, Variable) and self._variables.is_outside(value)
        if (
            is_outside
            or type(value) is ArrayProxy
            or (is_array(array) and self._values.traced.get(array))
        ):
            # It may come from a dynamic place, which the next trace can guard by its numbers.
            kind = Retrace if self._reads.lent else GraphBreak
            self._reads.memory.pinned.update(self._reads.lent)
            remedy = guards.COMPUTE_ON_IT if how == CONVERSION else guards.RETURN_IT
            self._break(kind(f"reads a traced value in Python, by {how}", remedy))
        elif is_ndarray(array) and self._trace.problem is None:
            with self._breaking():
                self._arrays.after(self._arrays.before(array, may_write=False))

    def differentiates(self, functions: Iterable[Any], accumulates: bool) -> None:
        self._backward_passes += accumulates
        if None in map(self._applied.get, functions):
            self.graph_break(
                "differentiates a graph that was built before the call",
                "Call `unchain_backward` on what it carries over, or differentiate outside",
            )

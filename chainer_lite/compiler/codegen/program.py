"""A block as one Python function, with a statement for each native call and other instruction."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.heap import release_freed_memory
from chainer_lite.compiler import effects, undoing, users_ops
from chainer_lite.compiler.array_types import ArrayType, empty, is_dense, type_of
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.codegen.inlining import inlined
from chainer_lite.compiler.codegen.lowering import lowered
from chainer_lite.compiler.codegen.schedule import Arena, NativeCall, Schedule
from chainer_lite.compiler.codegen.writer import Writer
from chainer_lite.compiler.guards import READ_OUTSIDE, GraphBreak, Guard
from chainer_lite.compiler.ir import (
    Block,
    Constant,
    Instruction,
    Result,
    Value,
    array_type_of,
    arrays_in,
    guarded_values,
    substituted,
    values_in,
)
from chainer_lite.compiler.passes import lifetimes
from chainer_lite.compiler.passes.pipeline import optimize
from chainer_lite.compiler.printing import kernel_counts
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.cpu.allocation import allocator
from chainer_lite.kernels.cpu.memrefs import axis_order
from chainer_lite.kernels.elementwise.formula import Formula

_LARGE_ARENA = 1 << 23


class Stale(Exception):
    """A guard has failed, so nothing was done. The argument is that guard."""


class Derailed(Exception):
    """A replay has stopped halfway. `rerun` makes an eager call in its place, if that can be."""

    def __init__(
        self, problem: GraphBreak | None, rerun: Callable[[Any], Any] | None = None
    ) -> None:
        super().__init__(problem)
        self.problem, self.rerun = problem, rerun


class _ShapeChanged(Exception):
    """A result has another shape than in the trace. The argument is the instruction's position."""


def _disturbed(guard: Guard) -> Derailed:
    reason = f"reads {guard.subject}, which a hook or an op has changed meanwhile"
    return Derailed(GraphBreak(reason, READ_OUTSIDE, guard.line))


def _conformed(value: Any, array_type: ArrayType | None, position: int) -> Array:
    """A copy of a result with the strides that it had in the trace."""
    found = type_of(value)
    if (
        not (array_type and found and is_dense(array_type))
        or found._replace(strides=array_type.strides) != array_type
    ):
        raise _ShapeChanged(position)
    with device_guard(value):
        result = empty(array_type)
        result[...] = value
    return result


def guard_check(block: Block) -> Callable[..., None]:
    """A function of the inputs that raises `Stale` unless the block's guards hold."""
    writer = Writer(block)
    writer.check(block.guards, Stale)
    writer.line("return")
    return writer.function()[0]


class CompiledProgram:
    """A traced block, the same after the passes, and the Python function `run` that replays it.

    `run` takes the call's inputs. It returns the result, or raises `Stale` or `Derailed`.
    """

    def __init__(self, traced: Block, arena: Arena) -> None:
        self.traced, self.optimized = traced, optimize(traced)
        self.schedule = _schedule(self.optimized, arena)
        self._replay, self.source = _ReplayWriter(self.schedule, arena).replay()
        is_large = arena.memory is not None and arena.memory.size >= _LARGE_ARENA
        self.run = self._run_first if is_large else self._replay

    def _run_first(self, *inputs: Any) -> Any:
        """The arena takes the place of the traced calls' arrays, so their memory must go."""
        self.run = self._replay
        release_freed_memory()
        return self._replay(*inputs)


def _schedule(block: Block, arena: Arena) -> Schedule:
    results = (y.type for x in block.instructions if x.is_kernel for y in x.defines)
    if not (any(y and y.device < 0 for y in results) and jit.is_usable()):
        return Schedule(block)
    from chainer_lite.compiler.codegen.segments import scheduled  # this loads Numba

    return scheduled(block, arena)


@functools.lru_cache(maxsize=1024)
def _allocator(array_type: ArrayType) -> Callable[[], Array]:
    shape, strides, dtype, _ = array_type
    return allocator(shape, dtype, axis_order(shape, strides))


def _stand_in(array_type: ArrayType) -> Array:
    return np.broadcast_to(np.zeros((), array_type.dtype), array_type.shape)


class _ReplayWriter(Writer):
    def __init__(self, schedule: Schedule, arena: Arena) -> None:
        super().__init__(block := schedule.block)
        self._block, self._schedule, self._arena = block, schedule, arena
        self._expressions = inlined(block)
        self._undoable = undoing.undoable_count(block.instructions, block.has_handlers)
        self._outside = {*block.inputs, *guarded_values(block.guards)}

    def replay(self) -> tuple[Callable[..., Any], str]:
        block, undoable = self._block, self._undoable
        self.check(block.guards, Stale)
        self.names |= {value: self.name_of(x, "folded") for value, x in block.folded.items()}
        self._copy_fresh_constants()
        if undoable:
            may_draw = undoing.may_draw(block.instructions[:undoable])
            self.add("undo = {0}({1})", undoing.Undo, may_draw)
        with self.suite("try:"):
            self._body()
        derail = functools.partial(_derailed, [x.line for x in block.instructions], undoable)
        with self.suite(self.filled("except {0} as change:", _ShapeChanged)):
            undo = "undo" if undoable else "None"
            self.line(f"raise {self.name_of(derail, 'derailed')}(*change.args, {undo})")
        if block.has_handlers and undoable:
            with self.suite("except Exception as error:"):
                self.add("if undo is None or type(error) is {0}: raise", Derailed)
                self.add("raise {0}(undo, error) from None", _raised)
        return self.function()

    def _copy_fresh_constants(self) -> None:
        """Copy, in each replay, the fresh constants that are written to or that may be kept."""
        changing = lifetimes.written(self._block) | lifetimes.escaping(self._block)
        for x in dict.fromkeys(arrays_in(self._block.operands())):
            if type(x) is Constant and x.is_fresh and x in changing and is_dense(array_type_of(x)):
                name = self.names[x] = f"fresh{len(self.names)}"
                self.add(name + " = {0}({1}, {2}, -1)", _conformed, basic.copy(x.at_first), x.type)

    def _body(self) -> None:
        block, schedule, finished = self._block, self._schedule, self._last_uses()
        for position, instruction in enumerate(block.instructions):
            if call := schedule.calls.get(instruction):
                self._native_call(call)
            with self.at(instruction.line, writes_literals=instruction.is_kernel):
                if instruction in schedule.planned:
                    self._after_native(instruction, position)
                else:
                    self._instruction(instruction, position)
            with self.at(instruction.line):
                self.check(instruction.guards, _disturbed)
                if block.has_handlers and position + 1 == self._undoable:
                    self.line("undo = None")
                if names := [self.names[x] for x in finished.get(position, ()) if x in self.names]:
                    self.line(f"del {', '.join(names)}")
        with self.at(block.last_line):
            self.line(f"return {self.text(block.result)}")

    def _last_uses(self) -> dict[int, list[Value]]:
        """The arrays that can go after each instruction."""
        block, finished = self._block, collections.defaultdict(list)
        last = lifetimes.last_uses(block)
        for position, instruction in enumerate(block.instructions):
            if call := self._schedule.calls.get(instruction):  # it may read them through views
                last |= {x: max(last[x], position) for x in values_in(tuple(call.arrays))}
        tested = set(guarded_values(guard for x in block.instructions for guard in x.guards))
        for value, position in last.items():
            if not (value in block.folded or value in tested) and value.type is not None:
                finished[position].append(value)
        return finished

    def _native_call(self, call: NativeCall) -> None:
        line = call.instructions[0].line if call.instructions else ""
        with self.at(line):
            for value in call.new:
                self._allocate(value)
        with self.at(f"{line} and on: {kernel_counts(call.instructions)}"):
            run, arena = self.name_of(call.run, "native"), self.name_of(self._arena, "arena")
            self.line(f"failed = {run}({self.text(tuple(call.arrays))}, {arena}.memory)")

    def _after_native(self, instruction: Instruction, position: int) -> None:
        """Write what is left to do for an instruction whose launches have run."""
        if instruction in self._schedule.views:
            if effects.is_pure(instruction):
                self._instruction(instruction, position)
            else:
                self.add("{0} = {1}", instruction.result, instruction.operands[0])
        if numbers := self._schedule.failures.get(instruction):
            # The traced kernel words the error. Only integers can be wrong for one that is planned.
            floats = [x for x in instruction.uses if x.type and x.type.dtype.kind not in "iu"]
            stand_ins = {x: Constant(_stand_in(array_type_of(x))) for x in floats}
            operands = substituted(instruction.operands, stand_ins)
            with self.suite(f"if failed in {tuple(numbers)}:"):
                self.line(self.call(self.name_of(instruction.function), operands))
                self.add("raise {0}({1})", _ShapeChanged, position)

    def _instruction(self, instruction: Instruction, position: int) -> None:
        if found := self._expressions.get(instruction):
            text = self.filled(found.text, *found.operands)
            self._assign(found.result, text, instruction, position)
            return
        function, operands = instruction.function, instruction.operands
        is_undoable = position < self._undoable
        for owner in (
            effects.written_by(instruction) if is_undoable and instruction.is_kernel else ()
        ):
            if owner in self._outside or (type(owner) is Constant and not owner.is_fresh):
                self.add("undo.save({0})", owner)
        if is_undoable and function in access.WRITES:
            self.line(f"undo.add({self.call(self.name_of(function), operands)})")
        elif (call := lowered(instruction)) is not None:
            for value in instruction.defines:
                self._allocate(value)
            self.add(call.text, *call.operands)
        else:
            if effects.is_call(instruction, Formula.evaluate_any):
                function = Formula.evaluate  # which has a shortcut for small arrays
            is_kept = is_undoable and function is users_ops.forward
            text = self.call("undo.forward" if is_kept else self.name_of(function), operands)
            self._assign(instruction.result, text, instruction, position)

    def _allocate(self, value: Value) -> None:
        array_type = array_type_of(value)
        if array_type.device < 0 and array_type == type_of((make := _allocator(array_type))()):
            self.line(f"{self.text(value)} = {self.name_of(make, 'empty')}()")
        else:
            self.add("{0} = {1}({2})", value, empty, array_type)

    def _assign(self, result: Result, text: str, instruction: Instruction, position: int) -> None:
        """Assign an instruction's results, and check that they have their traced types."""
        checks: list[tuple[str, ArrayType | None]] = []

        def target(part: Result) -> str:
            if isinstance(part, tuple):
                return f"[{', '.join(map(target, part))}]"
            name = self.text(part) if type(part) is Value else f"unused{len(checks)}"
            if part.type or (type(part) is Constant and part.value is None):
                checks.append((name, part.type))
            return name

        self.line(f"{target(result)} = {text}")
        if effects.keeps_layout(instruction):
            return
        is_opaque = not instruction.is_kernel or effects.may_change_shape(instruction)
        for name, traced in checks:
            if traced and is_opaque:
                test = f"{self.name_of(type_of)}({name}) != {self.name_of(traced)}"
            elif traced:
                test = f"{name}.strides != {traced.strides} or {name}.shape != {traced.shape}"
            elif is_opaque:
                test = f"{name} is not None"
            else:
                continue
            self.add(f"if {test}: {name} = {{0}}({name}, {{1}}, {position})", _conformed, traced)


def _raised(undo: undoing.Undo, error: Exception) -> Exception:
    """The eager call will raise the same, and run the function's handlers."""
    rerun = undo.roll_back()
    return error if rerun is None else Derailed(None, rerun)


def _derailed(lines: list[str], undoable: int, position: int, undo: undoing.Undo) -> Derailed:
    reason = "gets an array whose presence or shape differs between calls"
    problem = GraphBreak(reason, undoing.USE_A_MASK, lines[position])
    return Derailed(problem, undo.roll_back() if position < undoable else None)

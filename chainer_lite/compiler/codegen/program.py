"""A trace as one Python function with a statement for each instruction."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import device_guard
from chainer_lite.compiler import effects, undoing, users_ops
from chainer_lite.compiler.array_types import ArrayType, empty, is_dense, type_of
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.codegen.inlining import inlined
from chainer_lite.compiler.codegen.lowering import Call, lowered
from chainer_lite.compiler.guards import READ_OUTSIDE, GraphBreak, Guard
from chainer_lite.compiler.ir import (
    Constant,
    Construct,
    Instruction,
    Operand,
    Value,
    arrays_in,
    make_dict,
    values_in,
)
from chainer_lite.compiler.passes import memory_planning, simplifying
from chainer_lite.compiler.passes.fusion import fuse_formulas
from chainer_lite.compiler.tracer import TracedCall
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.elementwise.formula import Formula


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
    """Its argument is the position of the instruction."""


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


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self.names: dict[Value | Constant, str] = {}

    def name_of(self, thing: Any) -> str:
        name = f"c{id(thing):x}"
        self.namespace[name] = thing
        return name

    def text(self, operand: Any) -> str:
        if type(operand) is tuple:
            return f"({''.join([self.text(part) + ', ' for part in operand])})"
        if type(operand) is Construct and operand.maker is make_dict:
            keys, *values = operand.parts
            items = zip(map(self.name_of, keys.value), map(self.text, values), strict=True)
            return "{" + ", ".join(map(": ".join, items)) + "}"
        if type(operand) is Construct:
            return self.name_of(operand.maker) + self.text(operand.parts)
        if type(operand) is Value:
            return self.names.setdefault(operand, f"v{len(self.names)}")
        return self.names.get(operand) or self.name_of(operand.value)

    def filled(self, text: str, *operands: Any) -> str:
        return text.format(*map(self._operand, operands))

    def add(self, text: str, *operands: Any) -> None:
        self.lines.append(self.filled(text, *operands))

    def _operand(self, x: Any) -> str:
        is_operand = type(x) in (Value, Constant) or (
            type(x) is tuple and x and type(x[0]) is Value
        )
        return self.text(x) if is_operand else self.name_of(x)

    def check(self, guards: list[Guard], error: Callable[[Guard], Exception]) -> None:
        """A test that raises, as on a key that is gone, has failed as well."""
        if guards:
            self.lines.append("try:")
            for number, guard in enumerate(guards):
                self.lines.append(f"    at = {number}")
                self.add(f"    if not ({guard.test}): raise LookupError", *guard.objects)
            self.add("except Exception: raise {0}({1}[at]) from None", error, guards)

    def take(
        self, operand: Operand, expression: str, instruction: Instruction, position: int
    ) -> None:
        """Assign an instruction's results, and check that they have their traced types."""
        checks: list[tuple[str, ArrayType | None]] = []

        def target(part: Operand) -> str:
            if type(part) is tuple:
                return f"[{', '.join(map(target, part))}]"
            name = self.text(part) if type(part) is Value else f"unused{len(checks)}"
            if part.type or (type(part) is Constant and part.value is None):
                checks.append((name, part.type))
            return name

        self.lines.append(f"{target(operand)} = {expression}")
        if effects.keeps_layout(instruction):
            return
        is_opaque = not instruction.is_kernel or effects.may_change_shape(instruction)
        for name, array_type in checks:
            if is_opaque:
                test = f"{self.name_of(type_of)}({name}) != {self.name_of(array_type)}"
                test = test if array_type else f"{name} is not None"
            elif array_type:
                test = (
                    f"{name}.strides != {array_type.strides} or {name}.shape != {array_type.shape}"
                )
            else:
                continue
            mended = f"{self.name_of(_conformed)}({name}, {self.name_of(array_type)}, {position})"
            self.lines.append(f"if {test}: {name} = {mended}")

    def allocate(self, value: Value) -> None:
        array_type = value.type
        assert array_type is not None
        if array_type == type_of(np.empty(array_type.shape, array_type.dtype)):
            self.add("{0} = {1}({2}, {3})", value, np.empty, array_type.shape, array_type.dtype)
        else:
            self.add("{0} = {1}({2})", value, empty, array_type)

    def function(self, parameters: list[Value]) -> Callable[..., Any]:
        head = f"def replay({', '.join(map(self.text, parameters))}):"
        exec(compile("\n    ".join([head, *self.lines]), "<replay>", "exec"), self.namespace)
        replay: Callable[..., Any] = self.namespace.pop("replay")  # or it would be in a cycle
        return replay


def _copy_fresh_constants(
    writer: _Writer, instructions: list[Instruction], result: Operand
) -> None:
    """Copy, in each replay, the fresh constants that are written to or that someone may keep."""
    written = [owner for instruction in instructions for owner in effects.written_by(instruction)]
    changing = {*written, *memory_planning.escaping(instructions, result)}
    for leaf in dict.fromkeys(
        arrays_in((*[instruction.operands for instruction in instructions], result))
    ):
        if type(leaf) is not Constant or not leaf.is_fresh:
            continue
        if leaf in changing and leaf.type and is_dense(leaf.type):
            name = writer.names[leaf] = f"v{len(writer.names)}"
            first = basic.copy(leaf.at_first)
            writer.add(name + " = {0}({1}, {2}, -1)", _conformed, first, leaf.type)


def _write_instruction(
    writer: _Writer, instruction: Instruction, position: int, call: Call | None
) -> None:
    if call is not None:
        for value in values_in(instruction.result):
            if value not in writer.names:
                writer.allocate(value)
        writer.add(call.text, *call.operands)
        return
    # Unlike the traced kernel, this has a shortcut for small arrays.
    function = (
        Formula.evaluate
        if effects.is_call(instruction, Formula.evaluate_any)
        else instruction.function
    )
    writer.take(
        instruction.result,
        writer.name_of(function) + writer.text(instruction.operands),
        instruction,
        position,
    )


def guard_check(trace: TracedCall) -> Callable[..., None]:
    """A function of the inputs that raises `Stale` unless a call would find what this one did."""
    writer = _Writer()
    writer.check(trace.guards, Stale)
    writer.lines.append("return")
    return writer.function(trace.inputs)


class CompiledProgram:
    """`run` takes the call's inputs. It returns the result, or raises `Stale` or `Derailed`."""

    def __init__(
        self, trace: TracedCall, arguments: list[tuple[Operand, ...]], result: Operand
    ) -> None:
        pairs = zip(trace.instructions, arguments, strict=True)
        instructions = [
            dataclasses.replace(instruction, operands=matched) for instruction, matched in pairs
        ]
        instructions = simplifying.simplified(instructions, result)
        undoing.undoable_count(
            instructions
        )  # which raises here, where the instructions are still in order
        is_handled = any(instruction.is_handled for instruction in instructions)
        instructions, constants = memory_planning.fold_constants(
            fuse_formulas(instructions, result), result
        )
        self.instructions, self.guards = instructions, trace.guards
        calls = {
            instruction: call
            for instruction in instructions
            if (call := lowered(instruction)) is not None
        }
        self.buffers = memory_planning.plan_buffers(instructions, result, calls) | constants
        undoable = undoing.undoable_count(instructions, is_handled)

        writer = _Writer()
        writer.check(trace.guards, Stale)
        writer.names |= {value: writer.name_of(array) for value, array in self.buffers.items()}
        _copy_fresh_constants(writer, instructions, result)
        if undoable:
            writer.add("undo = {0}({1})", undoing.Undo, undoing.may_draw(instructions[:undoable]))
        finished = collections.defaultdict(list)
        checked_path = {
            x
            for instruction in instructions
            for guard in instruction.guards
            for x in values_in_guard(guard)
        }
        for value, position in memory_planning.last_uses(instructions, result).items():
            if not (value in self.buffers or value in checked_path) and value.type is not None:
                finished[position].append(value)
        expressions = inlined(instructions, result)
        start, state = len(writer.lines), _outside_values(trace)
        for position, instruction in enumerate(instructions):
            if found := expressions.get(instruction):
                text = writer.filled(found.text, *found.operands)
                writer.take(found.result, text, instruction, position)
            elif position < undoable:
                _write_undoable(writer, instruction, position, calls.get(instruction), state)
            else:
                _write_instruction(writer, instruction, position, calls.get(instruction))
            writer.check(instruction.guards, _disturbed)
            if is_handled and position + 1 == undoable:
                writer.lines.append("undo = None")
            if position in finished:
                writer.lines.append(f"del {', '.join(map(writer.text, finished[position]))}")
        writer.lines[start:] = ["try:", *[f"    {line}" for line in writer.lines[start:]]]
        writer.lines.append(f"    return {writer.text(result)}")
        derail = functools.partial(
            _derailed, [instruction.line for instruction in instructions], undoable
        )
        undo = "undo" if undoable else "None"
        writer.add(
            f"except {{0}} as change: raise {{1}}(*change.args, {undo})", _ShapeChanged, derail
        )
        if is_handled and undoable:
            writer.lines.append("except Exception as error:")
            writer.add("    if undo is None or type(error) is {0}: raise", Derailed)
            writer.add("    raise {0}(undo, error) from None", _raised)
        self.run = writer.function(trace.inputs)


def values_in_guard(guard: Guard) -> list[Value]:
    return [x for x in guard.objects if type(x) is Value]


def _outside_values(trace: TracedCall) -> set[Value]:
    """The arguments, and what the guards load."""
    return {x for guard in trace.guards for x in values_in_guard(guard)}.union(trace.inputs)


def _write_undoable(
    writer: _Writer, instruction: Instruction, position: int, call: Call | None, state: set[Value]
) -> None:
    for owner in effects.written_by(instruction) if instruction.is_kernel else ():
        if owner in state or (type(owner) is Constant and not owner.is_fresh):
            writer.add("undo.save({0})", owner)
    if instruction.function in access.WRITES:
        writer.lines.append(
            f"undo.add({writer.name_of(instruction.function)}{writer.text(instruction.operands)})"
        )
    elif instruction.function is users_ops.forward:
        writer.take(
            instruction.result,
            f"undo.forward{writer.text(instruction.operands)}",
            instruction,
            position,
        )
    else:
        _write_instruction(writer, instruction, position, call)


def _raised(undo: undoing.Undo, error: Exception) -> Exception:
    """The eager call will raise the same, and run the function's handlers."""
    rerun = undo.roll_back()
    return error if rerun is None else Derailed(None, rerun)


def _derailed(lines: list[str], undoable: int, position: int, undo: undoing.Undo) -> Derailed:
    reason = "gets an array whose presence or shape differs between calls"
    problem = GraphBreak(reason, undoing.USE_A_MASK, lines[position])
    return Derailed(problem, undo.roll_back() if position < undoable else None)

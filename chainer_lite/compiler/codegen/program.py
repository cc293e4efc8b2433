"""A trace as one Python function with a statement for each step."""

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
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.codegen.inlining import inlined
from chainer_lite.compiler.codegen.lowering import Call, lowered
from chainer_lite.compiler.guards import READ_OUTSIDE, GraphBreak, Guard
from chainer_lite.compiler.ir import (
    Built,
    Constant,
    Slot,
    Step,
    Template,
    arrays_in,
    make_dict,
    slots_in,
)
from chainer_lite.compiler.layouts import Layout, empty, is_dense, layout_of
from chainer_lite.compiler.passes import memory_planning, simplifying
from chainer_lite.compiler.passes.fusion import fused
from chainer_lite.compiler.tracer import Trace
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
    """Its argument is the position of the step."""


def _disturbed(guard: Guard) -> Derailed:
    reason = f"reads {guard.subject}, which a hook or an op has changed meanwhile"
    return Derailed(GraphBreak(reason, READ_OUTSIDE, guard.line))


def _conformed(value: Any, layout: Layout | None, position: int) -> Array:
    """A copy of a result with the strides that it had in the trace."""
    found = layout_of(value)
    if (
        not (layout and found and is_dense(layout))
        or found._replace(strides=layout.strides) != layout
    ):
        raise _ShapeChanged(position)
    with device_guard(value):
        result = empty(layout)
        result[...] = value
    return result


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self.names: dict[Slot | Constant, str] = {}

    def name_of(self, thing: Any) -> str:
        name = f"c{id(thing):x}"
        self.namespace[name] = thing
        return name

    def text(self, template: Any) -> str:
        if type(template) is tuple:
            return f"({''.join([self.text(part) + ', ' for part in template])})"
        if type(template) is Built and template.maker is make_dict:
            keys, *values = template.parts
            items = zip(map(self.name_of, keys.value), map(self.text, values), strict=True)
            return "{" + ", ".join(map(": ".join, items)) + "}"
        if type(template) is Built:
            return self.name_of(template.maker) + self.text(template.parts)
        if type(template) is Slot:
            return self.names.setdefault(template, f"v{len(self.names)}")
        return self.names.get(template) or self.name_of(template.value)

    def filled(self, text: str, *operands: Any) -> str:
        return text.format(*map(self._operand, operands))

    def add(self, text: str, *operands: Any) -> None:
        self.lines.append(self.filled(text, *operands))

    def _operand(self, x: Any) -> str:
        is_template = type(x) in (Slot, Constant) or (type(x) is tuple and x and type(x[0]) is Slot)
        return self.text(x) if is_template else self.name_of(x)

    def check(self, guards: list[Guard], error: Callable[[Guard], Exception]) -> None:
        """A test that raises, as on a key that is gone, has failed as well."""
        if guards:
            self.lines.append("try:")
            for number, guard in enumerate(guards):
                self.lines.append(f"    at = {number}")
                self.add(f"    if not ({guard.test}): raise LookupError", *guard.objects)
            self.add("except Exception: raise {0}({1}[at]) from None", error, guards)

    def take(self, template: Template, expression: str, step: Step, position: int) -> None:
        """Assign a step's result to its slots, and see that it is as it was in the trace."""
        checks: list[tuple[str, Layout | None]] = []

        def target(part: Template) -> str:
            if type(part) is tuple:
                return f"[{', '.join(map(target, part))}]"
            name = self.text(part) if type(part) is Slot else f"unused{len(checks)}"
            if part.layout or (type(part) is Constant and part.value is None):
                checks.append((name, part.layout))
            return name

        self.lines.append(f"{target(template)} = {expression}")
        if effects.keeps_layout(step):
            return
        is_opaque = not step.is_kernel or effects.may_change_shape(step)
        for name, layout in checks:
            if is_opaque:
                test = f"{self.name_of(layout_of)}({name}) != {self.name_of(layout)}"
                test = test if layout else f"{name} is not None"
            elif layout:
                test = f"{name}.strides != {layout.strides} or {name}.shape != {layout.shape}"
            else:
                continue
            mended = f"{self.name_of(_conformed)}({name}, {self.name_of(layout)}, {position})"
            self.lines.append(f"if {test}: {name} = {mended}")

    def allocate(self, slot: Slot) -> None:
        layout = slot.layout
        assert layout is not None
        if layout == layout_of(np.empty(layout.shape, layout.dtype)):
            self.add("{0} = {1}({2}, {3})", slot, np.empty, layout.shape, layout.dtype)
        else:
            self.add("{0} = {1}({2})", slot, empty, layout)

    def function(self, parameters: list[Slot]) -> Callable[..., Any]:
        head = f"def replay({', '.join(map(self.text, parameters))}):"
        exec(compile("\n    ".join([head, *self.lines]), "<replay>", "exec"), self.namespace)
        replay: Callable[..., Any] = self.namespace.pop("replay")  # or it would be in a cycle
        return replay


def _copy_fresh_constants(writer: _Writer, steps: list[Step], result: Template) -> None:
    """A constant that a step writes to, or that someone may keep, must be new in each replay."""
    written = [owner for step in steps for owner in effects.written_by(step)]
    changing = {*written, *memory_planning.escaping(steps, result)}
    for leaf in dict.fromkeys(arrays_in((*[step.arguments for step in steps], result))):
        if type(leaf) is not Constant or not leaf.is_fresh:
            continue
        if leaf in changing and leaf.layout and is_dense(leaf.layout):
            name = writer.names[leaf] = f"v{len(writer.names)}"
            first = basic.copy(leaf.at_first)
            writer.add(name + " = {0}({1}, {2}, -1)", _conformed, first, leaf.layout)


def _write_step(writer: _Writer, step: Step, position: int, call: Call | None) -> None:
    if call is not None:
        for slot in slots_in(step.result):
            if slot not in writer.names:
                writer.allocate(slot)
        writer.add(call.text, *call.operands)
        return
    # Unlike the traced kernel, this has a shortcut for small arrays.
    function = Formula.evaluate if effects.is_call(step, Formula.evaluate_any) else step.function
    writer.take(step.result, writer.name_of(function) + writer.text(step.arguments), step, position)


def guard_check(trace: Trace) -> Callable[..., None]:
    """A function of the inputs that raises `Stale` unless a call would find what this one did."""
    writer = _Writer()
    writer.check(trace.guards, Stale)
    writer.lines.append("return")
    return writer.function(trace.inputs)


class Program:
    """`run` takes the call's inputs. It returns the result, or raises `Stale` or `Derailed`."""

    def __init__(
        self, trace: Trace, arguments: list[tuple[Template, ...]], result: Template
    ) -> None:
        pairs = zip(trace.steps, arguments, strict=True)
        steps = [dataclasses.replace(step, arguments=matched) for step, matched in pairs]
        steps = simplifying.simplified(steps, result)
        undoing.undoable_steps(steps)  # which raises here, where the steps are still in order
        is_handled = any(step.is_handled for step in steps)
        steps, constants = memory_planning.precomputed(fused(steps, result), result)
        self.steps, self.guards = steps, trace.guards
        calls = {step: call for step in steps if (call := lowered(step)) is not None}
        self.buffers = memory_planning.shared_buffers(steps, result, calls) | constants
        undoable = undoing.undoable_steps(steps, is_handled)

        writer = _Writer()
        writer.check(trace.guards, Stale)
        writer.names |= {slot: writer.name_of(array) for slot, array in self.buffers.items()}
        _copy_fresh_constants(writer, steps, result)
        if undoable:
            writer.add("undo = {0}({1})", undoing.Undo, undoing.may_draw(steps[:undoable]))
        finished = collections.defaultdict(list)
        checked_path = {x for step in steps for guard in step.guards for x in slots_in_guard(guard)}
        for slot, position in memory_planning.last_uses(steps, result).items():
            if not (slot in self.buffers or slot in checked_path) and slot.layout is not None:
                finished[position].append(slot)
        expressions = inlined(steps, result)
        start, state = len(writer.lines), _outside_slots(trace)
        for position, step in enumerate(steps):
            if found := expressions.get(step):
                text = writer.filled(found.text, *found.operands)
                writer.take(found.result, text, step, position)
            elif position < undoable:
                _write_undoable_step(writer, step, position, calls.get(step), state)
            else:
                _write_step(writer, step, position, calls.get(step))
            writer.check(step.guards, _disturbed)
            if is_handled and position + 1 == undoable:
                writer.lines.append("undo = None")
            if position in finished:
                writer.lines.append(f"del {', '.join(map(writer.text, finished[position]))}")
        writer.lines[start:] = ["try:", *[f"    {line}" for line in writer.lines[start:]]]
        writer.lines.append(f"    return {writer.text(result)}")
        derail = functools.partial(_derailed, [step.line for step in steps], undoable)
        undo = "undo" if undoable else "None"
        writer.add(
            f"except {{0}} as change: raise {{1}}(*change.args, {undo})", _ShapeChanged, derail
        )
        if is_handled and undoable:
            writer.lines.append("except Exception as error:")
            writer.add("    if undo is None or type(error) is {0}: raise", Derailed)
            writer.add("    raise {0}(undo, error) from None", _raised)
        self.run = writer.function(trace.inputs)


def slots_in_guard(guard: Guard) -> list[Slot]:
    return [x for x in guard.objects if type(x) is Slot]


def _outside_slots(trace: Trace) -> set[Slot]:
    """The arguments, and what the guards load."""
    return {x for guard in trace.guards for x in slots_in_guard(guard)}.union(trace.inputs)


def _write_undoable_step(
    writer: _Writer, step: Step, position: int, call: Call | None, state: set[Slot]
) -> None:
    for owner in effects.written_by(step) if step.is_kernel else ():
        if owner in state or (type(owner) is Constant and not owner.is_fresh):
            writer.add("undo.save({0})", owner)
    if step.function in access.WRITES:
        writer.lines.append(
            f"undo.add({writer.name_of(step.function)}{writer.text(step.arguments)})"
        )
    elif step.function is users_ops.forward:
        writer.take(step.result, f"undo.forward{writer.text(step.arguments)}", step, position)
    else:
        _write_step(writer, step, position, call)


def _raised(undo: undoing.Undo, error: Exception) -> Exception:
    """The eager call will raise the same, and run the function's handlers."""
    rerun = undo.roll_back()
    return error if rerun is None else Derailed(None, rerun)


def _derailed(lines: list[str], undoable: int, position: int, undo: undoing.Undo) -> Derailed:
    reason = "gets an array whose presence or shape differs between calls"
    problem = GraphBreak(reason, undoing.USE_A_MASK, lines[position])
    return Derailed(problem, undo.roll_back() if position < undoable else None)

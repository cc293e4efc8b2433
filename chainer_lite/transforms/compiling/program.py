"""A trace as one Python function with a statement for each step."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import beside
from chainer_lite.kernels import basic
from chainer_lite.kernels.formulas import Formula
from chainer_lite.transforms.compiling import buffers, knowledge, simplifying
from chainer_lite.transforms.compiling.fusion import fused
from chainer_lite.transforms.compiling.guards import Guard
from chainer_lite.transforms.compiling.inlining import inlined
from chainer_lite.transforms.compiling.layouts import Layout, empty, is_dense, layout_of
from chainer_lite.transforms.compiling.lowering import Call, lowered
from chainer_lite.transforms.compiling.matching import Difference
from chainer_lite.transforms.compiling.templates import (
    Built,
    Constant,
    Slot,
    Step,
    Template,
    arrays_in,
    slots_in,
)
from chainer_lite.transforms.compiling.tracer import Trace, store


class Stale(Exception):
    """A guard has failed, so nothing was done. The argument names what has changed."""


class ShapeChanged(Exception):
    """The replay has stopped, and left nothing behind that an eager call would not redo."""


def _conformed(value: Any, layout: Layout | None, position: int) -> Array:
    """A copy of a result with the strides that it had in the trace."""
    found = layout_of(value)
    if (
        not (layout and found and is_dense(layout))
        or found._replace(strides=layout.strides) != layout
    ):
        raise ShapeChanged(position)
    with beside(value):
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
        if type(template) is Built:
            return self.name_of(template.maker) + self.text(template.parts)
        if type(template) is Slot:
            return self.names.setdefault(template, f"v{len(self.names)}")
        return self.names.get(template) or self.name_of(template.value)

    def filled(self, text: str, *operands: Any) -> str:
        texts = [self.text(x) if type(x) in (Slot, Constant) else self.name_of(x) for x in operands]
        return text.format(*texts)

    def add(self, text: str, *operands: Any) -> None:
        self.lines.append(self.filled(text, *operands))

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
        if knowledge.keeps_layout(step):
            return
        is_opaque = not step.is_kernel or knowledge.may_change_shape(step)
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
    written = [owner for step in steps for owner in knowledge.written_by(step)]
    changing = {*written, *buffers.escaping(steps, result)}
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
    function = Formula.evaluate if knowledge.is_call(step, Formula.evaluate_any) else step.function
    writer.take(step.result, writer.name_of(function) + writer.text(step.arguments), step, position)


class Program:
    """`run` takes the call's inputs. It returns the result, or raises `Stale` or `ShapeChanged`."""

    def __init__(
        self,
        trace: Trace,
        arguments: list[tuple[Template, ...]],
        result: Template,
        guards: list[Guard],
    ) -> None:
        pairs = zip(trace.steps, arguments, strict=True)
        steps = [dataclasses.replace(step, arguments=matched) for step, matched in pairs]
        steps = simplifying.simplified(steps, result)
        steps, constants = buffers.precomputed(fused(steps, result), result)
        self.steps = steps
        calls = {step: call for step in steps if (call := lowered(step)) is not None}
        self.buffers = buffers.shared_buffers(steps, result, calls) | constants

        writer = _Writer()
        for guard in guards:
            raising = f"raise {writer.name_of(Stale)}({writer.name_of(guard.subject)})"
            writer.add(f"if not ({guard.test}): {raising}", *guard.objects)
        writer.names |= {slot: writer.name_of(array) for slot, array in self.buffers.items()}
        _copy_fresh_constants(writer, steps, result)
        finished = collections.defaultdict(list)
        for slot, position in buffers.last_uses(steps, result).items():
            if slot not in self.buffers and slot.layout is not None:
                finished[position].append(slot)
        expressions = inlined(steps, result)
        for position, step in enumerate(steps):
            if found := expressions.get(step):
                writer.take(
                    found.result, writer.filled(found.text, *found.operands), step, position
                )
            else:
                _write_step(writer, step, position, calls.get(step))
            if position in finished:
                writer.lines.append(f"del {', '.join(map(writer.text, finished[position]))}")
        writer.lines.append(f"return {writer.text(result)}")
        self.run = _with_way_back(writer.function(trace.inputs), steps)


def _with_way_back(replay: Callable[..., Any], steps: list[Step]) -> Callable[..., Any]:
    """Where a shape may turn out to differ, undo the replay so far, or say that it is too late."""
    undoable = 0  # so many of the first steps
    written: dict[int, Array] = {}
    for position, step in enumerate(steps):
        if knowledge.may_change_shape(step):
            undoable = position + 1
        elif not (
            step.is_kernel or step.function in knowledge.REPEATABLE or step.function is store
        ):
            break
    for step in filter(knowledge.is_sized_by_data, steps[undoable:]):
        raise Difference("computes a shape from the data after it has stored a gradient", step.line)
    for step in steps[:undoable]:
        lasting = [c for c in knowledge.written_by(step) if type(c) is Constant and not c.is_fresh]
        written |= {id(constant.value): constant.value for constant in lasting if step.is_kernel}

    def run(*inputs: Any) -> Any:
        if undoable:
            random_state, copies = np.random.get_state(), list(map(basic.copy, written.values()))
        try:
            return replay(*inputs)
        except ShapeChanged as change:
            (position,) = change.args
        problem = (
            f"gets an array whose presence or shape differs between calls ({steps[position].line})"
        )
        if position >= undoable:
            raise RuntimeError(
                f"compile: the function {problem}. A part of this replay has taken effect, so it "
                "cannot start again eagerly. Call the function without compile."
            )
        np.random.set_state(random_state)
        for array, copy in zip(written.values(), copies, strict=True):
            basic.assign(array, copy)
        raise ShapeChanged(problem)

    return run

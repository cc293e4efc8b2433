"""Merging the probes' tapes into one program, with a Varying wherever their numbers differ."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from chainer_lite.autograd.ops.shaping import BroadcastTo, Reshape, SumTo
from chainer_lite.onnx.capture.tape import Call, Constant, Number, Tape, Value
from chainer_lite.onnx.errors import ExportError, refusal
from chainer_lite.onnx.graph import Tensor
from chainer_lite.onnx.varying import TracedNumber, Varying, joined

# Our functions leave these out where an input happens to have the wanted shape.
_SKIPPABLE = (BroadcastTo, Reshape, SumTo)

Column = tuple[Any, ...]  # what stands in one place, in each probe


@dataclasses.dataclass
class Program:
    """A tape for all sizes. It has Tensors in place of Values and Constants."""

    inputs: list[Tensor]
    calls: list[Call]
    outputs: list[Tensor]


class _Disagreement(Exception):
    """The probe with this index does other work than the first."""


class _Merger:
    def __init__(self, tapes: Sequence[Tape]) -> None:
        self._tapes = tapes
        self._tensors: dict[Column, Tensor] = {}
        self._columns: dict[Value, Column] = {}  # the first in which each stands

    def program(self) -> Program:
        inputs = list(map(self._define, zip(*[x.inputs for x in self._tapes], strict=True)))
        queues, calls = [collections.deque(tape.calls) for tape in self._tapes], []
        line = "its outputs"
        try:
            while any(queues):
                line = next(queue[0] for queue in queues if queue).place.line
                calls.append(self._merged_call(self._next_calls(queues)))
            line = "its outputs"
            outputs = self._merged(tuple([tape.outputs for tape in self._tapes]))
        except _Disagreement as found:
            raise self._refusal(found.args[0], line) from None
        return Program(inputs, calls, outputs)

    def _refusal(self, probe: int, line: str) -> ExportError:
        if probe == 1:
            remedy = "Reset any state as it starts, or make that an input and an output"
            return refusal("does other work at its second call than at its first", line, remedy)
        reason = f"does other work with {self._tapes[probe]} than with {self._tapes[0]}"
        return refusal(reason, line, "Give that axis a fixed size")

    def _next_calls(self, queues: list[collections.deque[Call]]) -> list[Call]:
        heads = [queue[0] for queue in queues if queue]
        skippable = [call for call in heads if call.key in _SKIPPABLE]
        keys = [queue[0].key if queue else None for queue in queues]
        if len(set(keys)) == 1 and (not skippable or len({x.place.stack for x in heads}) == 1):
            return [queue.popleft() for queue in queues]
        if not skippable:
            raise _Disagreement(_first_unlike(keys))
        model = min(skippable, key=lambda call: _SKIPPABLE.index(call.key))
        return [
            queue.popleft()
            if queue and (queue[0].key, queue[0].place) == (model.key, model.place)
            else self._idle(model, probe)
            for probe, queue in enumerate(queues)
        ]

    def _idle(self, model: Call, probe: int) -> Call:
        """A call like `model` for a probe that has skipped it. Its result is its input."""
        x = model.arguments[1]
        x = self._columns[x][probe] if isinstance(x, Value) else x
        shape = x.shape if isinstance(x, Value) else x.array.shape
        if len(shape) != len(model.results[0].shape) or model.numbers or probe == 1:
            raise _Disagreement(probe or 2)
        return dataclasses.replace(model, arguments=({"shape": shape}, x), results=(x,))

    def _merged_call(self, calls: list[Call]) -> Call:
        parts = self._merged(tuple([(x.arguments, x.keywords) for x in calls]))
        _check_are_alike([(len(x.results), len(x.numbers)) for x in calls])
        results = zip(*[call.results for call in calls], strict=True)
        return dataclasses.replace(
            calls[0],
            arguments=parts[0],
            keywords=parts[1],
            results=tuple([None if None in each else self._define(each) for each in results]),
            numbers=self._merged(tuple([call.numbers for call in calls])),
        )

    def _define(self, column: Column) -> Tensor:
        arrays = [x.array if isinstance(x, Constant) else x for x in column]
        _check_are_alike([(len(x.shape), x.dtype) for x in arrays])
        shape = map(joined, zip(*[x.shape for x in arrays], strict=True))
        tensor = self._tensors[column] = Tensor(tuple(shape), arrays[0].dtype)
        for x in column:
            self._columns.setdefault(x, column)
        return tensor

    def _tensor(self, column: Column) -> Tensor:
        if column not in self._tensors:
            if any(isinstance(x, Value) for x in column):
                known = self._columns.get(column[0], column[:1] * len(column))
                pairs = zip(known, column, strict=True)
                raise _Disagreement(_first_unlike([a is b for a, b in pairs]))
            tensor = self._define(column)
            is_fixed = len(set(column)) == 1
            tensor.array = column[0].array if is_fixed else Varying([x.array for x in column])
            tensor.label = column[0].name
        return self._tensors[column]

    def _merged(self, column: Column) -> Any:
        first, kinds = column[0], [Value if type(x) is Constant else type(x) for x in column]
        if Value in kinds or Number in kinds:
            _check_are_alike(kinds)
        if kinds[0] is Value:
            return self._tensor(column)
        if kinds[0] is Number:
            tensor = self._tensor(tuple([x.value for x in column]))
            return TracedNumber([x.number for x in column], tensor)
        if len(set(kinds)) == 1 and kinds[0] is slice:
            return slice(*self._merged(tuple([(x.start, x.stop, x.step) for x in column])))
        if len(set(kinds)) == 1 and isinstance(first, dict):
            _check_are_alike([list(x) for x in column])
            return {key: self._merged(tuple([x[key] for x in column])) for key in first}
        if len(set(kinds)) == 1 and isinstance(first, tuple | list):
            if len(set(map(len, column))) == 1:
                parts = map(self._merged, zip(*column, strict=True))
                return getattr(first, "_make", type(first))(parts)
            if any(isinstance(part, Value) for x in column for part in x):
                _check_are_alike(list(map(len, column)))
        return joined(column)


def _first_unlike(things: list[Any]) -> int:
    return next((at for at, thing in enumerate(things) if thing != things[0]), 0)


def _check_are_alike(things: list[Any]) -> None:
    if probe := _first_unlike(things):
        raise _Disagreement(probe)


def merged(tapes: Sequence[Tape]) -> Program:
    return _Merger(tapes).program()

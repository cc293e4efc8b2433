"""Converting a program's calls into nodes. Work that no output needs is left out."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Iterator
from typing import Any

from chainer_lite.backends.dtypes import FLOAT32, is_float, working_dtype
from chainer_lite.onnx import converters  # noqa: F401 - which registers them
from chainer_lite.onnx.capture.tape import Call
from chainer_lite.onnx.errors import Unsupported, refusal
from chainer_lite.onnx.fitting import Fitter
from chainer_lite.onnx.graph import Graph, Tensor
from chainer_lite.onnx.merging import Program
from chainer_lite.onnx.registry import Overridden, converter_of
from chainer_lite.onnx.varying import TracedNumber, Varying, varies
from chainer_lite.support.declarations import is_ours
from chainer_lite.support.pytree import leaves


def _tensors_in(thing: Any) -> Iterator[Tensor]:
    for part in leaves(thing):
        if isinstance(part, slice):
            yield from _tensors_in((part.start, part.stop, part.step))
        elif isinstance(part, Tensor | TracedNumber):
            yield part if isinstance(part, Tensor) else part.tensor


def _needed(program: Program) -> list[Call]:
    wanted, calls = set(program.outputs), []
    for call in reversed(program.calls):
        if not wanted.isdisjoint(call.results):
            wanted.update(_tensors_in((call.arguments, call.keywords, call.numbers)))
            calls.append(call)
    return calls[::-1]


class _Converter:
    def __init__(self, opset: int) -> None:
        self.fitter = Fitter()
        self.graph = Graph(opset, self.fitter)

    def define(self, x: Tensor) -> None:
        """Let each length that varies be read from this tensor."""
        x.shape = tuple(
            [
                Varying(n.values, functools.partial(Graph.length, x=x, axis=axis))
                if varies(n)
                else n
                for axis, n in enumerate(x.shape)
            ]
        )
        self.fitter.touch(x)

    def _widened(self, thing: Any) -> Any:
        """16-bit floats are storage formats, here as in our own kernels."""
        if isinstance(thing, Tensor):
            if (wide := working_dtype(thing.dtype)) == thing.dtype:
                return thing
            cast = self.graph.cast(thing, wide)
            return dataclasses.replace(thing, dtype=wide, same_as=cast, stored_dtype=thing.dtype)
        if isinstance(thing, tuple | list):
            return getattr(thing, "_make", type(thing))(map(self._widened, thing))
        return (
            {key: self._widened(x) for key, x in thing.items()}
            if isinstance(thing, dict)
            else thing
        )

    def _run(self, call: Call) -> list[Any]:
        if isinstance(call.key, Overridden):
            raise Unsupported("it has a patch or a hook of its own")
        if (converter := converter_of(call.key)) is None:
            is_users_op = isinstance(call.key, type) and not is_ours(call.key)
            advice = ". Write one, with `chainer_lite.onnx.register`" * is_users_op
            raise Unsupported(f"it has no counterpart in ONNX{advice}")
        arguments, keywords = self._widened((call.arguments, call.keywords))
        if isinstance(call.key, type):
            op: Any = object.__new__(call.key)
            vars(op).update(arguments[0])
            arguments = op, *arguments[1:]
        try:
            inspect.signature(converter).bind(self.graph, *arguments, **keywords)
        except TypeError as error:
            raise Unsupported(f"its converter takes other arguments: {error}") from None
        found = leaves(converter(self.graph, *arguments, **keywords))
        if len(found) != len(self.graph.results):
            raise Unsupported(f"its converter gives {len(found)} results, not {len(call.results)}")
        return found

    def add(self, call: Call) -> None:
        graph, results = self.graph, [y for y in call.results if y is not None]
        operands = list(_tensors_in((call.arguments, call.keywords)))
        if any(x.dtype.kind == "c" for x in (*operands, *results)):
            raise Unsupported("ONNX has no arithmetic on complex numbers")
        for x in reversed(operands):
            self.fitter.touch(x)
        floats = [working_dtype(x.dtype) for x in (*results, *operands) if is_float(x.dtype)]
        graph.float_dtype = floats[0] if floats else FLOAT32
        graph.results = tuple([Tensor(y.shape, working_dtype(y.dtype)) for y in results])
        graph.origin, self.fitter.numbers = f"{call.label} ({call.place.line})", call.numbers
        for y, found in zip(results, self._run(call), strict=True):
            tensor = graph.tensor(found)
            y.same_as = tensor if working_dtype(y.dtype) == y.dtype else graph.cast(tensor, y.dtype)
            y.call = call
            self.define(y)


def converted(program: Program, opset: int) -> Graph:
    converter = _Converter(opset)
    for x in program.inputs:
        converter.define(x)
    label, line = "", ""
    try:
        for call in _needed(program):
            label, line = f"applies {call.label}", call.place.line
            converter.add(call)
        label, line, converter.fitter.numbers = "returns a constant", "its outputs", ()
        for y in program.outputs:
            converter.graph.tensor(y)
    except Unsupported as error:
        raise refusal(label, line, f"{str(error)[0].upper()}{str(error)[1:]}") from None
    return converter.graph

"""The IR as text, with one line for each instruction. docs/compile.md explains the notation."""

from __future__ import annotations

import collections
import os
import re
import reprlib
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import DType
from chainer_lite.compiler import effects
from chainer_lite.compiler.array_types import ArrayType, is_in_c_order
from chainer_lite.compiler.capture.kinds import MISSING, is_a, is_value
from chainer_lite.compiler.guards import Guard
from chainer_lite.compiler.ir import (
    Block,
    Constant,
    Construct,
    Instruction,
    Operand,
    Value,
    arrays_in,
    evaluate,
    guarded_values,
    items_of,
    make_dict,
    make_list,
    values_in,
)
from chainer_lite.compiler.passes.fusion import FUSED
from chainer_lite.formulas.expressions import Expr, emit
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.arrays.numpy_call import Scalar
from chainer_lite.kernels.elementwise.formula import Formula

_SHORT_KINDS = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u", "complex": "c"}
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum))


def _dtype_text(dtype: DType) -> str:
    kind = dtype.name.rstrip("0123456789")
    return _SHORT_KINDS.get(kind, kind) + dtype.name[len(kind) :]


def type_text(array_type: ArrayType) -> str:
    """A type as text, such as `f32[2,3]`, with strides unless C's and a device unless the CPU."""
    text = f"{_dtype_text(array_type.dtype)}[{','.join(map(str, array_type.shape))}]"
    if 0 not in array_type.shape and not is_in_c_order(array_type):
        text += f"{{{','.join(map(str, array_type.strides))}}}"
    return text if array_type.device < 0 else f"{text}@gpu{array_type.device}"


def name_of(thing: Any) -> str:
    """The name of a function or a class, and else nothing. It runs none of the user's code."""
    return thing.__name__ if is_a(thing, _NAMED) else ""


def on_one_line(text: str) -> str:
    """File names and the keys of dicts may hold any character."""
    return text if text.isprintable() else ascii(text)


def _object_text(thing: Any) -> str:
    if thing is MISSING:
        return "<absent>"
    if is_a(thing, np.dtype):
        return _dtype_text(thing)
    if is_value(thing):
        return reprlib.repr(thing)
    if type(thing) is Formula:
        return f"<formula {thing.source.name}>"
    if is_a(thing, tuple):
        return _tuple_text([*map(_object_text, tuple.__iter__(thing))])
    return name_of(thing) or f"<{type(thing).__name__}>"


def _is_operator(routine: Any) -> bool:
    return getattr(routine, "__module__", None) in ("_operator", "builtins", "copy")


def _tuple_text(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _declared(values: Iterable[Value]) -> str:
    return ", ".join(
        f"%{x.number}: {type_text(x.type) if x.type else x.python_class.__name__}" for x in values
    )


def _with_line(text: str, line: str) -> str:
    where = ", ".join(map(os.path.basename, line.split(", ")))
    return on_one_line(f"{text}  # {where}" if line else text)


def _expression_text(source: Source, operands: list[str]) -> str:
    texts = dict(zip(source.arrays + source.scalars, operands, strict=True))

    def node_text(node: Expr, arguments: list[str]) -> str:
        if node.primitive is not None:
            return re.sub(r"\bnp\.", "", node.primitive.numpy).format(*arguments)
        return repr(node.value) if node.name is None else texts[node.name]

    shared, results = emit(source.results, node_text, "{} = {}")
    return "; ".join([*shared, ", ".join(results)])


class _Printer:
    def __init__(self, block: Block) -> None:
        arrays = [x for x in dict.fromkeys(arrays_in(block.operands())) if type(x) is Constant]
        self._block, self._defined = block, set(block.inputs)
        self._arrays = {array: f"${number}" for number, array in enumerate(arrays)}

    def lines(self) -> Iterator[str]:
        block = self._block
        yield from self._guards(block.guards)
        for array, name in self._arrays.items():
            assert array.type is not None
            what = "fresh constant" if array.is_fresh else f"constant {array.name}".rstrip()
            what = "frozen copy" if array.is_frozen else what
            yield on_one_line(f"{name}: {type_text(array.type)} = {what}")
        for value in block.folded:
            yield f"{_declared([value])} = folded constant"
        for instruction in block.instructions:
            yield _with_line(self._instruction(instruction), instruction.line)
            yield from self._guards(instruction.guards)
        yield _with_line(f"return {self._operand(block.result)}", block.last_line)

    def _guards(self, guards: list[Guard]) -> Iterator[str]:
        """Most guards are routine ones, on functions and classes. Those are only counted."""
        shown: set[str] = set()
        for guard in guards:
            loaded = [x for x in guarded_values([guard]) if x not in self._defined]
            text = f"guard {guard.subject} {guard.claim}"
            text = f"{_declared(loaded)} = {text}" if loaded else text
            self._defined.update(loaded)
            if (guard.claim or loaded) and text not in shown:
                shown.add(text)
                yield _with_line(text, guard.line)
        if rest := len(guards) - len(shown):
            yield f"guard {rest} more, on functions, classes and absent names"

    def _instruction(self, instruction: Instruction) -> str:
        text = "effect " * (not instruction.is_kernel) + self._call(instruction)
        owners = effects.written_by(instruction)
        written = [x for x in dict.fromkeys(arrays_in(instruction.operands)) if x.owner in owners]
        if written and effects.is_write(instruction):
            text += f" writes {self._listed(written)}"
        elif written and instruction.is_kernel:  # an effect may write to anything
            text += f" may write {self._listed(written)}"
        results = values_in(instruction.result)
        self._defined.update(results)
        return f"{_declared(results)} = {text}" if results else text

    def _call(self, instruction: Instruction) -> str:
        if effects.is_call(instruction, Formula.evaluate_any):
            formula, arrays, scalars = instruction.operands
            if type(formula) is Constant and Construct not in (type(arrays), type(scalars)):
                source, operands = formula.value.source, (*items_of(arrays), *items_of(scalars))
                if source.name == FUSED:
                    return f"fused {{{_expression_text(source, [*map(self._operand, operands)])}}}"
                return f"{source.name}({self._listed(operands)})"
        if call := effects.numpy_call_of(instruction):
            args = [*map(self._operand, call.args)]
            args += [f"{name}={self._operand(x)}" for name, x in call.keywords.items()]
            if isinstance(call.routine, str):
                return f"{args[0]}.{call.routine}({', '.join(args[1:])})"
            package = "" if _is_operator(call.routine) else "numpy."
            return f"{package}{_object_text(call.routine)}({', '.join(args)})"
        name = _object_text(instruction.function).lstrip("_")
        return f"{name}({self._listed(instruction.operands)})"

    def _listed(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self._operand, operands))

    def _operand(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            return f"%{operand.number}"
        if isinstance(operand, Constant):
            return self._arrays.get(operand) or operand.name or _object_text(operand.value)
        if isinstance(operand, tuple):
            return _tuple_text([*map(self._operand, operand)])
        return self._construct(operand)

    def _construct(self, construct: Construct) -> str:
        maker, parts = construct.maker, construct.parts
        if maker is Scalar:
            return f"{self._operand(parts[0])}[()]"
        if maker is make_list:
            return f"[{self._listed(parts)}]"
        if maker is make_dict:
            items = zip(evaluate(parts[0]), parts[1:], strict=True)
            return f"{{{', '.join(f'{_object_text(k)}: {self._operand(x)}' for k, x in items)}}}"
        return f"{_object_text(maker)}({self._listed(parts)})"


def block_text(block: Block, name: str) -> str:
    head = f"def {name}({_declared(block.inputs)}):"
    return "\n  ".join([on_one_line(head), *_Printer(block).lines()])


def kernel_counts(instructions: Iterable[Instruction]) -> str:
    """The names of the instructions' functions, each once, as in "2 linear, 1 softmax"."""
    counts = collections.Counter([name_of(x.function) for x in instructions])
    return ", ".join([f"{count} {name}" for name, count in counts.items()])

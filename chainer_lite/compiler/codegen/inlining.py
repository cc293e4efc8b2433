"""NumPy's calls as the Python expressions that the function had, so that they cost no more."""

from __future__ import annotations

import collections
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.compiler import effects
from chainer_lite.compiler.effects import NumpyCall, is_call, numpy_call_of
from chainer_lite.compiler.ir import (
    Block,
    Constant,
    Construct,
    Instruction,
    Operand,
    Result,
    Value,
    evaluate,
    make_list,
    operands_of,
    values_in,
)
from chainer_lite.kernels.arrays.numpy_call import Scalar, Slice, array_call, array_fill, boxed
from chainer_lite.tracing import numpy_purity
from chainer_lite.tracing.numpy_purity import operator_named

_SYMBOLS = numpy_purity.BINARY_OPERATORS | numpy_purity.COMPARISONS
_PATTERNS: dict[Any, str] = {
    **{operator_named(name): f"{{}} {symbol} {{}}" for name, symbol in _SYMBOLS.items()},
    **{operator_named(name): f"{sign}{{}}" for name, sign in numpy_purity.UNARY_OPERATORS.items()},
    operator.getitem: "{}[{}]",
}
_UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.neg: np.negative,
}
# From this size on, NumPy's own operators overwrite a temporary array.
_MIN_REUSED_BYTES = 1 << 18


class Expression(NamedTuple):
    """Source text with `{0}`, `{1}` and so on for its operands, to be assigned to `result`."""

    text: str
    operands: tuple[Any, ...]
    result: Result


class _Emitter:
    def __init__(self, unboxed: set[Value]) -> None:
        self.operands: list[Any] = []
        self._unboxed = unboxed

    def name(self, operand: Any) -> str:
        self.operands.append(operand)
        return f"{{{len(self.operands) - 1}}}"

    def _listed(self, operands: tuple[Operand, ...]) -> str:
        return "".join([self.value(part) + ", " for part in operands])

    def value(self, operand: Operand) -> str:
        if type(operand) is tuple:
            return f"({self._listed(operand)})"
        if type(operand) is not Construct:
            return self.name(operand)
        if operand.maker is Scalar:
            array = operand.parts[0]
            return self.name(array) + ("" if array in self._unboxed else "[()]")
        if operand.maker is make_list:
            return f"[{self._listed(operand.parts)}]"
        maker = slice if operand.maker is Slice else operand.maker
        return f"{self.name(maker)}({self._listed(operand.parts)})"

    def call(self, call: NumpyCall) -> str:
        routine, args = call.routine, list(map(self.value, call.args))
        if routine in _PATTERNS:
            return _PATTERNS[routine].format(*args)
        if routine is getattr:
            return f"{args[0]}.{evaluate(call.args[1])}"
        function = f"{args.pop(0)}.{routine}" if isinstance(routine, str) else self.name(routine)
        args += [f"{name}={self.value(value)}" for name, value in call.keywords.items()]
        return f"{function}({', '.join(args)})"


def _is_scalar(result: Result) -> bool:
    return type(result) is tuple and len(result) == 2 and result[1] == ()


def _scalars_in(operand: Operand) -> list[Value]:
    if type(operand) is Construct:
        return values_in(operand) if operand.maker is Scalar else _scalars_in(operand.parts)
    return [x for part in operand for x in _scalars_in(part)] if type(operand) is tuple else []


def _ufunc_of(call: NumpyCall) -> np.ufunc | None:
    """The elementwise ufunc that a call amounts to, if it has one result and no options."""
    ufunc: Any = _UFUNCS.get(call.routine, call.routine)
    is_elementwise = isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1
    return ufunc if is_elementwise and not call.keywords else None


def _in_place(call: NumpyCall, result: Result, temporaries: set[Value]) -> NumpyCall:
    """Write a large result over an operand that nothing else uses."""
    array_type = result.type if type(result) is Value else None
    if not (array_type and array_type.device < 0 and (ufunc := _ufunc_of(call))):
        return call
    if math.prod(array_type.shape) * array_type.dtype.itemsize >= _MIN_REUSED_BYTES:
        for x in call.args:
            if type(x) is Value and x in temporaries and x.type == array_type:
                return NumpyCall(ufunc, call.args, {"out": x})
    return call


def inlined(block: Block) -> dict[Instruction, Expression]:
    """An expression for each instruction that calls NumPy."""
    calls = {x: call for x in block.instructions if (call := numpy_call_of(x))}
    uses, as_scalar = block.use_counts(), collections.Counter(_scalars_in(operands_of(calls)))
    unboxed: set[Value] = set()  # these hold the scalar itself, since nothing needs its array
    temporaries: set[Value] = set()
    expressions = {}
    for instruction, call in calls.items():
        emitter, target = _Emitter(unboxed), instruction.result
        text = emitter.call(_in_place(call, target, temporaries))
        if instruction.function is array_fill:
            text = f"({text}, {emitter.value(instruction.operands[0])})[1]"
        elif not is_call(instruction, array_call):
            target = Constant(True)  # whatever a write returns is dropped
        elif _is_scalar(target):
            target = values_in(target)[0]
            if uses[target] == as_scalar[target] and not effects.may_change_shape(instruction):
                unboxed.add(target)
            else:
                text = f"{emitter.name(np.asarray)}({text})"
        elif type(target) is tuple and any(type(part) is tuple for part in target):
            text = f"{emitter.name(boxed)}({text})"
        elif type(target) is Value and target.viewed is None and uses[target] == 1:
            is_new = _ufunc_of(call) or call.routine in (operator.pow, operator.matmul)
            temporaries.update([target] if is_new else [])
        expressions[instruction] = Expression(text, tuple(emitter.operands), target)
    return expressions

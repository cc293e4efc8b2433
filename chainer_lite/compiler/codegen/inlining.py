"""NumPy's calls as the Python expressions that the function had, so that they cost no more."""

from __future__ import annotations

import collections
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.compiler import effects
from chainer_lite.compiler.effects import NumpyCall, is_call, numpy_call_of
from chainer_lite.compiler.ir import Built, Constant, Slot, Step, Template, make_list, slots_in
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
    """In `text`, `{0}`, `{1}` and so on are the operands. Its value is assigned to `result`."""

    text: str
    operands: tuple[Any, ...]
    result: Template


class _Emitter:
    def __init__(self, unboxed: set[Slot]) -> None:
        self.operands: list[Any] = []
        self._unboxed = unboxed

    def name(self, operand: Any) -> str:
        self.operands.append(operand)
        return f"{{{len(self.operands) - 1}}}"

    def _listed(self, templates: tuple[Template, ...]) -> str:
        return "".join([self.value(part) + ", " for part in templates])

    def value(self, template: Template) -> str:
        if type(template) is tuple:
            return f"({self._listed(template)})"
        if type(template) is not Built:
            return self.name(template)
        if template.maker is Scalar:
            array = template.parts[0]
            return self.name(array) + ("" if array in self._unboxed else "[()]")
        if template.maker is make_list:
            return f"[{self._listed(template.parts)}]"
        maker = slice if template.maker is Slice else template.maker
        return f"{self.name(maker)}({self._listed(template.parts)})"

    def call(self, call: NumpyCall) -> str:
        routine, args = call.routine, list(map(self.value, call.args))
        if routine in _PATTERNS:
            return _PATTERNS[routine].format(*args)
        if routine is getattr:
            return f"{args[0]}.{call.args[1].value}"
        function = f"{args.pop(0)}.{routine}" if isinstance(routine, str) else self.name(routine)
        args += [f"{name}={self.value(value)}" for name, value in call.keywords.items()]
        return f"{function}({', '.join(args)})"


def _is_scalar(result: Template) -> bool:
    return type(result) is tuple and len(result) == 2 and result[1] == ()


def _scalars_in(template: Template) -> list[Slot]:
    if type(template) is Built:
        return slots_in(template) if template.maker is Scalar else _scalars_in(template.parts)
    return [x for part in template for x in _scalars_in(part)] if type(template) is tuple else []


def _ufunc_of(call: NumpyCall) -> np.ufunc | None:
    """The elementwise ufunc that a call amounts to, if it has one result and no options."""
    ufunc: Any = _UFUNCS.get(call.routine, call.routine)
    is_plain = isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1
    return ufunc if is_plain and not call.keywords else None


def _in_place(call: NumpyCall, result: Template, temporaries: set[Slot]) -> NumpyCall:
    """Write a large result over an operand that nothing else uses."""
    layout = result.layout if type(result) is Slot else None
    if not (layout and layout.device < 0 and (ufunc := _ufunc_of(call))):
        return call
    if math.prod(layout.shape) * layout.dtype.itemsize >= _MIN_REUSED_BYTES:
        for x in call.args:
            if type(x) is Slot and x in temporaries and x.layout == layout:
                return NumpyCall(ufunc, call.args, {"out": x})
    return call


def inlined(steps: list[Step], result: Template) -> dict[Step, Expression]:
    """An expression for each step that calls NumPy."""
    calls = {step: call for step in steps if (call := numpy_call_of(step))}
    uses = collections.Counter(slots_in((*[step.arguments for step in steps], result)))
    as_scalar = collections.Counter(_scalars_in(tuple([step.arguments for step in calls])))
    unboxed: set[Slot] = set()  # these hold the scalar itself, since nothing needs its array
    temporaries: set[Slot] = set()
    expressions = {}
    for step, call in calls.items():
        emitter, target = _Emitter(unboxed), step.result
        text = emitter.call(_in_place(call, target, temporaries))
        if step.function is array_fill:
            text = f"({text}, {emitter.value(step.arguments[0])})[1]"
        elif not is_call(step, array_call):
            target = Constant(True)  # whatever a write returns is dropped
        elif _is_scalar(target):
            target = target[0]
            if uses[target] == as_scalar[target] and not effects.may_change_shape(step):
                unboxed.add(target)
            else:
                text = f"{emitter.name(np.asarray)}({text})"
        elif type(target) is tuple and any(type(part) is tuple for part in target):
            text = f"{emitter.name(boxed)}({text})"
        elif type(target) is Slot and target.viewed is None and uses[target] == 1:
            is_new = _ufunc_of(call) or call.routine in (operator.pow, operator.matmul)
            temporaries.update([target] if is_new else [])
        expressions[step] = Expression(text, tuple(emitter.operands), target)
    return expressions

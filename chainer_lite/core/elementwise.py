"""Ops that are one formula, applied to each element."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_float
from chainer_lite.core.checks import dtype_mismatch, not_float
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.op import Gradients, Op, Wanted
from chainer_lite.core.ops.shaping import SumTo
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.kernels.formulas.formula import Formula, trace
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import Term, derivative, in_order, operand, substitute


class Differentiable:
    """A formula with its gradients, which are formulas too, and so on to any order.

    Each gradient's arrays are the output's gradient, the retained inputs, and the output if that
    is retained. What is retained is what the gradients mention.
    """

    def __init__(self, source: Source, grad: Callable[..., Any] | None = None, order: int = 0):
        self.formula = Formula(source)
        self._order = order
        self._gy, self._y = (operand(name + str(order or "")) for name in ("gy", "y"))
        inputs = [operand(name) for name in source.arrays]
        self._terms = self._derive(inputs) if grad is None else _evaluate(grad)

        mentioned = set(in_order(term for term in self._terms if term is not None))
        self.retained_inputs = tuple(i for i, x in enumerate(inputs) if x in mentioned)
        self.retained_outputs = (0,) if self._y in mentioned else ()
        self.passes_gradient_on = tuple(term is self._gy for term in self._terms)

    def _derive(self, inputs: list[Term]) -> Sequence[Term | None]:
        (result,) = self.formula.source.results
        terms = [derivative(result, x, self._gy) for x in inputs]
        return [None if term is None else substitute(term, {result: self._y}) for term in terms]

    @functools.cached_property
    def gradients(self) -> tuple[Differentiable | None, ...]:
        name, inputs, scalars, _ = self.formula.source
        arrays = (str(self._gy.name), *(inputs[index] for index in self.retained_inputs))
        arrays += (str(self._y.name),) * len(self.retained_outputs)
        return tuple(
            None
            if term is None
            else Differentiable(
                Source(f"{name}_grad", arrays, scalars, (term,)), None, self._order + 1
            )
            for term in self._terms
        )


def _evaluate(grad: Callable[..., Any]) -> Sequence[Term | None]:
    terms = grad(**{name: operand(name) for name in inspect.signature(grad).parameters})
    return terms if isinstance(terms, tuple) else (terms,)


def _python_number(value: Any) -> float:
    return int(value) if isinstance(value, int | np.integer | np.bool_) else float(value)


class Elementwise(Op):
    """An op given by the static method `value`, a formula of terms. Its inputs broadcast.

    The keyword-only parameters of `value` are numbers, which the constructor takes in order. The
    gradient is derived from the formula. Where another form is more accurate or retains less,
    write it as `grad`, whose parameters may be `gy`, `y` and those of `value`.
    """

    value: ClassVar[Callable[..., Term]]
    grad: ClassVar[Callable[..., Any] | None] = None
    accepts_integers: ClassVar[bool] = False
    _rule: Differentiable

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "value" in vars(cls):
            name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", cls.__name__).strip("_").lower()
            cls._rule = rule = Differentiable(trace(cls.value, name), cls.grad)
            cls._retained_inputs, cls._retained_outputs = (
                rule.retained_inputs,
                rule.retained_outputs,
            )
            cls.makes_new_gradients = not any(rule.passes_gradient_on)

    def __init__(self, *scalars: float) -> None:
        for scalar in scalars:
            if type(scalar) is not float:  # a NumPy scalar would impose its dtype
                scalars = tuple(map(_python_number, scalars))
        self.scalars = scalars

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        dtype = inputs[0].dtype
        if dtype.kind != "f":
            self._check_dtypes(inputs)
        for x in inputs:
            if x.dtype is not dtype:
                self._check_dtypes(inputs)
        try:
            return self._rule.formula.evaluate(inputs, self.scalars)
        except ValueError:
            self._check_shapes(inputs)
            raise

    def _check_dtypes(self, inputs: tuple[Array, ...]) -> None:
        op, names, _, _ = self._rule.formula.source
        dtype = inputs[0].dtype
        if not (is_float(dtype) or (self.accepts_integers and dtype.kind in "iu")):
            raise not_float(op, names[0], dtype)
        for name, x in zip(names, inputs, strict=True):
            if x.dtype != dtype:
                raise dtype_mismatch(op, names[0], dtype, name, x.dtype)

    def _check_shapes(self, inputs: tuple[Array, ...]) -> None:
        op, names, _, _ = self._rule.formula.source
        try:
            np.broadcast_shapes(*(x.shape for x in inputs))
        except ValueError:
            shapes = ", ".join(f"{name}: {x.shape}" for name, x in zip(names, inputs, strict=True))
            raise InvalidType(f"{op}: the shapes do not broadcast together ({shapes}).") from None

    def gradients(self, wanted: Wanted, *operands: Operand) -> Gradients:
        rule, inputs, gy = self._rule, self.inputs, operands[0]
        results: list[Operand] = [None] * len(inputs)
        for index in wanted:
            partial = rule.gradients[index]
            if partial is None:
                continue
            if rule.passes_gradient_on[index]:
                gx = gy
            elif isinstance(gy, Variable):
                (gx,) = _Gradient(partial, self.scalars).apply(operands)
            else:
                (gx,) = partial.formula.evaluate(operands, self.scalars)
            shape = inputs[index].shape
            results[index] = gx if gx.shape == shape else SumTo(shape).of(gx)
        return results


class _Gradient(Elementwise):
    """The gradient of an elementwise op, as one node that can be differentiated in turn."""

    accepts_integers = True

    def __init__(self, rule: Differentiable, scalars: tuple[float, ...]) -> None:
        self._rule, self.scalars = rule, scalars
        self._retained_inputs, self._retained_outputs = rule.retained_inputs, rule.retained_outputs

    @property
    def label(self) -> str:
        return self._rule.formula.source.name.title().replace("_", "")

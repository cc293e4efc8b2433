"""Ops that are one formula, applied to each element."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_float
from chainer_lite.core.checks import dtype_mismatch, not_float
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.op import Gradients, Op, Wanted
from chainer_lite.core.ops.shaping import SumTo
from chainer_lite.core.variable import Operand
from chainer_lite.kernels.formulas.differentiable import Differentiable
from chainer_lite.kernels.formulas.formula import trace
from chainer_lite.kernels.formulas.terms import Term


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
    scalars: tuple[float, ...] = ()
    _rule: Differentiable

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "value" in vars(cls):
            name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", cls.__name__).strip("_").lower()
            cls._rule = rule = Differentiable(trace(cls.value, name), cls.grad)
            cls._retained_inputs = rule.retained_inputs
            cls._retained_outputs = rule.retained_outputs
            cls.makes_new_gradients = rule.makes_new_gradients
            if not rule.formula.source.scalars and "__init__" not in vars(cls):
                # This saves a Python call for each application.
                cls.__init__ = object.__init__  # type: ignore[method-assign, assignment]

    def __init__(self, *scalars: float) -> None:
        for scalar in scalars:
            if type(scalar) is not float:  # a NumPy scalar would impose its dtype
                scalars = tuple(map(_python_number, scalars))
        self.scalars = scalars

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        formula = self._rule.formula
        try:
            outputs: tuple[Array, ...] | None = formula.quickly(inputs, self.scalars)
            if outputs is None:
                self._check_dtypes(inputs)
                return formula.evaluate(inputs, self.scalars)
            return outputs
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
        results: list[Operand] = [None] * len(self.inputs)
        for index in wanted:
            if (rule := self._rule.partials[index]) is not None:
                gx = (
                    operands[0] if rule.is_identity else _Gradient(rule, self.scalars).of(*operands)
                )
                shape = self.inputs[index].shape
                results[index] = gx if gx.shape == shape else SumTo(shape).of(gx)
        return results

    def backward_on_arrays(self, wanted: Wanted, grad_outputs: list[Array]) -> Gradients:
        """On small arrays with no broadcast to undo, one call gives all the gradients."""
        rule, inputs, operands = self._rule, self.inputs, grad_outputs
        if rule.is_shift:
            return grad_outputs
        for index in rule.retained_inputs:
            operands.append(inputs[index]._data)
        if rule.retained_outputs:
            operands += self._output_arrays
        count = len(inputs)
        if count == 1 or (count == len(wanted) == 2 and inputs[0].shape == inputs[1].shape):
            results: Gradients | None = rule.all_gradients.quickly(operands, self.scalars)
            if results is not None:
                return results
        return self.gradients(wanted, *operands)


class _Gradient(Elementwise):
    """The gradient of an elementwise op, as one node that can be differentiated in turn."""

    accepts_integers = True

    def __init__(self, rule: Differentiable, scalars: tuple[float, ...]) -> None:
        self._rule, self.scalars = rule, scalars
        self._retained_inputs, self._retained_outputs = rule.retained_inputs, rule.retained_outputs

    @property
    def label(self) -> str:
        return self._rule.formula.source.name.title().replace("_", "")

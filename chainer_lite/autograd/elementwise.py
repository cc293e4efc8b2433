"""Ops that are one formula, applied to each element."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from chainer_lite.autograd.checks import dtype_mismatch, not_float
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.shaping import SumTo
from chainer_lite.autograd.variable import Operand
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_float
from chainer_lite.formulas.expressions import Expr
from chainer_lite.kernels.elementwise.differentiable import Differentiable
from chainer_lite.kernels.elementwise.formula import trace
from chainer_lite.kernels.elementwise.formula_on_numpy import with_shortcut

# On small arrays each Python call counts, so every op gets these two methods with its formula in.
_FORWARD = """\
def formula(self, inputs):
    try:
        [{arrays}] = inputs
        {take_scalars}
        {shortcut}
        return self._evaluate(inputs)
    except ValueError:
        self._check_shapes(inputs)
        raise
"""
_BACKWARD_ON_ARRAYS = """\
def formula(self, wanted, gradient):
    nodes = self.inputs
    {arrays} = gradient{retained}
    if {needs_no_sums}:
        {take_scalars}
        {shortcut}
        if fused := self._rule.fused_gradients:
            return fused.evaluate_any(({arrays},), self.scalars)
    return self.vjp(wanted, {arrays})
"""


def _pass_on(self: Op, wanted: Wanted, gy: Array) -> Gradients:
    return (gy,)


def _python_number(value: Any) -> float:
    return int(value) if isinstance(value, int | np.integer | np.bool_) else float(value)


class Elementwise(Op):
    """An op given by the static method `value`, a formula of terms. Its inputs broadcast.

    The keyword-only parameters of `value` are numbers, which the constructor takes in order. The
    gradient is derived from the formula. Where another form is more accurate or retains less,
    write it as `grad`, whose parameters may be `gy`, `y` and those of `value`.
    """

    value: ClassVar[Callable[..., Expr]]
    grad: ClassVar[Callable[..., Any] | None] = None
    accepts_integers: ClassVar[bool] = False
    scalars: tuple[float, ...] = ()
    _rule: ClassVar[Differentiable]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "value" not in vars(cls):
            if hasattr(cls, "value"):  # a user's subclass, which may not call our `forward`
                cls._prepare()
            return
        cls.forward = Elementwise.forward  # type: ignore[method-assign]  # not a base's formula
        if not cls.value.__code__.co_kwonlyargcount and "__init__" not in vars(cls):
            # This saves a Python call for each application.
            cls.__init__ = object.__init__  # type: ignore[method-assign, assignment]

    def forward(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Runs once, since tracing every formula would slow the import."""
        return self._prepare().forward(self, inputs)

    @classmethod
    def _prepare(cls) -> type[Elementwise]:
        """Return the class that has the formula, with its methods written."""
        owner: type[Elementwise] = next(base for base in cls.__mro__ if "value" in vars(base))
        name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", owner.__name__).strip("_").lower()
        owner._take_rule(Differentiable(trace(owner.value, name), owner.grad))
        return owner

    @classmethod
    def _take_rule(cls, rule: Differentiable) -> None:
        cls._rule = rule
        cls._retained_inputs, cls._retained_outputs = rule.retained_inputs, rule.retained_outputs
        cls.makes_new_gradients = rule.makes_new_gradients
        source = rule.formula.source
        take_scalars = f"[{', '.join(source.scalars)}] = self.scalars" if source.scalars else ""
        retained = [f", nodes[{index}]._data" for index in rule.retained_inputs]
        retained += [", self._output_arrays[0]"] * len(rule.retained_outputs)
        tests = [
            f"nodes[{index}].shape == nodes[0].shape" for index in range(1, len(source.arrays))
        ]
        tests += [f"len(wanted) == {len(source.arrays)}"] if tests else ["True"]
        cls.vjp_on_arrays = with_shortcut(  # type: ignore[method-assign]
            rule.all_gradients,
            _BACKWARD_ON_ARRAYS,
            take_scalars=take_scalars,
            retained="".join(retained),
            needs_no_sums=" and ".join(tests),
        )
        if rule.is_shift:
            cls.vjp_on_arrays = _pass_on  # type: ignore[method-assign]
        cls.forward = with_shortcut(source, _FORWARD, take_scalars=take_scalars)  # type: ignore[method-assign]

    def __init__(self, *scalars: float) -> None:
        for scalar in scalars:
            if type(scalar) is not float:  # a NumPy scalar would impose its dtype
                scalars = tuple(map(_python_number, scalars))
        self.scalars = scalars

    def _evaluate(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        formula, dtype = self._rule.formula, inputs[0].dtype
        op, names, _, _ = formula.source
        if not (is_float(dtype) or (self.accepts_integers and dtype.kind in "iu")):
            raise not_float(op, names[0], dtype)
        for x in inputs:
            if x.dtype != dtype:
                name = names[[each.dtype for each in inputs].index(x.dtype)]
                raise dtype_mismatch(op, names[0], dtype, name, x.dtype)
        return formula.evaluate_any(inputs, self.scalars)

    def _check_shapes(self, inputs: tuple[Array, ...]) -> None:
        op, names, _, _ = self._rule.formula.source
        try:
            np.broadcast_shapes(*(x.shape for x in inputs))
        except ValueError:
            shapes = ", ".join(f"{name}: {x.shape}" for name, x in zip(names, inputs, strict=True))
            raise InvalidType(f"{op}: the shapes do not broadcast together ({shapes}).") from None

    def vjp(self, wanted: Wanted, *operands: Operand) -> Gradients:
        results: list[Operand] = [None] * len(self.inputs)
        for index in wanted:
            if (rule := self._rule.partials[index]) is not None:
                gx = operands[0] if rule.is_identity else _op_of(rule)(*self.scalars).of(*operands)
                shape = self.inputs[index].shape
                results[index] = gx if gx.shape == shape else SumTo(shape).of(gx)
        return results


@functools.cache
def _op_of(gradient: Differentiable) -> type[Elementwise]:
    """The gradient of an elementwise op, as one node that can be differentiated in turn."""
    name = gradient.formula.source.name.title().replace("_", "")
    op: type[Elementwise] = type(name, (Elementwise,), {"accepts_integers": True})
    op._take_rule(gradient)
    return op

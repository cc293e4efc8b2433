"""Ops that are one formula, applied to each element."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar, cast

import numpy as np

from chainer_lite.autograd.checks import dtype_mismatch, not_float
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.shaping import SumTo, aligned, spread_to
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType, is_float
from chainer_lite.formulas.expressions import Expr
from chainer_lite.kernels.elementwise.differentiable import Differentiable
from chainer_lite.kernels.elementwise.formula import trace
from chainer_lite.kernels.elementwise.formula_on_numpy import with_shortcut

# On small arrays each Python call counts, so every op gets these two methods with its formula in.
_COMPUTE_ALL = """\
def formula(self, inputs):
    try:
        [{arrays}] = inputs
        {take_scalars}
        {shortcut}
        return self._evaluate(inputs)
    except ValueError:
        self._check_shapes([x.shape for x in inputs])
        raise
"""
_VJP_ON_ARRAYS = """\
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


def _has_formula(kind: type) -> bool:
    return "value" in vars(kind) or vars(kind).get("grad") is not None


def _python_number(value: Any) -> float:
    return int(value) if isinstance(value, int | np.integer | np.bool_) else float(value)


class Elementwise(Op):
    """An op given by the static method `value`, a formula of terms. Its inputs broadcast.

    The keyword-only parameters of `value` are numbers, which the constructor takes in order. The
    gradient is derived from the formula. Where another form is more accurate or retains less,
    write it as `grad`, whose parameters may be `gy`, `y` and those of `value`.

    It takes complex inputs if its formula is known to be holomorphic.
    """

    value: ClassVar[Callable[..., Expr]]
    grad: ClassVar[Callable[..., Any] | None] = None
    accepts_integers: ClassVar[bool] = False
    scalars = cast("tuple[float, ...]", ())  # its parameters
    _rule: ClassVar[Differentiable]
    _input_names: ClassVar[tuple[str, ...]] = ()  # for messages, where the formula has others

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not (_has_formula(cls) and hasattr(cls, "value")):
            return
        if "_rule" not in vars(cls):  # or it would inherit the method that has a base's formula
            cls._compute_all = Elementwise._compute_all  # type: ignore[method-assign]
        if not cls.value.__code__.co_kwonlyargcount and "__init__" not in vars(cls):
            # This saves a Python call for each application.
            cls.__init__ = object.__init__  # type: ignore[assignment]

    def _compute_all(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        """Trace the formula at its first use, since tracing them all would slow the import."""
        self._prepare()
        return self._compute_all(inputs)

    def compute(self, *inputs: Array) -> Array:
        self._prepare()
        self._check_shapes([x.shape for x in inputs])
        return self._evaluate(inputs)[0]

    @classmethod
    def _prepare(cls) -> None:
        """Write the methods of the class that has the formula."""
        owner: Any = next((base for base in cls.__mro__ if _has_formula(base)), None)
        if owner is not None and vars(owner).get("_compute_all") in (
            None,
            Elementwise._compute_all,
        ):
            name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", owner.__name__).strip("_").lower()
            owner._take_rule(Differentiable(trace(owner.value, name), owner.grad))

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
            _VJP_ON_ARRAYS,
            take_scalars=take_scalars,
            retained="".join(retained),
            needs_no_sums=" and ".join(tests),
        )
        if rule.is_shift:
            cls.vjp_on_arrays = _pass_on  # type: ignore[method-assign]
        cls._compute_all = with_shortcut(source, _COMPUTE_ALL, take_scalars=take_scalars)  # type: ignore[method-assign]

    def __init__(self, *scalars: float) -> None:
        for scalar in scalars:
            if type(scalar) is not float:  # a NumPy scalar would impose its dtype
                scalars = tuple(map(_python_number, scalars))
        self.scalars = scalars

    @property
    def parameters(self) -> dict[str, Any]:
        self._prepare()
        return dict(zip(self._rule.formula.source.scalars, self.scalars, strict=True))

    def _evaluate(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        formula, dtype = self._rule.formula, inputs[0].dtype
        op, names, _, _ = formula.source
        if not (is_float(dtype) or self._also_takes(dtype)):
            raise not_float(op, names[0], dtype)
        for x in inputs:
            if x.dtype != dtype:
                name = names[[each.dtype for each in inputs].index(x.dtype)]
                raise dtype_mismatch(op, names[0], dtype, name, x.dtype)
        return formula.evaluate_any(inputs, self.scalars)

    def _also_takes(self, dtype: DType) -> bool:
        if dtype.kind == "c":
            return self._rule.takes_complex
        return self.accepts_integers and dtype.kind in "iu"

    def _check_shapes(self, shapes: list[Shape]) -> None:
        source = self._rule.formula.source
        op, names = source.name, self._input_names or source.arrays
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            listed = ", ".join(f"{x}: {shape}" for x, shape in zip(names, shapes, strict=True))
            raise InvalidType(f"{op}: the shapes do not broadcast together ({listed}).") from None

    def vjp(self, wanted: Wanted, *operands: Operand) -> Gradients:
        results: list[Operand | None] = [None] * len(self.inputs)
        for index in wanted:
            if (gx := self.unsummed(index, *operands)) is not None:
                shape = self.inputs[index].shape
                results[index] = gx if gx.shape == shape else SumTo(shape).of(gx)
        return results

    def unsummed(self, index: int, gy: Operand, *retained: Operand) -> Operand | None:
        """An input's gradient in the output's shape."""
        if (rule := self._rule.partials[index]) is None:
            return None
        return gy if rule.is_identity else _op_of(rule)(*self.scalars).of(gy, *retained)

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        """Apply the gradients' formulas to the tangents, since the Jacobian is diagonal."""
        total = None
        for t, rule in zip(tangents, self._rule.partials, strict=True):
            if t is not None and rule is not None:
                term = t if rule.is_identity else _op_of(rule)(*self.scalars).of(t, *retained)
                total = term if total is None else total + term
        return None if total is None else spread_to(total, self._only_output().shape)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        inputs = aligned(inputs, axes)
        shape = _broadcast_shape(self, inputs, axes)
        return spread_to(self.fresh().apply(inputs)[0], shape)  # a formula may ignore an input


def _broadcast_shape(op: Elementwise, inputs: Inputs, axes: BatchAxes) -> Shape:
    shapes = {x.shape for x in inputs}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        op._prepare()
        op._check_shapes([x.shape[axis == 0 :] for x, axis in zip(inputs, axes, strict=True)])
        raise


@functools.lru_cache(maxsize=2048)
def _op_of(gradient: Differentiable) -> type[Elementwise]:
    """The gradient of an elementwise op, as one node that can be differentiated in turn."""
    name = gradient.formula.source.name.title().replace("_", "")
    op: type[Elementwise] = type(
        name, (Elementwise,), {"accepts_integers": True, "__module__": __name__}
    )
    op._take_rule(gradient)
    return op

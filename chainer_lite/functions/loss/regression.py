"""Losses of the difference between a prediction and its target."""

from __future__ import annotations

from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.lengths import Length
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.configuration import no_backprop_mode
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.loss.totals import alike_inputs, total, widened
from chainer_lite.functions.math.arithmetic import SquaredDifference
from chainer_lite.functions.operands import as_number


class AbsoluteError(Length, Elementwise):
    @staticmethod
    def value(x0: Expr, x1: Expr) -> Expr:
        return m.absolute(x0 - x1)

    def displacements(self, *inputs: Variable) -> tuple[Variable, Variable]:
        x0, x1 = inputs
        return x0 - x1, x1 - x0

    def zero_pattern(self) -> Variable:
        with no_backprop_mode():
            return self.displacements(*self.get_retained_inputs())[0]


def absolute_error(x0: Operand, x1: Operand) -> Variable:
    """`|x0 - x1|`, for inputs of one shape. Where they are equal the gradient is 0."""
    return AbsoluteError().apply(alike_inputs("absolute_error", x0=x0, x1=x1))[0]


def squared_error(x0: Operand, x1: Operand) -> Variable:
    """`(x0 - x1) ** 2`, for inputs of one shape."""
    return SquaredDifference().apply(alike_inputs("squared_error", x0=x0, x1=x1))[0]


def mean_absolute_error(x0: Operand, x1: Operand) -> Variable:
    """The mean of `|x0 - x1|` over all elements, or 0 if there are none."""
    x0, x1 = alike_inputs("mean_absolute_error", x0=x0, x1=x1)
    return total(AbsoluteError().apply(widened(x0, x1))[0], x0.dtype, x0.size)


def mean_squared_error(x0: Operand, x1: Operand) -> Variable:
    """The mean of `(x0 - x1) ** 2` over all elements, or 0 if there are none."""
    x0, x1 = alike_inputs("mean_squared_error", x0=x0, x1=x1)
    return total(SquaredDifference().apply(widened(x0, x1))[0], x0.dtype, x0.size)


def _clipped(error: Expr, delta: Expr) -> Expr:
    return m.minimum(m.maximum(error, -delta), delta)


class HuberLoss(Elementwise):
    @staticmethod
    def value(x: Expr, t: Expr, *, delta: Expr) -> Expr:
        slope = _clipped(x - t, delta)
        return slope * (x - t - 0.5 * slope)

    @staticmethod
    def grad(gy: Expr, x: Expr, t: Expr, delta: Expr) -> tuple[Expr, Expr]:
        gx = gy * _clipped(x - t, delta)
        return gx, -gx


def huber_loss(
    x: Operand, t: Operand, delta: float, reduce: str = "sum_along_second_axis"
) -> Variable:
    """Half the squared error up to `|x - t| = delta`, and beyond that a line of slope `delta`.

    The losses are summed over axis 1, unless `reduce` is 'no'.
    """
    op = "huber_loss"
    x, t = alike_inputs(op, x=x, t=t)
    check_choice(op, "reduce", reduce, "sum_along_second_axis", "no")
    delta = as_number(op, "delta", delta)
    if not delta >= 0:
        raise InvalidType(f"{op}: delta must be at least 0, but is {delta}.")
    if reduce == "no":
        return HuberLoss(delta).apply((x, t))[0]
    if x.ndim < 2:
        raise InvalidType(
            f"{op}: x has shape {x.shape}, so it has no second axis to sum along. Pass reduce='no'."
        )
    return total(HuberLoss(delta).apply(widened(x, t))[0], x.dtype, axis=1)

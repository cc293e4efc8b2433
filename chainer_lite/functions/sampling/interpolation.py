"""Bilinear interpolation at given positions, with its adjoint and their slopes.

Between pixels it is linear in each coordinate, so these two ops give derivatives of every order.
"""

from __future__ import annotations

from chainer_lite.autograd.batching.rules import (
    all_batched,
    folded,
    folded_into,
    moved,
    unfolded,
    unfolded_from,
)
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import Mul, sum_of
from chainer_lite.autograd.ops.shaping import SumTo, cast, spread_to
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.interpolation import points
from chainer_lite.kernels.interpolation.corners import NO_SLOPES, Slopes


def _steeper(slopes: Slopes) -> list[tuple[int, Slopes]]:
    """The inputs v (1) and u (2) by which the derivative is not zero, and its slopes for each."""
    both = [(1, (True, slopes[1])), (2, (slopes[0], True))]
    return [(index, steeper) for index, steeper in both if not slopes[index - 1]]


def _position_gradients(
    wanted: Wanted, slopes: Slopes, x: Operand, y: Operand, v: Operand, u: Operand
) -> list[Operand | None]:
    """The gradients by v and u of `sum(y * Interpolate(slopes)(x, v, u))`."""
    gradients: list[Operand | None] = [None, None]
    for index, steeper in _steeper(slopes):
        if index in wanted:
            change = Mul().of(y, Interpolate(steeper).of(x, v, u))
            gradients[index - 1] = SumTo((v, u)[index - 1].shape).of(change)
    return gradients


def _with_examples_as_images(op: Op, inputs: Inputs, axes: BatchAxes) -> Variable:
    x, v, u = all_batched(inputs, axes)
    v, u = (folded(spread_to(at, x.shape[:2] + at.shape[2:])) for at in (v, u))
    return unfolded(op.of(folded(x), v, u), x.shape[:2])


def _with_examples_as_channels(op: Op, x: Variable, v: Variable, u: Variable) -> Variable:
    y = op.of(folded_into(x, 1), v, u)
    return unfolded_from(y, x.shape[:3] + y.shape[2:], 1)


class Interpolate(Op):
    """Images read at the rows v and the columns u, or with `slopes` a derivative by those."""

    slopes: Slopes
    positions_are_fixed: bool = False

    makes_new_gradients = True

    def __post_init__(self) -> None:
        # Only the derivatives by the positions need x.
        self._retained_inputs = (1, 2) if self.positions_are_fixed else (1, 2, 0)

    def compute(self, x: Array, v: Array, u: Array) -> Array:
        return points.interpolate(x, v, u, self.slopes)

    def vjp(self, wanted: Wanted, gy: Operand, v: Operand, u: Operand, *x: Operand) -> Gradients:
        gx = Splat(self.slopes, self.inputs[0].shape[2:]).of(gy, v, u) if 0 in wanted else None
        if self.positions_are_fixed:
            return gx, None, None
        return gx, *_position_gradients(wanted, self.slopes, x[0], gy, v, u)

    def jvp(self, tangents: Tangents, v: Variable, u: Variable, *x: Variable) -> RuleResult:
        by_positions = [
            Interpolate(steeper).of(x[0], v, u) * tangents[index]
            for index, steeper in _steeper(self.slopes)
            if tangents[index] is not None
        ]
        tx = tangents[0]
        return sum_of(None if tx is None else self.fresh().of(tx, v, u), *by_positions)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        (x, v, u), op = inputs, self.fresh()
        if 0 not in axes[1:]:
            return _with_examples_as_channels(op, x, v, u)
        if axes[0] == 0:
            return _with_examples_as_images(op, inputs, axes)
        # The images are shared, so the examples are only more points.
        v, u = (moved(at, 0, 2) for at in all_batched(inputs[1:], axes[1:]))
        return moved(op.of(x, v, u), 2, 0)


class Splat(Op):
    """The adjoint of `Interpolate`: each value is shared out to the pixels around its position."""

    slopes: Slopes
    size: Shape

    _retained_inputs = (0, 1, 2)
    makes_new_gradients = True

    def compute(self, y: Array, v: Array, u: Array) -> Array:
        return points.splat(y, v, u, self.slopes, self.size)

    def vjp(self, wanted: Wanted, gx: Operand, y: Operand, v: Operand, u: Operand) -> Gradients:
        gy = Interpolate(self.slopes).of(gx, v, u) if 0 in wanted else None
        return gy, *_position_gradients(wanted, self.slopes, gx, y, v, u)

    def jvp(self, tangents: Tangents, y: Variable, v: Variable, u: Variable) -> RuleResult:
        by_positions = [
            Splat(steeper, self.size).of(y * tangents[index], v, u)
            for index, steeper in _steeper(self.slopes)
            if tangents[index] is not None
        ]
        ty = tangents[0]
        return sum_of(None if ty is None else self.fresh().of(ty, v, u), *by_positions)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        if 0 not in axes[1:]:
            return _with_examples_as_channels(self.fresh(), *inputs)
        return _with_examples_as_images(self.fresh(), inputs, axes)


def interpolate(x: Variable, v: Operand, u: Operand) -> Variable:
    """Read images, which are surrounded by zeros, at the rows v and the columns u.

    v and u have the working dtype of x, and broadcast together to (batch or 1, 1, *points).
    """
    return cast(Interpolate(NO_SLOPES).apply((cast(x, working_dtype(x.dtype)), v, u))[0], x.dtype)

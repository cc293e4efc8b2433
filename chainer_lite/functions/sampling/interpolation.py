"""Bilinear interpolation at given positions, with its adjoint and their slopes.

Between pixels it is linear in each coordinate, so these two ops give derivatives of every order.
"""

from __future__ import annotations

from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Mul
from chainer_lite.autograd.ops.shaping import SumTo, cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.interpolation import points
from chainer_lite.kernels.interpolation.corners import NO_SLOPES, Slopes


def _position_gradients(
    wanted: Wanted, slopes: Slopes, x: Operand, y: Operand, v: Operand, u: Operand
) -> list[Operand]:
    """The gradients by v and u of `sum(y * Interpolate(slopes)(x, v, u))`."""
    gradients: list[Operand] = [None, None]
    for axis, steeper in enumerate([(True, slopes[1]), (slopes[0], True)]):
        if axis + 1 in wanted and not slopes[axis]:
            change = Mul().of(y, Interpolate(steeper).of(x, v, u))
            gradients[axis] = SumTo((v, u)[axis].shape).of(change)
    return gradients


class Interpolate(Op):
    _retained_inputs: Shape = (1, 2, 0)
    makes_new_gradients = True

    def __init__(self, slopes: Slopes, positions_are_fixed: bool = False) -> None:
        self.slopes = slopes
        if positions_are_fixed:  # only their gradients need x
            self._retained_inputs = (1, 2)

    def compute(self, x: Array, v: Array, u: Array) -> Array:
        return points.interpolate(x, v, u, self.slopes)

    def vjp(
        self, wanted: Wanted, gy: Operand, v: Operand, u: Operand, x: Operand = None
    ) -> Gradients:
        gx = Splat(self.slopes, self.inputs[0].shape[2:]).of(gy, v, u) if 0 in wanted else None
        return gx, *_position_gradients(wanted, self.slopes, x, gy, v, u)


class Splat(Op):
    _retained_inputs = (0, 1, 2)
    makes_new_gradients = True

    def __init__(self, slopes: Slopes, size: Shape) -> None:
        self.slopes = slopes
        self.size = size

    def compute(self, y: Array, v: Array, u: Array) -> Array:
        return points.splat(y, v, u, self.slopes, self.size)

    def vjp(self, wanted: Wanted, gx: Operand, y: Operand, v: Operand, u: Operand) -> Gradients:
        gy = Interpolate(self.slopes).of(gx, v, u) if 0 in wanted else None
        return gy, *_position_gradients(wanted, self.slopes, gx, y, v, u)


def interpolate(x: Variable, v: Operand, u: Operand) -> Variable:
    """Read images, which are surrounded by zeros, at the rows v and the columns u.

    Those have the working dtype of x, and broadcast together to (batch or 1, 1, *points).
    """
    are_fixed = not any(isinstance(axis, Variable) and axis.requires_grad for axis in (v, u))
    (y,) = Interpolate(NO_SLOPES, are_fixed).apply((cast(x, working_dtype(x.dtype)), v, u))
    return cast(y, x.dtype)

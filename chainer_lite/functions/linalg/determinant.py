"""Determinants, whose derivatives of every order hold at singular matrices too."""

from __future__ import annotations

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.rules import all_batched, as_a_stack
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import Mul, sum_of
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import Reshape, SumTo, aligned
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.linalg.linear_algebra import square_input
from chainer_lite.functions.linalg.matrices import (
    MatrixOp,
    inner_product,
)
from chainer_lite.functions.operands import apply_widely
from chainer_lite.kernels.linalg import determinant as kernels


class Det(Op):
    _retained_inputs = (0,)
    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, a: Array) -> Array:
        return kernels.determinant(a)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand) -> Gradients:
        return (Mul().of(Cofactors().of(a), Reshape((*gy.shape, 1, 1)).of(gy)),)

    def jvp(self, tangents: Tangents, a: Variable) -> RuleResult:
        return inner_product(Cofactors().of(a), tangents[0])


class Cofactors(MatrixOp):
    """The gradient of the determinant. Second derivatives are symmetric, so its rules are alike."""

    _retained_inputs = (0,)

    def compute(self, a: Array) -> Array:
        return kernels.cofactors(a)

    def vjp(self, wanted: Wanted, gy: Variable, a: Variable) -> Gradients:
        return (CofactorChange().of(a, gy),)

    def jvp(self, tangents: Tangents, a: Variable) -> RuleResult:
        return CofactorChange().of(a, tangents[0])


class CofactorChange(MatrixOp):
    """The derivative of the cofactors along a direction, to whose shape a broadcasts."""

    _retained_inputs = (0, 1)

    def compute(self, a: Array, direction: Array) -> Array:
        return kernels.cofactor_change(a, direction)

    def vjp(self, wanted: Wanted, gy: Variable, a: Variable, direction: Variable) -> Gradients:
        return (
            SumTo(a.shape).of(_third_derivative(a, direction, gy)) if 0 in wanted else None,
            CofactorChange().of(a, gy) if 1 in wanted else None,
        )

    def jvp(self, tangents: Tangents, a: Variable, direction: Variable) -> RuleResult:
        ta, t_direction = tangents
        return sum_of(
            None if ta is None else _third_derivative(a, direction, ta),
            None if t_direction is None else CofactorChange().of(a, t_direction),
        )

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        """A shared matrix is decomposed once for all the directions."""
        direction = all_batched(inputs, axes)[1]
        return CofactorChange().apply(aligned((inputs[0], direction), (axes[0], 0)))


def _third_derivative(a: Variable, first: Variable, second: Variable) -> Variable:
    """The change of the cofactors along two directions.

    A determinant is linear in each row. So its change along `second` is a sum of n determinants,
    each of `a` with one row taken from `second`, and those are differentiated twice.
    """
    with device_context("det", (a,)):
        kept = as_variable(kernels.other_rows(underlying_array(a)))
    a, first, second = (x[..., None, :, :] for x in (a, first, second))
    changes = CofactorChange().of(a * kept + second * (1 - kept), first * kept) * kept
    return Sum((changes.ndim - 3,), keepdims=False).of(changes)


def det(a: Operand) -> Variable:
    """The determinant of a matrix, (n, n). It can be differentiated at singular matrices too."""
    return apply_widely(Det(), square_input("det", a))


def batch_det(a: Operand) -> Variable:
    """`det` of each matrix of a, (batch, n, n), as a vector."""
    return apply_widely(Det(), square_input("batch_det", a, batched=True))

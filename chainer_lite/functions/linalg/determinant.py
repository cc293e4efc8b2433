"""Determinants, whose derivatives of every order hold at singular matrices too."""

from __future__ import annotations

from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Add, Mul, SubFromConstant
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import Reshape
from chainer_lite.autograd.variable import Operand, Variable, as_array
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.linalg.linear_algebra import square_input
from chainer_lite.functions.operands import apply_widely
from chainer_lite.kernels.linalg import determinant as kernels


class Det(Op):
    _retained_inputs = (0,)
    makes_new_gradients = True

    def compute(self, a: Array) -> Array:
        return kernels.determinant(a)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand) -> Gradients:
        return (Mul().of(Cofactors().of(a), Reshape((*gy.shape, 1, 1)).of(gy)),)


class Cofactors(Op):
    _retained_inputs = (0,)

    def compute(self, a: Array) -> Array:
        return kernels.cofactors(a)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand) -> Gradients:
        return (CofactorChange().of(a, gy),)  # second derivatives are symmetric


class CofactorChange(Op):
    _retained_inputs = (0, 1)

    def compute(self, a: Array, direction: Array) -> Array:
        return kernels.cofactor_change(a, direction)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, direction: Operand) -> Gradients:
        return (
            _third_derivative(a, direction, gy) if 0 in wanted else None,
            CofactorChange().of(a, gy) if 1 in wanted else None,
        )


def _third_derivative(a: Operand, first: Operand, second: Operand) -> Operand:
    """A determinant is linear in each row. So its change along `second` is a sum of n
    determinants, each of `a` with one row taken from `second`, and those are differentiated twice.
    """
    kept = kernels.other_rows(as_array(a))
    spread = (*a.shape[:-2], 1, *a.shape[-2:])
    a, first, second = (Reshape(spread).of(x) for x in (a, first, second))
    mixed = Add().of(Mul().of(a, kept), Mul().of(second, SubFromConstant(1).of(kept)))
    changes = Mul().of(CofactorChange().of(mixed, Mul().of(first, kept)), kept)
    return Sum((changes.ndim - 3,), keepdims=False).of(changes)


def det(a: Operand) -> Variable:
    """The determinant of a square matrix. It can be differentiated at singular matrices too."""
    return apply_widely(Det(), square_input("det", a))


def batch_det(a: Operand) -> Variable:
    """`det` of each matrix of a, (batch, n, n), as a vector."""
    return apply_widely(Det(), square_input("batch_det", a, batched=True))

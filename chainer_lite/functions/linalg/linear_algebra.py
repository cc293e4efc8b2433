"""Inverses, the op that solves linear systems, and the Cholesky factor."""

from __future__ import annotations

import numpy as np

from chainer_lite.autograd.checks import check_same_dtype, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Add, MulConstant, Neg
from chainer_lite.autograd.ops.products import MatMul
from chainer_lite.autograd.ops.shaping import SumTo, Transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.operands import apply_widely
from chainer_lite.kernels.linalg import linear_algebra as kernels


def square_input(op: str, a: Operand, batched: bool = False) -> Variable:
    matrix = float_input(op, "a", a)
    if matrix.ndim != 2 + batched or matrix.shape[-1] != matrix.shape[-2]:
        layout = "(batch, n, n)" if batched else "(n, n)"
        raise InvalidType(f"{op}: a must have shape {layout}, but has shape {matrix.shape}.")
    return matrix


class Inv(Op):
    _retained_outputs = (0,)
    makes_new_gradients = True

    def compute(self, a: Array) -> Array:
        return kernels.inverse(a)

    def vjp(self, wanted: Wanted, gy: Operand, y: Operand) -> Gradients:
        return (Neg().of(MatMul(transb=True).of(MatMul(transa=True).of(y, gy), y)),)


def inv(a: Operand) -> Variable:
    """The inverse of a square matrix.

    A singular one raises `numpy.linalg.LinAlgError`, a ValueError. On a GPU it does so only in
    debug mode, and otherwise gives a meaningless result.
    """
    return apply_widely(Inv(), square_input("inv", a))


def batch_inv(a: Operand) -> Variable:
    """`inv` of each matrix of a, (batch, n, n)."""
    return apply_widely(Inv(), square_input("batch_inv", a, batched=True))


class Triangle(Op):
    """One triangle of each matrix, with the diagonal scaled. It is its own adjoint."""

    def __init__(self, lower: bool, diagonal_weight: float = 1, offset: int = 0) -> None:
        self.lower = lower
        self.diagonal_weight = diagonal_weight
        self.offset = offset

    def compute(self, a: Array) -> Array:
        return kernels.triangle(a, self.lower, self.diagonal_weight, self.offset)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Triangle(self.lower, self.diagonal_weight, self.offset).of(gy),)


class Solve(Op):
    """Unless `lower` is None, only that triangle of a is read."""

    _retained_inputs = _retained_outputs = (0,)

    def __init__(self, transposed: bool, lower: bool | None = None) -> None:
        self.transposed = transposed
        self.lower = lower

    def compute(self, a: Array, b: Array) -> Array:
        if self.lower is None:
            return kernels.solve(a, b, self.transposed)
        return kernels.solve_triangular(a, b, self.lower, self.transposed)

    def vjp(self, wanted: Wanted, gx: Operand, a: Operand, x: Operand) -> Gradients:
        ga, gb = None, Solve(not self.transposed, self.lower).of(a, gx)
        if 0 in wanted:
            outer = MatMul(transb=True).of(*((x, gb) if self.transposed else (gb, x)))
            ga = Neg().of(SumTo(a.shape).of(outer))
            ga = ga if self.lower is None else Triangle(self.lower).of(ga)
        return ga, SumTo(self.inputs[1].shape).of(gb) if 1 in wanted else None


def check_stacks_broadcast(op: str, a: Variable, b: Variable) -> None:
    try:
        np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InvalidType(
            f"{op}: the leading axes do not broadcast (a: {a.shape}, b: {b.shape})."
        ) from None


def solve_triangular(
    a: Operand, b: Operand, lower: bool = True, transposed: bool = False
) -> Variable:
    """The x for which `a @ x` is b, or `a.T @ x` if `transposed`.

    a is (..., n, n), and only its lower or upper triangle is read. b is (..., n, k). The leading
    axes broadcast. Many right-hand sides for one matrix are cheapest as columns of b.
    """
    op = "solve_triangular"
    a, b = float_input(op, "a", a), float_input(op, "b", b)
    check_same_dtype(op, a=a, b=b)
    shapes = f"a: {a.shape}, b: {b.shape}"
    if b.ndim < 2 or a.shape[-2:] != (b.shape[-2],) * 2:
        raise InvalidType(f"{op}: a must be (..., n, n) and b (..., n, k) ({shapes}).")
    check_stacks_broadcast(op, a, b)
    return apply_widely(Solve(transposed, bool(lower)), a, b)


class Cholesky(Op):
    _retained_outputs = (0,)
    makes_new_gradients = True

    def compute(self, a: Array) -> Array:
        return kernels.cholesky(a)

    def vjp(self, wanted: Wanted, gy: Operand, y: Operand) -> Gradients:
        # Murray 2016, "Differentiation of the Cholesky decomposition".
        ga = Triangle(lower=True, diagonal_weight=0.5).of(MatMul(transa=True).of(y, gy))
        for _ in ("from the left", "from the right"):
            ga = Transpose((1, 0)).of(Solve(transposed=True, lower=True).of(y, ga))
        return (MulConstant(0.5).of(Add().of(ga, Transpose((1, 0)).of(ga))),)


def cholesky(a: Operand) -> Variable:
    """The lower triangular L for which `L @ L.T` is the symmetric, positive definite matrix a.

    Only the lower triangle of a is read, and its gradient is symmetric. A matrix that is not
    positive definite raises `numpy.linalg.LinAlgError`; on a GPU outside debug mode it gives NaN.
    """
    return apply_widely(Cholesky(), square_input("cholesky", a))

"""Inverses, the op that solves linear systems, and the Cholesky factor."""

from __future__ import annotations

import numpy as np

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.rules import as_a_stack, moved
from chainer_lite.autograd.checks import check_same_dtype, float_input, inexact_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import Neg, sum_of
from chainer_lite.autograd.ops.products import MatMul
from chainer_lite.autograd.ops.shaping import Reshape, SumTo, aligned
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.linalg.matrices import (
    MatrixOp,
    adjoint,
    hermitian_part,
    transposed,
)
from chainer_lite.functions.operands import apply_widely
from chainer_lite.kernels.linalg import linear_algebra as kernels


def square_input(op: str, a: Operand, batched: bool = False) -> Variable:
    matrix = in_float32(inexact_input(op, "a", a))
    if matrix.ndim != 2 + batched or matrix.shape[-1] != matrix.shape[-2]:
        layout = "(batch, n, n)" if batched else "(n, n)"
        raise InvalidType(f"{op}: a must have shape {layout}, but has shape {matrix.shape}.")
    return matrix


class Inv(Op):
    _retained_outputs = (0,)
    makes_new_gradients = True
    batch = as_a_stack

    def compute(self, a: Array) -> Array:
        return kernels.inverse(a)

    def vjp(self, wanted: Wanted, gy: Operand, y: Operand) -> Gradients:
        return (Neg().of(MatMul(transb=True).of(MatMul(transa=True).of(y, gy), y)),)

    def jvp(self, tangents: Tangents, y: Variable) -> RuleResult:
        t: Variable = tangents[0]
        return -(y @ t @ y)


def inv(a: Operand) -> Variable:
    """The inverse of a matrix, (n, n).

    A singular one raises `numpy.linalg.LinAlgError`, a ValueError. On a GPU it does so only in
    debug mode, and otherwise gives a meaningless result.
    """
    return apply_widely(Inv(), square_input("inv", a))


def batch_inv(a: Operand) -> Variable:
    """`inv` of each matrix of a, (batch, n, n)."""
    return apply_widely(Inv(), square_input("batch_inv", a, batched=True))


class Triangle(LinearOp):
    """One triangle of each matrix, with the diagonal scaled. It is its own adjoint."""

    lower: bool
    diagonal_weight: float = 1
    offset: int = 0
    batch = as_a_stack

    def compute(self, a: Array) -> Array:
        offset = max(-a.shape[-2], min(self.offset, a.shape[-1]))  # CuPy keeps it in 32 bits
        return kernels.triangle(a, self.lower, self.diagonal_weight, offset)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Triangle(self.lower, self.diagonal_weight, self.offset).of(gy),)


def mirrored(a: Variable, lower: bool, hermitian: bool = True) -> Variable:
    """The Hermitian or symmetric matrices that one triangle of each of a stands for."""
    half = Triangle(lower, 0.5).of(a)
    return half + (adjoint(half) if hermitian else transposed(half))


class Solve(Op):
    """The x for which `a @ x` is b, or `a.T @ x` if `transposed`. The stacks broadcast.

    Unless `lower` is None, only that triangle of a is read. With `unit`, ones stand in for its
    diagonal.
    """

    transposed: bool
    lower: bool | None = None
    unit: bool = False
    _retained_inputs = _retained_outputs = (0,)

    def compute(self, a: Array, b: Array) -> Array:
        if self.lower is None:
            return kernels.solve(a, b, self.transposed)
        return kernels.solve_triangular(a, b, self.lower, self.transposed, self.unit)

    def _part_read(self) -> Triangle:
        return Triangle(bool(self.lower), offset=self.unit * (-1 if self.lower else 1))

    def vjp(self, wanted: Wanted, gx: Operand, a: Operand, x: Operand) -> Gradients:
        ga, gb = None, Solve(not self.transposed, self.lower, self.unit).of(a, gx)
        if 0 in wanted:
            outer = MatMul(transb=True).of(*((x, gb) if self.transposed else (gb, x)))
            ga = Neg().of(SumTo(a.shape).of(outer))
            ga = ga if self.lower is None else self._part_read().of(ga)
        return ga, SumTo(self.inputs[1].shape).of(gb) if 1 in wanted else None

    def jvp(self, tangents: Tangents, a: Variable, x: Variable) -> RuleResult:
        ta, tb = tangents
        if ta is not None:
            ta = ta if self.lower is None else self._part_read().of(ta)
            tb = sum_of(tb, -MatMul(transa=self.transposed).of(ta, x))
        return self.fresh().of(a, tb)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        if axes[0] == 0:
            return self.fresh().apply(aligned(inputs, axes))
        return solved_as_columns(self, *inputs)


def solved_as_columns(op: Op, a: Variable, b: Variable, *factors: Variable) -> Variable:
    """Solve for a batch of b with one a, whose gradient is then a single product too."""
    size, *leading, width = b.shape
    x = op.fresh().of(a, Reshape((*leading, size * width)).of(moved(b, 0, -2)), *factors)
    return moved(Reshape((*x.shape[:-1], size, width)).of(x), -2, 0)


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
    a, b = inexact_input(op, "a", a), inexact_input(op, "b", b)
    check_same_dtype(op, a=a, b=b)
    shapes = f"a: {a.shape}, b: {b.shape}"
    if b.ndim < 2 or a.shape[-2:] != (b.shape[-2],) * 2:
        raise InvalidType(f"{op}: a must be (..., n, n) and b (..., n, k) ({shapes}).")
    check_stacks_broadcast(op, a, b)
    return apply_widely(Solve(transposed, bool(lower)), a, b)


class Cholesky(MatrixOp):
    """The lower factor of matrices that are taken to be Hermitian, and to stay so.

    Its rules are those of Murray 2016, "Differentiation of the Cholesky decomposition".
    """

    _retained_outputs = (0,)
    makes_new_gradients = True

    def compute(self, a: Array) -> Array:
        return kernels.cholesky(a)

    def vjp(self, wanted: Wanted, gy: Variable, y: Variable) -> Gradients:
        half = Triangle(lower=True, diagonal_weight=0.5).of(MatMul(transa=True).of(y, gy))
        return (hermitian_part(_solved_on_both_sides(y, half, is_transposed=True)),)

    def jvp(self, tangents: Tangents, y: Variable) -> RuleResult:
        whole = _solved_on_both_sides(y, hermitian_part(tangents[0]), is_transposed=False)
        return y @ Triangle(lower=True, diagonal_weight=0.5).of(whole)


def _solved_on_both_sides(lower: Variable, b: Variable, is_transposed: bool) -> Variable:
    """`inv(t) @ b @ inv(t).T.conj()`, where t is a lower triangle or its transpose."""
    for _ in ("from the left", "from the right"):
        b = adjoint(Solve(is_transposed, lower=True).of(lower, b))
    return b


def cholesky_of_triangle(a: Variable, lower: bool) -> Variable:
    """The lower or upper factor, as a function of that triangle of a alone."""
    if not lower:
        return transposed(cholesky_of_triangle(transposed(a), lower=True))
    return apply_widely(Cholesky(), mirrored(a, lower=True))


def cholesky(a: Operand) -> Variable:
    """The lower triangular L for which `L @ L.T` is the symmetric, positive definite matrix a.

    a is (n, n), and only its lower triangle is read. As in Chainer, its gradient is symmetric,
    and only the symmetric part of a tangent counts. `numpy.linalg.cholesky` has the derivative by
    the triangle itself. A matrix that is not positive definite raises `numpy.linalg.LinAlgError`;
    on a GPU outside debug mode it gives NaN.
    """
    return apply_widely(Cholesky(), square_input("cholesky", float_input("cholesky", "a", a)))

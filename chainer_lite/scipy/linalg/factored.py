"""Ops that solve linear systems with a factorization, which their derivatives use again."""

from __future__ import annotations

from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.products import MatMul
from chainer_lite.autograd.ops.shaping import SumTo, aligned
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.linalg.linear_algebra import solved_as_columns
from chainer_lite.functions.linalg.matrices import MatrixOp
from chainer_lite.kernels.linalg import factored as kernels


class FactoredSolve(MatrixOp):
    """The x for which `a @ x` is b, or `a.T @ x`. Its inputs are a, b and constant factors of a."""

    transposed: bool
    _retained_outputs = (0,)

    def product(self, a: Variable, x: Variable) -> Variable:
        """`a @ x`, or `a.T @ x` if `transposed`."""
        return MatMul(transa=self.transposed).of(a, x)

    def outer(self, left: Variable, right: Variable) -> Variable:
        """`left @ right.T`, stored as a is."""
        return MatMul(transb=True).of(left, right)

    def vjp(self, wanted: Wanted, gx: Variable, *retained: Variable) -> Gradients:
        a, *factors, x = retained
        ga, gb = None, self.fresh(transposed=not self.transposed).of(a, gx, *factors)
        if 0 in wanted:
            ga = SumTo(a.shape).of(self.outer(x, -gb) if self.transposed else self.outer(-gb, x))
        gb_summed = SumTo(self.inputs[1].shape).of(gb) if 1 in wanted else None
        return ga, gb_summed, *[None] * len(factors)

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        (ta, tb, *_), (a, *factors, x) = tangents, retained
        if ta is not None:
            tb = sum_of(tb, -self.product(ta, x))
        return self.fresh().of(a, tb, *factors)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        if axes[0] == 0:
            return self.fresh().apply(aligned(inputs, axes))
        return solved_as_columns(self, *inputs)


class SolveByLU(FactoredSolve):
    _retained_inputs = (0, 2, 3)

    def compute(self, a: Array, b: Array, lu: Array, pivots: Array) -> Array:
        return kernels.solve_by_lu(b, self.transposed, lu, pivots)


class SolveByCholesky(FactoredSolve):
    _retained_inputs = (0, 2)

    def compute(self, a: Array, b: Array, lower: Array) -> Array:
        return kernels.solve_by_cholesky(b, self.transposed, lower)

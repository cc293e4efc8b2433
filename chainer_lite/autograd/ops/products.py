"""The matrix product."""

from __future__ import annotations

import math

from chainer_lite.autograd.autocasting import in_half
from chainer_lite.autograd.batching.rules import moved
from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.checks import inexact_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.shaping import Reshape, Transpose, aligned, cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.configuration import current_settings
from chainer_lite.kernels.linalg import matmul as kernels


class MatMul(BilinearOp):
    """The product of matrices or stacks of them, either of which may be transposed."""

    transa: bool = False
    transb: bool = False

    def compute(self, a: Array, b: Array) -> Array:
        return kernels.matmul(a, b, self.transa, self.transb)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand) -> Gradients:
        transa, transb = self.transa, self.transb
        ga = gb = None
        if 0 in wanted:
            factors = (b, gy, transb, True) if transa else (gy, b, False, not transb)
            ga = _summed_product(a.shape, *factors)
        if 1 in wanted:
            factors = (gy, a, True, transa) if transb else (a, gy, not transa, False)
            gb = _summed_product(b.shape, *factors)
        return ga, gb

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        a, b = inputs
        if axes[1] is None and b.ndim == 2:
            return _rows_times(a, self.transa, b, self.transb)
        if axes[0] is None and a.ndim == 2:  # a @ b is (b.T @ a.T).T
            return moved(_rows_times(b, not self.transb, a, not self.transa), -1, -2)
        return self.fresh().apply(aligned(inputs, axes))


def _rows_times(stack: Variable, is_transposed: bool, b: Variable, transb: bool) -> Variable:
    """A stack of matrices times one matrix, as a single product."""
    *leading, width = (stack := moved(stack, -1, -2) if is_transposed else stack).shape
    (y,) = MatMul(False, transb).apply((Reshape((math.prod(leading), width)).of(stack), b))
    return Reshape((*leading, y.shape[1])).apply((y,))[0]


def _summed_product(shape: Shape, a: Operand, b: Operand, transa: bool, transb: bool) -> Operand:
    """The product, summed over the stack axes along which `shape` broadcasts.

    Those axes join the one that the product sums over, so no matrix is built for each example.
    """
    if a.shape[:-2] == b.shape[:-2] == shape[:-2]:
        return MatMul(transa, transb).of(a, b)
    ndim = max(a.ndim, b.ndim)
    lengths = (1,) * (ndim - len(shape)) + shape[:-2]
    kept = [axis for axis, length in enumerate(lengths) if length != 1]
    summed = [axis for axis, length in enumerate(lengths) if length == 1]
    if not summed:
        return MatMul(transa, transb).of(a, b)

    def folded(x: Operand, inner_is_last: bool) -> Operand:
        inner, outer = (ndim - 1, ndim - 2) if inner_is_last else (ndim - 2, ndim - 1)
        full = (1,) * (ndim - x.ndim) + x.shape
        depth = math.prod([full[axis] for axis in (*summed, inner)])
        moved = Transpose((*kept, *summed, inner, outer)).of(Reshape(full).of(x))
        return Reshape((*[full[axis] for axis in kept], depth, full[outer])).of(moved)

    return Reshape(shape).of(MatMul(transa=True).of(folded(a, not transa), folded(b, transb)))


def matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """`a @ b` as a step of another function, such as a solver. Autocast does not round it."""
    return checked_matmul("matmul", a, b, transa, transb, autocasts=False)


def _misfit(a: Shape, b: Shape, transa: bool, transb: bool) -> str:
    """Say why these shapes have no product. Empty if they have one."""
    if not (a and b):
        return "both operands need at least one axis"
    columns, rows = a[-2 if transa and len(a) > 1 else -1], b[-1 if transb or len(b) == 1 else -2]
    if columns != rows:
        return f"a has {columns} columns, but b has {rows} rows"
    for m, n in zip(a[-3::-1], b[-3::-1], strict=False):
        if m != n and 1 not in (m, n):
            return "the leading axes do not broadcast together"
    return ""


def checked_matmul(
    op: str, a: Operand, b: Operand, transa: bool, transb: bool, autocasts: bool = True
) -> Variable:
    """The product that a user has asked for, with errors that name `op`."""
    a, b = inexact_input(op, "a", a), inexact_input(op, "b", b)
    if problem := _misfit(a._array.shape, b._array.shape, transa, transb):
        raise InvalidType(
            f"{op}: {problem} (a: {a.shape}, b: {b.shape}, transa: {transa}, transb: {transb})."
        )
    if autocasts and current_settings().autocast:
        a, b = in_half(a, b)
    if a.dtype != b.dtype:
        dtype = common_dtype(a.dtype, b.dtype)
        a, b = cast(a, dtype), cast(b, dtype)
    a_is_vector, b_is_vector = a.ndim == 1, b.ndim == 1
    if a_is_vector:
        a, transa = reshape(a, (1, len(a))), False
    if b_is_vector:
        b, transb = reshape(b, (len(b), 1)), False
    (y,) = MatMul(transa, transb).apply((a, b))
    if a_is_vector or b_is_vector:
        *stack, height, width = y.shape
        y = reshape(y, stack + [height] * (not a_is_vector) + [width] * (not b_is_vector))
    return y

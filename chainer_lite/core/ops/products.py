"""The matrix product."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import common_dtype
from chainer_lite.core.checks import float_input
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.op import Gradients, Op, Wanted
from chainer_lite.core.ops.shaping import SumTo, cast, reshape
from chainer_lite.core.variable import Operand, Variable
from chainer_lite.kernels import matmul as kernels


class MatMul(Op):
    """The product of matrices or stacks of them, either of which may be transposed."""

    _retained_inputs = (0, 1)
    makes_new_gradients = True

    def __init__(self, transa: bool = False, transb: bool = False) -> None:
        self.transa = transa
        self.transb = transb

    def compute(self, a: Array, b: Array) -> Array:
        return kernels.matmul(a, b, self.transa, self.transb)

    def gradients(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand) -> Gradients:
        transa, transb = self.transa, self.transb
        ga = gb = None
        if 0 in wanted:
            ga = MatMul(transb, True).of(b, gy) if transa else MatMul(False, not transb).of(gy, b)
            ga = ga if ga.shape == a.shape else SumTo(a.shape).of(ga)
        if 1 in wanted:
            gb = MatMul(True, transa).of(gy, a) if transb else MatMul(not transa, False).of(a, gy)
            gb = gb if gb.shape == b.shape else SumTo(b.shape).of(gb)
        return ga, gb


def matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """`a @ b`, by NumPy's rules for vectors and stacks of matrices.

    `transa` and `transb` swap the last two axes of an operand first, without a copy.
    """
    a, b = float_input("matmul", "a", a), float_input("matmul", "b", b)
    shapes = f"a: {a.shape}, b: {b.shape}, transa: {transa}, transb: {transb}"
    if a.ndim == 0 or b.ndim == 0:
        raise InvalidType(f"matmul: both operands need at least one axis ({shapes}).")
    if a.dtype != b.dtype:
        dtype = common_dtype(a.dtype, b.dtype)
        a, b = cast(a, dtype), cast(b, dtype)
    a_is_vector, b_is_vector = a.ndim == 1, b.ndim == 1
    if a_is_vector:
        a, transa = reshape(a, (1, len(a))), False
    if b_is_vector:
        b, transb = reshape(b, (len(b), 1)), False

    columns, rows = a.shape[-2 if transa else -1], b.shape[-1 if transb else -2]
    if columns != rows:
        raise InvalidType(f"matmul: a has {columns} columns, but b has {rows} rows ({shapes}).")
    stacks = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    if any(m != n and 1 not in (m, n) for m, n in stacks):
        raise InvalidType(f"matmul: the leading axes do not broadcast together ({shapes}).")

    (y,) = MatMul(transa, transb).apply((a, b))
    if a_is_vector or b_is_vector:
        *stack, height, width = y.shape
        y = reshape(y, stack + [height] * (not a_is_vector) + [width] * (not b_is_vector))
    return y

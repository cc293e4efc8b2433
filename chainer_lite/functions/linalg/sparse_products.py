"""Products with a sparse matrix. The two ops here are each other's derivatives."""

from __future__ import annotations

import math

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.gradient_forms import RowSparse
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.functions.array.axes import swapaxes
from chainer_lite.functions.linalg.coo_matrix import CooMatrix
from chainer_lite.kernels import sparse
from chainer_lite.kernels.sparse import coo


class SparseProduct(Op):
    """The matrix that holds `values` at (rows, columns), times a dense one."""

    _retained_inputs = (0, 1)
    makes_new_gradients = True

    def __init__(self, rows: Array, columns: Array, height: int) -> None:
        self.rows = rows
        self.columns = columns
        self.height = height

    def compute(self, values: Array, dense: Array) -> Array:
        return sparse.sparse_product(values, self.rows, self.columns, dense, self.height)

    def vjp(self, wanted: Wanted, gy: Operand, values: Operand, dense: Operand) -> Gradients:
        rows, columns = self.rows, self.columns
        return (
            EntryDots(rows, columns, values.dtype).of(gy, dense) if 0 in wanted else None,
            SparseProduct(columns, rows, len(dense)).of(values, gy) if 1 in wanted else None,
        )


class EntryDots(Op):
    """`(a @ b.T)[rows, columns]` in `dtype`. The gradient of b is row-sparse."""

    _retained_inputs = (0, 1)
    makes_new_gradients = True

    def __init__(self, rows: Array, columns: Array, dtype: DType) -> None:
        self.rows = rows
        self.columns = columns
        self.dtype = dtype

    def compute(self, a: Array, b: Array) -> Array:
        return sparse.entry_dots(a, b, self.rows, self.columns, self.dtype)

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand) -> Gradients:
        rows, columns = self.rows, self.columns
        ga = SparseProduct(rows, columns, len(a)).of(gy, b) if 0 in wanted else None
        if 1 not in wanted:
            return ga, None
        if isinstance(gy, Variable):
            return ga, SparseProduct(columns, rows, len(b)).of(gy, a)
        return ga, RowSparse(b.shape, columns, a, None, sources=rows, scales=gy)


def _sparse_times_dense(matrix: CooMatrix, transposed: bool, dense: Variable) -> Variable:
    op, shape = "sparse_matmul", tuple(matrix.shape)
    values = float_input(op, "the sparse operand", matrix.data)
    dtype = common_dtype(values.dtype, dense.dtype)
    with device_context(op, (values.array, matrix.row, matrix.col, dense.array)):
        rows, columns = coo.block_entries(op, matrix.row, matrix.col, shape, transposed)
    *batch, inner, width = dense.shape
    count, height = math.prod(batch), shape[transposed]
    stacked = reshape(cast(dense, dtype), (count * inner, width))
    (y,) = SparseProduct(rows, columns, count * height).apply((cast(values, dtype), stacked))
    return reshape(y, (*batch, height, width))


def _dense_shape(operand: CooMatrix | Variable) -> tuple[int, ...]:
    if isinstance(operand, Variable):
        return operand.shape
    operand._check("sparse_matmul")
    return (*operand.data.shape[:-1], *operand.shape)


def sparse_matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """`a @ b`, where one operand is a `utils.CooMatrix` and the other and the result are dense.

    Both are matrices, or both are batches of one length. `transa` and `transb` transpose an operand
    first. The sparse operand's gradient goes to its `data`.
    """
    op, a_is_sparse = "sparse_matmul", isinstance(a, CooMatrix)
    if a_is_sparse == isinstance(b, CooMatrix):
        raise InvalidType(
            f"{op}: exactly one operand must be a CooMatrix "
            f"(a: {type(a).__name__}, b: {type(b).__name__})."
        )
    a, b = (a, float_input(op, "b", b)) if a_is_sparse else (float_input(op, "a", a), b)
    left, right = _dense_shape(a), _dense_shape(b)
    shapes = f"a: {left}, b: {right}, transa: {transa}, transb: {transb}"
    if len(left) != len(right) or left[:-2] != right[:-2]:
        raise InvalidType(f"{op}: both must be matrices, or batches of one length ({shapes}).")
    columns, rows = left[-2 if transa else -1], right[-1 if transb else -2]
    if columns != rows:
        raise InvalidType(f"{op}: a has {columns} columns, but b has {rows} rows ({shapes}).")

    if a_is_sparse:
        return _sparse_times_dense(a, bool(transa), swapaxes(b, -1, -2) if transb else b)
    y = _sparse_times_dense(b, not transb, a if transa else swapaxes(a, -1, -2))
    return swapaxes(y, -1, -2)

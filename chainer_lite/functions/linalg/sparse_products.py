"""Products with a sparse matrix. The two ops here are each other's derivatives."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import all_batched, folded, unfolded
from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.gradient_forms import RowSparse
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import DType
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.functions.array.axes import swapaxes
from chainer_lite.functions.linalg.coo_matrix import CooMatrix
from chainer_lite.kernels import sparse
from chainer_lite.kernels.sparse import coo


class SparseProduct(BilinearOp):
    """The matrix that holds `values` at (rows, columns), times a dense one."""

    height: int
    _retained_inputs = (0, 1, 2, 3)

    def compute(self, values: Array, dense: Array, rows: Array, columns: Array) -> Array:
        return sparse.sparse_product(values, rows, columns, dense, self.height)

    def vjp(
        self, wanted: Wanted, gy: Operand, values: Operand, dense: Operand, *entries: Operand
    ) -> Gradients:
        return (
            EntryDots(values.dtype).of(gy, dense, *entries) if 0 in wanted else None,
            SparseProduct(len(dense)).of(values, gy, *entries[::-1]) if 1 in wanted else None,
            None,
            None,
        )

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        values, _, rows, columns = all_batched(inputs, axes)
        dense, columns = _joined(inputs[1], axes[1], columns)
        product = SparseProduct(len(rows) * self.height)
        y = product.of(values, dense, _in_blocks(rows, self.height), columns)
        return unfolded(y, (len(rows), self.height))


class EntryDots(BilinearOp):
    """`(a @ b.T)[rows, columns]` in `dtype`. The gradient of b is row-sparse."""

    dtype: DType
    _retained_inputs = (0, 1, 2, 3)

    def compute(self, a: Array, b: Array, rows: Array, columns: Array) -> Array:
        return sparse.entry_dots(a, b, rows, columns, self.dtype)

    def vjp(self, wanted: Wanted, gy: Any, a: Any, b: Any, rows: Any, columns: Any) -> Gradients:
        ga = SparseProduct(len(a)).of(gy, b, rows, columns) if 0 in wanted else None
        if 1 not in wanted:
            return ga, None, None, None
        if isinstance(gy, Variable):
            return ga, SparseProduct(len(b)).of(gy, a, columns, rows), None, None
        return ga, RowSparse(b.shape, columns, a, None, sources=rows, scales=gy), None, None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        rows, columns = all_batched(inputs, axes)[2:]
        a, rows = _joined(inputs[0], axes[0], rows)
        b, columns = _joined(inputs[1], axes[1], columns)
        return self.fresh().of(a, b, rows, columns)


def _in_blocks(indexes: Variable, length: int) -> Variable:
    """Each example's indexes into `length` rows, as indexes into the rows of all examples."""

    def behind_new_axis(indexes: Variable, length: int, axis: int) -> tuple[Variable, int, int]:
        return indexes, length, axis + 1

    return as_variable(without_gradient(coo.in_blocks, indexes, length, 0, lift=behind_new_axis))


def _joined(dense: Variable, axis: int | None, indexes: Variable) -> tuple[Variable, Variable]:
    """One matrix for all examples, and their indexes into it. A shared one is not copied."""
    if axis is None:
        return dense, indexes
    return folded(dense), _in_blocks(indexes, dense.shape[1])


def _sparse_times_dense(matrix: CooMatrix, transposed: bool, dense: Variable) -> Variable:
    op, shape = "sparse_matmul", tuple(matrix.shape)
    values = float_input(op, "the sparse operand", matrix.data)
    dtype = common_dtype(values.dtype, dense.dtype)
    *batch, inner, width = dense.shape
    count, height = math.prod(batch), shape[transposed]
    row, col = as_variable(matrix.row), as_variable(matrix.col)
    with device_context(op, (values, row, col, dense)):
        entries = without_gradient(
            coo.block_entries, op, row, col, count, shape, transposed, lift=stackwise
        )
    stacked = reshape(cast(dense, dtype), (count * inner, width))
    y = SparseProduct(count * height).of(cast(values, dtype), stacked, *entries)
    return reshape(y, (*batch, height, width))


def _dense_shape(operand: CooMatrix | Variable) -> tuple[int, ...]:
    if isinstance(operand, Variable):
        return operand.shape
    operand._check("sparse_matmul")
    return (*operand.data.shape[:-1], *operand.shape)


def sparse_matmul(
    a: Operand | CooMatrix, b: Operand | CooMatrix, transa: bool = False, transb: bool = False
) -> Variable:
    """`a @ b`, where one operand is a `utils.CooMatrix` and the other and the result are dense.

    Both are matrices, or both are batches of one length. `transa` and `transb` transpose an operand
    first. The sparse operand's gradient goes to its `data`.
    """
    op = "sparse_matmul"
    if isinstance(a, CooMatrix) == isinstance(b, CooMatrix):
        raise InvalidType(
            f"{op}: exactly one operand must be a CooMatrix "
            f"(a: {type(a).__name__}, b: {type(b).__name__})."
        )
    a = a if isinstance(a, CooMatrix) else float_input(op, "a", a)
    b = b if isinstance(b, CooMatrix) else float_input(op, "b", b)
    left, right = _dense_shape(a), _dense_shape(b)
    shapes = f"a: {left}, b: {right}, transa: {transa}, transb: {transb}"
    if len(left) != len(right) or left[:-2] != right[:-2]:
        raise InvalidType(f"{op}: both must be matrices, or batches of one length ({shapes}).")
    columns, rows = left[-2 if transa else -1], right[-1 if transb else -2]
    if columns != rows:
        raise InvalidType(f"{op}: a has {columns} columns, but b has {rows} rows ({shapes}).")

    if isinstance(a, CooMatrix):
        assert isinstance(b, Variable)
        return _sparse_times_dense(a, bool(transa), swapaxes(b, -1, -2) if transb else b)
    assert isinstance(b, CooMatrix)
    y = _sparse_times_dense(b, not transb, a if transa else swapaxes(a, -1, -2))
    return swapaxes(y, -1, -2)

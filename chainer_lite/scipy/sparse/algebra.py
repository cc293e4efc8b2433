"""Sums and products of sparse arrays. SciPy finds each pattern, with ones that never cancel."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import scipy.sparse

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import moved
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.shaping import Reshape, cast
from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Operand, as_variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.functions.linalg.sparse_products import SparseProduct
from chainer_lite.kernels.sparse import patterns
from chainer_lite.kernels.sparse.patterns import StandIn
from chainer_lite.scipy.sparse.entries import (
    Entries,
    Zeros,
    by_scipy,
    constant,
    dense,
    gather,
    scatter,
    summed_onto,
    unique,
    with_zeros,
)


class FixedSparseProduct(LinearOp):
    """One of SciPy's matrices, or its transpose, times the first input. Its arrays follow that."""

    format: str
    shape: Shape
    transposed: bool

    def __post_init__(self) -> None:
        self._retained_inputs = (1, 2) if self.format == "dia" else (1, 2, 3)

    def compute(self, x: Array, *arrays: Any) -> Array:
        return patterns.product(self.format, self.shape, arrays, self.transposed, x)

    def vjp(self, wanted: Wanted, gy: Operand, *arrays: Operand) -> Gradients:
        return self.fresh(transposed=not self.transposed).of(gy, *arrays), *(None,) * len(arrays)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        x, *arrays = inputs
        size, height, width = x.shape
        y = self.fresh().of(Reshape((height, size * width)).of(moved(x, 0, 1)), *arrays)
        return moved(Reshape((len(y), size, width)).of(y), 1, 0)


def _columns(shape: Shape, transposed: bool, x: Any) -> Any:
    """The right operand of a product as a matrix."""
    if x.ndim not in (1, 2) or len(x) != shape[0 if transposed else -1]:
        shapes = (x.shape[::-1], shape) if transposed else (shape, x.shape)
        raise ValueError(f"matmul: dimension mismatch between {shapes[0]} and {shapes[1]}.")
    return Reshape((len(x), 1)).of(as_variable(x)) if x.ndim == 1 else as_variable(x)


def fixed_times_dense(matrix: Any, x: Any, transposed: bool) -> Any:
    """SciPy's 2-D matrix, or its transpose, times x. No step of a loop copies the matrix anew."""
    matrix = matrix.tocsr() if matrix.format in ("lil", "dok") else matrix
    columns = cast(_columns(matrix.shape, transposed, x), np.result_type(matrix.dtype, x.dtype))
    product = FixedSparseProduct(matrix.format, matrix.shape, transposed)
    y = product.of(columns, *map(as_variable, patterns.arrays_of(matrix)))
    return traced(Reshape((len(y),)).of(y) if x.ndim == 1 else y)


def times_dense(a: Entries, x: Any, transposed: bool) -> Any:
    """`a @ x`, or `a.T @ x`."""
    shape, rows, columns = a.pattern[2:]
    if transposed and len(shape) == 2:
        rows, columns = columns, rows
    outer = shape[1:] if transposed else shape[:-1]
    values, dtype = a.values, np.result_type(a.data.dtype, x.dtype)
    operands = cast(as_variable(values), dtype), cast(_columns(shape, transposed, x), dtype)
    y = SparseProduct(outer[0] if outer else 1).of(*operands, constant(rows), constant(columns))
    return traced(Reshape((*outer, *x.shape[1:])).of(y))


def to_dense(a: Entries) -> Any:
    shape, rows, columns = a.pattern[2:]
    return scatter(a.values, shape, *(rows, columns)[-len(shape) :])


def add(a: Entries, b: Entries) -> Entries:
    pattern, _ = by_scipy(operator.add, StandIn(a.pattern), StandIn(b.pattern))
    first, second = [summed_onto(pattern, x.values, *x.pattern[3:]) for x in (a, b)]
    return with_zeros(pattern, first + second, Zeros.DROPPED)


def _check_are_matrices(what: str, *operands: Entries) -> None:
    if any(len(x.pattern.shape) != 2 for x in operands):
        raise NotImplementedError(f"{what} of traced sparse arrays needs two axes in each.")


def matmul(a: Entries, b: Entries) -> Entries:
    _check_are_matrices("The product", a, b)
    a, b = unique(a), unique(b)
    pattern, _ = by_scipy(operator.matmul, StandIn(a.pattern), StandIn(b.pattern))
    left, right, rows, columns = patterns.product_terms(a.pattern, b.pattern)
    terms = dense(gather(a.values, left) * gather(b.values, right))
    return with_zeros(pattern, summed_onto(pattern, terms, rows, columns), Zeros.DROPPED)


def _multiply(a: Any, b: Any) -> Any:
    return a.multiply(b)


def multiply(a: Entries, b: Any) -> Entries:
    """The elementwise product with Entries or a traced array, which broadcast."""
    a, is_sparse = unique(a), type(b) is Entries
    b = unique(b) if is_sparse else b
    other = StandIn(b.pattern if is_sparse else b.shape)
    pattern, _ = by_scipy(_multiply, StandIn(a.pattern), other)

    def at_pattern(x: Entries) -> Any:
        return gather(x.values, patterns.positions(x.pattern, pattern.rows, pattern.columns))

    if is_sparse:
        first, second = at_pattern(a), at_pattern(b)
        if a.pattern.shape == b.pattern.shape:
            for stored, met in ((a.values, first), (b.values, second)):
                arrays = as_variable(stored), as_variable(met)
                without_gradient(patterns.check_others_are_finite, *arrays, lift=stackwise)
        return with_zeros(pattern, first * second, Zeros.DROPPED)
    b = b.reshape((1, 1, *b.shape)[-2:])
    factors = gather(b, *patterns.in_shape(pattern, b.shape))
    return with_zeros(pattern, at_pattern(a) * factors, a.zeros)


def kron(a: Entries, b: Entries, format: str | None) -> Entries:
    _check_are_matrices("kron", a, b)
    a, b = unique(a), unique(b)
    pattern, _ = by_scipy(scipy.sparse.kron, StandIn(a.pattern), StandIn(b.pattern), format=format)
    terms = dense(a.values[:, None] * b.values).ravel()
    data = summed_onto(pattern, terms, *patterns.kronecker_coordinates(a.pattern, b.pattern))
    has_blocks = format in (None, "bsr")  # and whether it does depends on how many entries are 0
    zeros = Zeros.UNKNOWN if b.zeros and has_blocks else max(a.zeros, b.zeros)
    return with_zeros(pattern, data, zeros)

"""Products with a matrix in coordinate format."""

import itertools
import sys

import numpy as np

from tests.ops.table import Refusal, Sample, array_of, fixed, integers, uniform

SHAPE = (3, 4)


def coo_matrix(F, data, row, col):
    utils = sys.modules[F.__name__.partition(".")[0]].utils
    matrix = utils.CooMatrix(array_of(data), array_of(row), array_of(col), SHAPE)
    matrix.data = data
    return matrix


def product(case, side, transa=False, transb=False, batch=(), width=2, indexes=None, **marks):
    """The sparse operand is on `side`. Its nine random entries are unsorted, and some repeat."""
    row, col = indexes or (integers(*batch, 9, high=size) for size in SHAPE)
    entries = row(np.random.RandomState(0)).shape

    def operands(matrix, dense):
        return (matrix, dense) if side == "left" else (dense, matrix)

    def reference(data, row, col, dense):
        matrix = np.zeros(batch + SHAPE)
        for at in zip(*np.nonzero(row >= 0), strict=True):
            matrix[(*at[:-1], row[at], col[at])] += data[at]
        a, b = operands(matrix, dense)
        return (a.swapaxes(-1, -2) if transa else a) @ (b.swapaxes(-1, -2) if transb else b)

    def call(F, data, row, col, dense):
        return F.sparse_matmul(*operands(coo_matrix(F, data, row, col), dense), transa, transb)

    if side == "left":
        shape = (SHAPE[not transa], width)[:: -1 if transb else 1]
    else:
        shape = (width, SHAPE[transb])[:: -1 if transa else 1]
    inputs = (uniform(*entries), row, col, uniform(*batch, *shape))
    return Sample("sparse_matmul", call, reference, inputs, case, **marks)


def refusal(message, row=(0, 1), col=(1, 2), dense=(4, 2), **marks):
    def call(F, data, row, col, dense):
        return F.sparse_matmul(coo_matrix(F, data, row, col), dense)

    return Refusal(message, call, (uniform(2), fixed(row), fixed(col), uniform(*dense)), **marks)


def indexes(row, col):
    return fixed(row, np.int32), fixed(col, np.int32)


OUT_OF_RANGE = {"error": ValueError, "only_on_cpu": True}

ROWS = [
    *(
        product(f"{side}-transa_{transa}-transb_{transb}", side, transa, transb, batch)
        for side, batch in (("left", ()), ("right", (2,)))
        for transa, transb in itertools.product([False, True], repeat=2)
    ),
    product("right", "right"),
    product(
        "padded_batch", "left", batch=(2,), indexes=indexes([[0, 2], [1, -1]], [[3, 0], [1, -1]])
    ),
    product(
        "padded",
        "left",
        indexes=indexes([2, -1, 0, -1], [1, -1, 3, -1]),
        unlike_chainer="takes padding anywhere",
    ),
    product("no_entries", "left", indexes=indexes([], [])),
    product("no_columns", "left", width=0),
    product("empty_batch", "right", batch=(0,)),
    refusal(r"sparse_matmul: the entry at \(3, 2\) is outside", row=(0, 3), **OUT_OF_RANGE),
    refusal(r"sparse_matmul: the entry at \(1, -1\) is outside", col=(0, -1), **OUT_OF_RANGE),
    refusal("sparse_matmul: a has 4 columns, but b has 3 rows", dense=(3, 2)),
    refusal("sparse_matmul: both must be matrices, or batches", dense=(1, 4, 2)),
    refusal("CooMatrix: data, row and col must all have shape", row=(0,)),
    refusal("CooMatrix: col is float32, but must be an integer", col=(0.0, 1.0)),
    Refusal(
        "sparse_matmul: exactly one operand must be a CooMatrix",
        lambda F, x: F.sparse_matmul(x, x),
        (uniform(2, 2),),
    ),
]

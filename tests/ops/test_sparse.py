"""CooMatrix, to_coo, and sparse products beyond the sizes of the sample tables."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.autograd.gradient_forms import RowSparse
from chainer_lite.utils import CooMatrix, to_coo
from tests.helpers import assert_close, f32, host, i32

MATRIX = f32([0, 2, 0], [-1, 0, 3])


def entries(matrix):
    return [host(part).tolist() for part in (matrix.data, matrix.row, matrix.col)]


def test_to_coo_pads_to_ldnz_and_to_the_fullest_matrix(xp):
    one, batch = to_coo(xp.asarray(MATRIX), 4), to_coo(xp.asarray([MATRIX.clip(2.5), MATRIX]))
    assert entries(one) == [[2, -1, 3, 0], [0, 1, 1, -1], [1, 0, 2, -1]]
    assert (one.shape, one.order, one.row.dtype, one.data.requires_grad) == (
        (2, 3),
        "C",
        "i",
        False,
    )
    assert entries(batch)[1] == [[0, 0, 0, 1, 1, 1], [0, 1, 1, -1, -1, -1]]
    assert entries(to_coo(xp.asarray(MATRIX), 1)) == [[2, -1, 3], [0, 1, 1], [1, 0, 2]]


@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 5), (0, 4, 5), (2, 0, 3), (3, 0)])
@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_to_dense_undoes_to_coo(shape, dtype, xp):
    x = np.random.randint(-1, 2, shape).astype(dtype)
    np.testing.assert_array_equal(host(to_coo(xp.asarray(x), 2).to_dense()), x, strict=True)


def test_to_dense_adds_repeated_entries_and_skips_padding(xp):
    parts = map(xp.asarray, (f32(1, 7, 2), i32(0, -1, 0), i32(1, -1, 1)))
    assert_close(CooMatrix(*parts, (2, 2)).to_dense(), [[0, 3], [0, 0]])


@pytest.mark.parametrize(
    ("row", "col", "order"),
    [((0, 1, -1), (1, 0, -1), "C"), ((1, 0, -1), (0, 1, -1), "F"), ((1, 0, 1), (1, 0, 1), "other")],
)
def test_order(row, col, order):
    assert CooMatrix(f32(1, 2, 3), i32(*row), i32(*col), (2, 2)).order == order


@pytest.mark.parametrize("requires_grad", [False, True])
def test_requires_grad_decides_whether_the_entries_get_a_gradient(requires_grad):
    matrix = to_coo(MATRIX, 4, requires_grad)
    F.sum(F.sparse_matmul(matrix, chainer_lite.Variable(f32([1], [2], [4])))).backward()
    if requires_grad:
        assert_close(matrix.data.grad, [2, 1, 4, 0])
    else:
        assert matrix.data.grad is None


def test_a_variable_as_data_keeps_its_graph_and_the_wider_dtype_wins():
    x = chainer_lite.Variable(f32(1, 2))
    y = F.sparse_matmul(CooMatrix(3 * x, i32(0, 0), i32(0, 1), (1, 2)), np.array([[1.0], [10]]))
    y.backward()
    assert (y.dtype, y.item(), x.grad.dtype, x.grad.tolist()) == ("d", 63, "f", [3, 30])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: to_coo(MATRIX[0]), "to_coo: x must have shape"),
        (lambda: to_coo(chainer_lite.Variable(MATRIX)), "to_coo: x is a Variable"),
        (lambda: CooMatrix(f32(1), i32(0), i32(0), (2, 2, 2)), "shape must be"),
        (lambda: CooMatrix(f32(1), i32(0), i32(0), (2, 2), "K"), "order must be"),
        (lambda: CooMatrix(f32(1), i32(0), i32(2), (2, 2)).to_dense(), r"\(0, 2\) is outside"),
    ],
)
def test_bad_matrices_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.gpu
@pytest.mark.parametrize("wrong", [(2, 0), (0, 2), (-2, 0)])
def test_an_entry_outside_the_matrix_gives_nan_on_a_gpu(wrong):
    data, row, col, x = chainer_lite.cuda.to_gpu([f32(1), *map(i32, wrong), np.ones((2, 2), "f")])
    matrix = CooMatrix(data, row, col, (2, 2))
    for y in (F.sparse_matmul(matrix, x), F.sparse_matmul(x, matrix), matrix.to_dense()):
        assert np.isnan(host(y)).any()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-2), ("float64", 1e-12)])
@pytest.mark.parametrize("inner", [40, 3000])
def test_a_large_product_agrees_with_the_dense_one(dtype, tolerance, inner, device):
    row, col = np.random.randint(30, size=900), np.random.randint(inner, size=900)
    data, b, gy = (np.random.randn(*s).astype(dtype) for s in [(900,), (40, inner), (30, 40)])
    a = np.zeros((30, inner))
    np.add.at(a, (row, col), data)

    matrix = CooMatrix(*device.send([data, row, col]), a.shape, requires_grad=True)
    dense = chainer_lite.Variable(device.send(b))
    y = F.sparse_matmul(matrix, dense, transb=True)
    y.grad = device.send(gy)
    y.backward()
    assert_close(y, a @ b.T, atol=tolerance)
    assert_close(dense.grad, gy.T @ a, atol=tolerance)
    assert_close(matrix.data.grad, (gy.astype(float) @ b)[row, col], atol=tolerance)


@pytest.mark.parametrize("count", [6, 3000])
def test_row_sparse_pieces_of_both_kinds_add_up(count):
    ids, sources = np.random.randint(-1, 9, (2, count))
    scales, rows = np.random.randn(count).astype("f"), np.random.randn(count + 9, 8).astype("f")
    expected = np.zeros((12, 8))
    for at, (row, source) in enumerate(zip(ids, sources, strict=True)):
        if row >= 0:
            expected[row] += (row != 4) * rows[at] + (source >= 0) * scales[at] * rows[source]

    gradient = RowSparse((12, 8), ids, rows[:count], 4)
    gradient.pieces += RowSparse((12, 8), ids, rows, None, sources, scales).pieces
    distinct, totals = gradient.merged()
    assert_close(gradient.dense(), expected, atol=1e-3)
    np.testing.assert_array_equal(gradient.dense()[distinct], totals, strict=True)
    assert not np.delete(expected, distinct, 0).any()

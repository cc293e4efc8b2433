"""Our own matrix product, against NumPy's in float64."""

import numpy as np
import pytest

import chainer_lite
import chainer_lite.links as L
from tests.helpers import assert_close, needs_bfloat16
from tests.kernels.layouts import scattered

matmul_on_numba = pytest.importorskip("chainer_lite.kernels.linalg.matmul_on_numba")

# Around the sizes of a vector, a tile, a stretch of the depth and a block.
LENGTHS = [1, 1, 2, 5, 6, 7, 8, 9, 15, 16, 17, 33, 100, 129, 257, 300]


def product(a, b, bias=None):
    return matmul_on_numba.product.run((a, b, bias))


def check_product(a, b, bias=None):
    expected = a.astype(float) @ b.astype(float) + (0 if bias is None else bias)
    c = product(a, b, bias)
    assert c.dtype == a.dtype
    assert_close(c, expected, rtol=0, atol=4 * np.finfo(a.dtype).eps * (a.shape[-1] + 4))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(4))
def test_any_sizes_and_strides(seed, dtype):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        rows, depth, columns = rng.choice(LENGTHS, 3)
        stacks = [((), ()), ((), ()), ((3,), (3,)), ((2,), ()), ((2, 1), (3,))][rng.integers(5)]
        a = scattered(rng, (*stacks[0], rows, depth), dtype)
        b = scattered(rng, (*stacks[1], depth, columns), dtype)
        check_product(a, b, scattered(rng, (columns,), dtype) if rng.integers(2) else None)


@pytest.mark.parametrize("sizes", [(1601, 40, 300), (13, 1100, 600), (1, 1001, 1003), (999, 77, 1)])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_several_blocks(sizes, orders):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal(sizes[:2]), rng.standard_normal(sizes[1:])
    check_product(a.astype("f", orders[0]), b.astype("f", orders[1]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_transposed_operand_is_packed_in_strips(dtype):
    rng = np.random.default_rng(0)
    for _ in range(12):
        rows, depth, columns = rng.integers(128, (800, 600, 300))
        stack = [(), (2,)][rng.integers(2)]
        wider = np.full((*stack, depth, rows + 3), np.nan, dtype)
        wider[..., 1:-2] = rng.standard_normal((*stack, depth, rows))
        a = wider[..., 1:-2].swapaxes(-1, -2)
        b, bias = scattered(rng, (depth, columns), dtype), scattered(rng, (columns,), dtype)
        check_product(a, b, bias)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("columns", [8, 16, 24, 48, 80])
def test_a_small_operand_is_read_in_place_for_any_number_of_rows(columns, dtype):
    rng = np.random.default_rng(0)
    for rows in range(5, 28):
        depth, stack = rng.integers(1, 30), [(), (3,)][rows % 2]
        wider = np.full((*stack, depth + 2, columns + 5), np.nan, dtype)
        wider[..., 1:-1, 2:-3] = rng.standard_normal((*stack, depth, columns))
        b = wider[..., 1:-1, 2:-3][..., :: rng.choice([1, -1]), :]
        a = scattered(rng, (*stack, rows, depth), dtype)
        check_product(a, b, scattered(rng, (columns,), dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "sizes", [(32, 256, 32), (5, 257, 2), (2, 1000, 7), (33, 9001, 17), (200, 1100, 300)]
)
def test_a_weights_gradient_is_summed_in_parts(sizes, dtype):
    rng, (rows, depth, columns) = np.random.default_rng(0), sizes
    a, b = [rng.standard_normal((depth, width), dtype) for width in (rows, columns)]
    check_product(a.T, b)
    check_product(a.T, b, scattered(rng, (columns,), dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_panels_that_were_copied_once_give_the_same_bits(dtype):
    rng = np.random.default_rng(0)
    for _ in range(40):
        depth, columns = rng.choice([*LENGTHS, 600], 2)
        b = scattered(rng, (depth, columns + 4), dtype)  # fewer make a product of vectors
        bias = scattered(rng, (columns + 4,), dtype) if rng.integers(2) else None
        multiply = matmul_on_numba.product_with(b, bias)
        for rows in rng.choice(LENGTHS, 2) + 4:
            a = scattered(rng, (rows, depth), dtype)
            np.testing.assert_array_equal(multiply(a), product(a, b, bias))


@pytest.mark.parametrize("kind", [L.NStepBiLSTM, L.NStepGRU, L.NStepRNNTanh])
def test_a_long_sequence_copies_its_weight_once_in_each_pass(kind, compiled, monkeypatch):
    link, rng, copied = kind(1, 5, 37, 0.0), np.random.default_rng(0), []
    xs = [rng.standard_normal((length, 5), "f") for length in (20, 17, 13, 4)]
    pack = matmul_on_numba._packed.run
    monkeypatch.setattr(matmul_on_numba._packed, "run", lambda b: copied.append(b) or pack(b))

    def results(use_numba):
        with chainer_lite.using_config("use_numba", use_numba):
            ys = link(*[None] * (2 if kind is L.NStepBiLSTM else 1), xs)[-1]
            y = chainer_lite.functions.concat(ys, 0)
            return [x.array for x in (y, *chainer_lite.grad([(y * y).sum()], [*link.params()]))]

    for ours, expected in zip(results("auto"), results("never"), strict=True):
        assert_close(ours, expected, rtol=1e-4, atol=1e-4)
    assert len(copied) == 2 * len(link)


def test_repeated_operands():
    rng = np.random.default_rng(0)
    column, row = rng.standard_normal((20, 1)), rng.standard_normal((1, 20))
    for a in (column, row):
        for b in (column, row):
            check_product(np.broadcast_to(a, (20, 20)), np.broadcast_to(b, (20, 20)))


def test_nan_and_infinity_reach_only_their_own_row_and_column():
    a, b = np.ones((2, 19, 19), "f")
    a[18, 3], b[5, 18] = np.nan, np.inf
    expected = np.full((19, 19), 19, "f")
    expected[:, 18], expected[18] = np.inf, np.nan
    np.testing.assert_array_equal(product(a, b), expected)


@pytest.mark.parametrize(
    "a",
    [
        np.ones((4, 4), "i"),
        np.ones((4, 4), "d"),
        np.ones((4, 4), ">f4"),
        np.ones((4, 5), "f"),
        np.ones((4, 4), "f4,u1")["f0"],
    ],
)
def test_what_the_kernel_cannot_read_is_left_to_numpy(a):
    assert product(a, np.ones((4, 4), "f")) is None


@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=needs_bfloat16)])
@pytest.mark.parametrize("rows", [1, 3, 37])
@pytest.mark.parametrize("order", "CF")
def test_16_bit_operands_are_summed_in_float32_and_rounded_once(order, rows, dtype):
    rng = np.random.default_rng(0)
    a, b, bias = [  # small whole numbers, so that float32 is exact
        rng.integers(-8, 9, shape).astype(dtype) for shape in ((rows, 301), (301, 45), 45)
    ]
    expected = (a.astype(float) @ b.astype(float) + bias.astype(float)).astype("f").astype(dtype)
    np.testing.assert_array_equal(product(a, b.copy(order), bias), expected, strict=True)

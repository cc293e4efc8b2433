"""Random indexes, against NumPy."""

import numpy as np
import pytest

import chainer_lite
from chainer_lite import functions as F
from chainer_lite.onnx import ExportError, export
from tests.onnx_export.running import assert_exact, run

ROUNDS = 150


def numbered(*shape):
    return np.arange(np.prod(shape), dtype="f").reshape(shape)


def random_part(rng):
    def bound():
        return rng.choice([None, None, *range(-4, 5), -30, 30, -(2**63), 2**63 - 1])

    def positions(*shape):
        return rng.randint(-2, 2, shape).astype(rng.choice(["int8", "int32", "int64"]))

    makers = [
        *[lambda: slice(bound(), bound(), rng.choice([None, None, 2, -1, -2, 30, -30]))] * 4,
        lambda: slice(None),
        lambda: None,
        lambda: Ellipsis,
        lambda: rng.randint(-2, 2),
        lambda: np.int32(1),
        lambda: positions(*rng.choice([1, 2, 2, 2, 0], rng.randint(3))),
        lambda: positions(2).tolist(),
        lambda: rng.rand(3) > 0.4,
    ]
    return makers[rng.randint(len(makers))]()


def is_valid(x, index):
    try:
        x[index]
    except IndexError:
        return False
    return True


def random_indexes(seed, x):
    rng = np.random.RandomState(seed)
    indexes = [tuple([random_part(rng) for _ in range(rng.randint(5))]) for _ in range(ROUNDS)]
    return [index for index in indexes if is_valid(x, index)]


@pytest.mark.parametrize("shape", [(3, 4, 3), (2, 0, 3), (3,)])
def test_fixed_sizes(shape):
    x = numbered(*shape)
    indexes = random_indexes(len(shape), x)
    exported = export(lambda x: [(x[index], x.array[index]) for index in indexes], x)
    actual = iter(run(exported, x))
    for index in indexes:
        for y in (next(actual), next(actual)):
            np.testing.assert_array_equal(y, x[index], err_msg=repr(index), strict=True)


@pytest.mark.parametrize("of_array", [False, True])
def test_varying_sizes(of_array):
    example, refused = numbered(3, 4, 3), 0
    indexes = random_indexes(of_array, example)
    for index in indexes:
        try:
            exported = export(
                lambda x, index=index: (x.array if of_array else x)[index],
                example,
                input_shapes=[("N", "T", 3)],
            )
        except ExportError:
            refused += 1
            continue
        for x in [numbered(n, t, 3) for n, t in [(1, 1), (2, 70), (70, 2), (3, 31), (0, 5)]]:
            if is_valid(x, index):
                (y,) = run(exported, x)
                np.testing.assert_array_equal(y, x[index], err_msg=repr(index), strict=True)
    assert refused < len(indexes) / 3


def test_scatter_add():
    x = numbered(3, 4, 3)
    indexes = random_indexes(5, x)
    assert_exact(lambda x: [F.scatter_add(x, index, x[index] + 1) for index in indexes], x)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32"])
def test_indexes_that_are_inputs(dtype):
    def model(x, ids):
        rows, table = np.arange(len(ids)), chainer_lite.as_variable(numbered(3, 2))
        lists = x.array[[ids[0], 0]], x.array[:, [[ids[0]], [ids[-1]]]]
        return x[rows, ids], x[:, ids], x[ids[0]], x.array[rows, ids, None], table[ids], lists

    def inputs(n):
        return numbered(n, 3), (np.arange(n) * 2 % 3).astype(dtype)

    exported = export(model, inputs(2), input_shapes=[("N", 3), ("N",)])
    for n in (1, 9):
        assert_exact(model, *inputs(n), exported=exported)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x, ids: x[x.array > 0], "mask makes its shape depend"),
        (lambda x, ids: ids[ids > 0], "mask makes its shape depend"),
        (lambda x, ids: ids[: ids.max()], "depends on the numbers"),
        (lambda x, ids: ids[True], "single truth value"),
        (lambda x, ids: np.delete(x, np.s_[200:]), "positions change with a size"),
        (lambda x, ids: ids[20000:], "near N=20004.*larger example"),
    ],
)
def test_refused(model, message):
    with pytest.raises(ExportError, match=message):
        export(model, (numbered(3), np.arange(3)), input_shapes=[("N",), ("N",)])


@pytest.mark.parametrize(
    "model",
    [
        lambda x, ids: ids[200:],
        lambda x, ids: ids[200 : len(ids)],
        lambda x, ids: ids[: len(ids) : 200],
        lambda x, ids: ids[: len(ids) // 200],
        lambda x, ids: x[200 : len(ids)],
        lambda x, ids: x[-200:150].reshape(1, -1) / (len(x[-200:150]) + 1),
    ],
)
def test_bounds_far_beyond_the_example(model):
    exported = export(model, (numbered(3), np.arange(3)), input_shapes=[("N",), ("N",)])
    for n in (2, 170, 250, 1000):
        assert_exact(model, numbered(n), np.arange(n), exported=exported)

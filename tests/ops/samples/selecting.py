"""Choosing elements, and adding to chosen elements."""

import numpy as np

from tests.ops.table import Refusal, Sample, fixed, integers, uniform


def booleans(*shape):
    return lambda rng: rng.uniform(size=shape) < 0.5


def where(case, condition, x, y):
    inputs = (booleans(*condition), uniform(*x), uniform(*y))
    return Sample("where", lambda F, *xs: F.where(*xs), np.where, inputs, case)


def select_item(case, batch, dtype):
    return Sample(
        "select_item",
        lambda F, x, t: F.select_item(x, t),
        lambda x, t: np.array([row[label] for row, label in zip(x, t, strict=True)]),
        (uniform(batch, 3), integers(batch, high=3, dtype=dtype)),
        case,
    )


def permutate(case, shape, axis, inv, **options):
    return Sample(
        "permutate",
        lambda F, x, order: F.permutate(x, order, axis, inv),
        lambda x, order: x.take(np.argsort(order) if inv else order, axis),
        (uniform(*shape), lambda rng: rng.permutation(shape[axis]).astype(np.int32)),
        case,
        **options,
    )


def scatter_add(case, index, **options):
    positions = np.arange(12).reshape(4, 3)[index]
    return Sample(
        "scatter_add",
        lambda F, a, b: F.scatter_add(a, index, b),
        lambda a, b: a + np.bincount(positions.ravel(), b.ravel(), 12).reshape(4, 3),
        (uniform(4, 3), uniform(*positions.shape)),
        case,
        **options,
    )


def list_as_tuple(case, index):
    """Rows for a list that must index as the tuple of its entries does."""
    as_tuple, positions = tuple(index), np.arange(12).reshape(4, 3)
    return [
        Sample(
            "get_item",
            lambda F, x: F.identity(x)[index],
            lambda x: x[as_tuple],
            (uniform(4, 3),),
            case,
        ),
        Sample(
            "scatter_add",
            lambda F, a, b: F.scatter_add(a, index, b),
            scatter_add(case, as_tuple).reference,
            (uniform(4, 3), uniform(*positions[as_tuple].shape)),
            case,
        ),
    ]


def bad_index(message, name, x, *indexes):
    inputs = (x, fixed(indexes, np.int32))
    return Refusal(message, lambda F, *xs: getattr(F, name)(*xs), inputs, ValueError, True)


ROWS = [
    *list_as_tuple("list_of_lists", [[0, 1], [1, 2]]),
    *list_as_tuple("list_of_arrays", [np.array([3, 0, 3]), np.array([1, 2, 1])]),
    *list_as_tuple("list_of_number_and_list", [1, [0, 2]]),
    *list_as_tuple("list_of_one_list", [[0, 2]]),
    where("matrix", (3, 4), (3, 4), (3, 4)),
    where("broadcast", (3, 1), (2, 1, 4), ()),
    where("scalar", (), (), ()),
    where("empty", (0, 2), (0, 2), (2,)),
    select_item("int32", 5, np.int32),
    select_item("int64", 2, np.int64),
    select_item("empty", 0, np.int32),
    permutate("rows", (7, 2), 0, False),
    permutate("middle_inverse", (2, 7, 3), 1, True),
    permutate("last", (2, 7), -1, False, unlike_chainer="`permutate` takes a negative axis"),
    permutate("empty", (0, 2), 0, True),
    scatter_add("slices", (slice(1, None, 2), None)),
    scatter_add("element", (1, -1)),
    scatter_add("repeats", ([0, 3, 0], [1, -1, 1])),
    scatter_add("columns", (slice(None), [2, 2])),
    scatter_add("nothing", slice(0)),
    scatter_add("mask", np.array([True, False, True, True]), reads_data=True),
    Refusal("where: condition is float32", lambda F, x: F.where(x, x, x), (uniform(2),)),
    Refusal(
        "where: x is float32 but y is int32",
        lambda F, *xs: F.where(*xs),
        (booleans(2), uniform(2), integers(2, high=2)),
    ),
    Refusal(
        "where: the shapes .* do not broadcast",
        lambda F, c, x: F.where(c, x, x),
        (booleans(2), uniform(3)),
    ),
    Refusal(
        "select_item: x must have shape",
        lambda F, x, t: F.select_item(x, t),
        (uniform(2, 3), integers(3, high=3)),
    ),
    bad_index("select_item: index 3 is out of range", "select_item", uniform(2, 3), 0, 3),
    bad_index("select_item: index -1 is out of range", "select_item", uniform(2, 3), 0, -1),
    bad_index("permutate: index 2 is out of range", "permutate", uniform(2), 0, 2),
    bad_index("no permutation, since it lacks 1", "permutate", uniform(3), 0, 2, 2),
    Refusal(
        "permutate: indices must be a vector as long as axis 0",
        lambda F, x, order: F.permutate(x, order),
        (uniform(3), integers(2, high=2)),
    ),
    Refusal(
        r"a\[slices\] has shape \(2,\), but b has shape \(1,\)",
        lambda F, a, b: F.scatter_add(a, [0, 0], b),
        (uniform(3), uniform(1)),
    ),
    Refusal(
        "scatter_add: a is int32 but b is float32",
        lambda F, a, b: F.scatter_add(a, [0], b),
        (integers(3, high=2), uniform(1)),
    ),
    Refusal(
        "index 3 is out of bounds",
        lambda F, a, b: F.scatter_add(a, [3], b),
        (uniform(3), uniform(1)),
        IndexError,
        only_on_cpu=True,
    ),
]

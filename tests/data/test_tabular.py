"""Tables and their views."""

import itertools
import pickle

import numpy as np
import pytest

from chainer_lite.dataset.tabular import DelegateDataset, from_data


def table():
    return from_data((("a", [1, 2, 3]), ("b", np.array([4, 5, 6]))))


def single():
    return from_data(("u", [7, 8, 9]))


@pytest.mark.parametrize(
    ("view", "keys", "last"),
    [
        (table(), "ab", (3, 6)),
        (single(), "u", 9),
        (from_data({"a": [1, 2], ("b", "c"): lambda i: (i, -i)}), "abc", {"a": 2, "b": 1, "c": -1}),
        (from_data(("a", lambda i: i * i), size=4), "a", 9),
        (from_data((("a", "b"), lambda i: {"b": 0, "a": i}), size=2), "ab", {"a": 1, "b": 0}),
        (table().slice[[True, True, False], (-1, "a")], "ba", (5, 2)),
        (table().asdict().slice[:, "b"], "b", 6),
        (table().asdict().slice[:, ("b",)], "b", {"b": 6}),
        (single().slice[:2, ("u",)], "u", (8,)),
        (single().astuple(), "u", (9,)),
        (single().join(table().asdict()), "uab", {"u": 9, "a": 3, "b": 6}),
        (table().join(single()).slice[:, (2, 0, 2)], "uau", (9, 3, 9)),
        (table().transform("s", lambda a, b: a - b), "s", -3),
        (table().asdict().transform(("x", "y"), lambda b, a: (b, a)), "xy", (6, 3)),
        (table().transform_batch(("x",), lambda a, b: {"x": 2 * b}), "x", {"x": 12}),
        (DelegateDataset(table()), "ab", (3, 6)),
    ],
)
def test_views(view, keys, last):
    assert view.keys == tuple(keys)
    assert view.mode is (type(last) if isinstance(last, tuple | dict) else None)
    assert view[-1] == list(view)[-1] == last
    columns = view.astuple().fetch()
    assert list(zip(*columns, strict=True)) == list(view.astuple())


def test_slices_of_stacked_tables_are_those_of_a_list():
    values = list(range(7))
    parts = [from_data(("v", values[a:b])) for a, b in [(0, 2), (2, 2), (2, 7)]]
    stacked = parts[0].concat(*parts[1:])
    bounds = [None, -9, -2, 1, 4]
    for rows in itertools.starmap(slice, itertools.product(bounds, bounds, [1, 2, -1, -2])):
        assert stacked.slice[rows].fetch() == values[rows]
        assert stacked.slice[rows].slice[::-1].fetch() == values[rows][::-1]
    assert stacked.slice[[6, 0, -5, 0]].fetch() == [6, 0, 2, 0]


def test_only_what_is_asked_for_is_computed():
    calls, array = [], np.arange(9)
    lazy = from_data({"x": array, "y": calls.append})
    assert np.shares_memory(lazy.slice[2:5, "x"].fetch(), array)
    lazy.slice[[4, 1], "y"].fetch()
    assert calls == [4, 1]


def test_unnamed_columns_and_pickling():
    pairs = from_data(([1, 2], [3, 4])).join(from_data([5, 6]))
    assert list(pickle.loads(pickle.dumps(pairs.slice[1:]))) == [(2, 4, 6)]


def test_converters():
    converted = table().asdict().convert({"a": [1, 2.5]})
    assert converted["a"].tolist() == [1, 2.5]
    view = table().with_converter(lambda a, b: sum(a) + sum(b)).slice[:2]
    assert view.convert(view.fetch()) == view.asdict().convert(view.asdict().fetch()) == 12


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: from_data(("a", abs)), ValueError, "needs `size`"),
        (lambda: from_data(abs, size=1), ValueError, "needs a key"),
        (lambda: from_data([1, 2], size=3), ValueError, "must have 3 rows"),
        (lambda: table().slice[[True]], ValueError, "1 booleans"),
        (lambda: table().slice[[3]], IndexError, "out of range"),
        (lambda: table().slice[:, 2], IndexError, "no column 2"),
        (lambda: table().slice[:, "z"], KeyError, "no column 'z'"),
        (lambda: table().concat(single()), ValueError, "same keys"),
        (lambda: table().join(table()), ValueError, "must all differ"),
        (lambda: table().join(single().slice[:1]), ValueError, "equally long"),
        (lambda: table().transform("x", lambda a, b: (a, b))[0], ValueError, "2 values"),
        (lambda: single().transform("x", lambda u: (u,) if u > 7 else u)[:], ValueError, "now a"),
        (lambda: single().transform_batch("x", lambda u: u[:1]).fetch(), ValueError, "3 rows"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()

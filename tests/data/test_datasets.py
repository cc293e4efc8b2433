"""Combining and splitting data sets, and files of pickles."""

import io
import pickle

import numpy as np
import pytest

from chainer_lite import datasets as D
from chainer_lite.iterators import MultiprocessIterator


def listed(parts):
    return [list(part) for part in parts]


def test_combining():
    pairs, named = D.TupleDataset("abc", [1, 2, 3]), D.DictDataset(x="abc", self=[1, 2, 3])
    assert (len(pairs), pairs[-1], pairs[:2]) == (3, ("c", 3), [("a", 1), ("b", 2)])
    assert (named[0], named[2:]) == ({"x": "a", "self": 1}, [{"x": "c", "self": 3}])
    joined = D.TransformDataset(D.ConcatenatedDataset("ab", "", "c"), str.upper)
    assert list(joined) == ["A", "B", "C"]
    assert joined[::-2] == joined[[-1, 0]] == joined[np.array([2, 0])] == ["C", "A"]
    with pytest.raises(ValueError, match="equally long"):
        D.TupleDataset("a", "ab")
    with pytest.raises(ValueError, match="at least one"):
        D.DictDataset()


def test_splits_are_chainers():
    data = range(7)
    assert listed(D.split_dataset("abc", 1, [2, 0, 1])) == [["c"], ["a", "b"]]
    assert listed(D.split_dataset_n(data, 3)) == [[0, 1], [2, 3], [4, 5]]
    assert listed(D.split_dataset_n_random(data, 3, 1)) == [[6, 2], [1, 0], [4, 3]]
    assert listed(D.split_dataset_random(data, 3, 1)) == [[6, 2, 1], [0, 4, 3, 5]]
    assert list(map(listed, D.get_cross_validation_datasets(data, 3))) == [
        [[0, 1, 2, 3], [4, 5, 6]],
        [[4, 5, 6, 0, 1], [2, 3]],
        [[2, 3, 4, 5, 6], [0, 1]],
    ]
    assert list(map(listed, D.get_cross_validation_datasets_random(data, seed=1, n_fold=2))) == [
        [[6, 2, 1], [0, 4, 3, 5]],
        [[0, 4, 3, 5], [6, 2, 1]],
    ]


def test_a_split_without_a_seed_follows_numpys():
    first, second = D.split_dataset_random(range(20), 5)
    assert [*first, *second] == np.random.RandomState(0).permutation(20).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: D.SubDataset("abc", 2, 1), ValueError, "from 2 to 1"),
        (lambda: D.SubDataset("abc", 0, 2)[2], IndexError, "out of range"),
        (lambda: D.split_dataset("abc", 4), ValueError, "data set of 3"),
        (lambda: D.split_dataset("abc", 0.8), TypeError, "number of examples"),
        (lambda: D.split_dataset("abc", 1, [0]), ValueError, "`order` has 1"),
        (lambda: D.split_dataset_n("abc", 0), ValueError, "at least 1"),
        (lambda: D.get_cross_validation_datasets("abc"), TypeError, "n_folds"),
        (lambda: D.get_cross_validation_datasets("abc", 2, n_fold=3), ValueError, "older name"),
    ],
)
def test_bad_splits(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_workers_share_a_file_of_pickles(tmp_path, start_method):
    examples = [(i, str(i) * 2000) for i in range(200)]
    with D.open_pickle_dataset_writer(tmp_path / "data") as writer:
        for example in examples:
            writer.write(example)
    with (
        D.open_pickle_dataset(tmp_path / "data") as dataset,
        MultiprocessIterator(dataset, 200, n_processes=2) as it,
    ):
        assert sorted(next(it)) == examples
        assert dataset[-1] == examples[-1]


def test_an_example_that_cannot_be_pickled_leaves_no_trace():
    file = io.BytesIO()
    writer = D.PickleDatasetWriter(file, protocol=2)
    with pytest.raises(TypeError):
        writer.write([bytes(200_000), (x for x in ())])
    writer.write(1)
    assert file.getvalue() == pickle.dumps(1, 2)
    assert list(pickle.loads(pickle.dumps(D.PickleDataset(file)))) == [1]


def test_a_file_cut_inside_an_example_is_refused(tmp_path):
    second = pickle.dumps("second")
    for length in range(1, len(second)):
        (tmp_path / "data").write_bytes(pickle.dumps(1) + second[:length])
        with pytest.raises(pickle.UnpicklingError, match=r"data is cut short .* example 1"):
            D.open_pickle_dataset(tmp_path / "data")

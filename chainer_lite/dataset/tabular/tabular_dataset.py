"""A data set with named columns, and the views that its methods give."""

from __future__ import annotations

import bisect
import collections
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import is_array
from chainer_lite.dataset.convert import _concat_arrays
from chainer_lite.dataset.dataset_mixin import DatasetMixin, as_position

Rows: TypeAlias = list[int] | slice | None
KeyIndices: TypeAlias = tuple[int, ...] | None
Columns: TypeAlias = tuple[Any, ...]
Mode: TypeAlias = type | None


class TabularDataset(DatasetMixin):
    """A data set with named columns. Define `__len__`, `keys`, `mode` and `get_examples`.

    The methods that return a data set return a view, which copies and computes nothing until read.
    """

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of the columns."""
        raise NotImplementedError(f"{type(self).__name__} must define keys.")

    @property
    def mode(self) -> Mode:
        """What an example is: a `tuple`, a `dict`, or for None the value of the only column."""
        raise NotImplementedError(f"{type(self).__name__} must define mode.")

    def get_examples(self, indices: Rows, key_indices: KeyIndices) -> Columns:
        """Return a list or an array for each column asked for. None means all rows or columns."""
        raise NotImplementedError(f"{type(self).__name__} must define get_examples.")

    def get_example(self, i: int) -> Any:
        columns = self.get_examples([as_position(i, len(self))], None)
        return pack(self, [column[0] for column in columns])

    def __iter__(self) -> Iterator[Any]:
        return map(self.get_example, range(len(self)))

    def fetch(self) -> Any:
        """Return all the data, column by column, in the form that `mode` says."""
        return pack(self, self.get_examples(None, None))

    def convert(self, data: Any) -> Any:
        """Turn each column of fetched data into an array."""
        if isinstance(data, tuple):
            return tuple(map(_as_array, data))
        if isinstance(data, Mapping):
            return {key: _as_array(column) for key, column in data.items()}
        return _as_array(data)

    @property
    def slice(self) -> Any:
        """Index this with `[rows]` or `[rows, keys]` to get a view of those.

        Rows are a slice, indices or booleans. Keys are names or indices: a tuple, or a single one.
        """
        return Slicer(self)

    def astuple(self) -> TabularDataset:
        """Return a view whose examples are tuples."""
        return WithMode(self, tuple)

    def asdict(self) -> TabularDataset:
        """Return a view whose examples are dicts."""
        return WithMode(self, dict)

    def with_converter(self, converter: Callable[..., Any]) -> TabularDataset:
        """Return a view whose `convert` calls `converter` with the columns as its arguments."""
        return WithConverter(self, converter)

    def concat(self, *datasets: TabularDataset) -> TabularDataset:
        """Return a view with the rows of these data sets added. All must have the same keys."""
        return Concatenated(self, *datasets)

    def join(self, *datasets: TabularDataset) -> TabularDataset:
        """Return a view with the columns of these data sets added. All must be equally long."""
        return Joined(self, *datasets)

    def transform(self, keys: str | Sequence[str], transform: Callable[..., Any]) -> TabularDataset:
        """Return a view of what `transform` makes of each example, whose values are its arguments.

        It returns a tuple, a dict or a single value for `keys`, and that decides the mode.
        """
        return Transformed(self, keys, transform)

    def transform_batch(
        self, keys: str | Sequence[str], transform_batch: Callable[..., Any]
    ) -> TabularDataset:
        """Return a view with the columns `keys`, made by a function of whole columns."""
        return BatchTransformed(self, keys, transform_batch)


def pack(dataset: TabularDataset, values: Sequence[Any]) -> Any:
    """One value for each column, in the data set's mode."""
    if dataset.mode is dict:
        return dict(zip(dataset.keys, values, strict=True))
    return values[0] if dataset.mode is None else tuple(values)


def select(items: Any, indices: Sequence[int] | slice | None) -> Any:
    """The chosen items. An array stays an array."""
    if indices is None:
        return items
    if isinstance(indices, slice):
        return items[indices]
    return items[list(indices)] if is_array(items) else [items[i] for i in indices]


def _as_array(column: Any) -> Any:
    if is_array(column):
        return column
    return _concat_arrays(column, None) if len(column) else np.empty(0)


class DelegateDataset(TabularDataset):
    """Behaves like `dataset`. Subclass it to give a table a class and methods of your own."""

    def __init__(self, dataset: TabularDataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def keys(self) -> tuple[str, ...]:
        return self.dataset.keys

    @property
    def mode(self) -> Mode:
        return self.dataset.mode

    def get_examples(self, indices: Rows, key_indices: KeyIndices) -> Columns:
        return self.dataset.get_examples(indices, key_indices)

    def convert(self, data: Any) -> Any:
        return self.dataset.convert(data)


def _call_with(function: Callable[..., Any], packed: Any, mode: Mode) -> Any:
    if mode is None:
        return function(packed)
    return function(**packed) if mode is dict else function(*packed)


def _mode_of(packed: Any) -> Mode:
    if isinstance(packed, Mapping):
        return dict
    return tuple if isinstance(packed, tuple) else None


class WithMode(DelegateDataset):
    def __init__(self, dataset: TabularDataset, mode: Mode) -> None:
        super().__init__(dataset)
        self._mode = mode

    @property
    def mode(self) -> Mode:
        return self._mode


class WithConverter(DelegateDataset):
    def __init__(self, dataset: TabularDataset, converter: Callable[..., Any]) -> None:
        super().__init__(dataset)
        self._converter = converter

    def convert(self, data: Any) -> Any:
        return _call_with(self._converter, data, _mode_of(data))


class Slicer:
    def __init__(self, dataset: TabularDataset) -> None:
        self._dataset = dataset

    def __getitem__(self, index: Any) -> TabularDataset:
        rows, keys = index if isinstance(index, tuple) else (index, None)
        return _Sliced(self._dataset, rows, keys)


class _Sliced(DelegateDataset):
    def __init__(self, dataset: TabularDataset, rows: Any, keys: Any) -> None:
        super().__init__(dataset)
        self._rows = _as_positions(rows, len(dataset))
        self._is_single = not (keys is None or isinstance(keys, tuple | list))
        self._key_indices: KeyIndices = None
        if keys is not None:
            keys = [keys] if self._is_single else keys
            self._key_indices = tuple(_key_index(key, dataset.keys) for key in keys)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(select(self.dataset.keys, self._key_indices))

    @property
    def mode(self) -> Mode:
        if self._key_indices is None:
            return self.dataset.mode
        return None if self._is_single else self.dataset.mode or tuple

    def get_examples(self, indices: Rows, key_indices: KeyIndices) -> Columns:
        if self._key_indices is not None:
            key_indices = tuple(select(self._key_indices, key_indices))
        return self.dataset.get_examples(_as_rows(select(self._rows, indices)), key_indices)


def _as_rows(positions: Sequence[int]) -> Rows:
    """Positions as `get_examples` takes them. A range becomes a slice, so arrays are not copied."""
    if not isinstance(positions, range):
        return list(positions)
    if not positions:
        return slice(0, 0)
    return slice(positions.start, None if positions.stop < 0 else positions.stop, positions.step)


def _as_positions(rows: Any, length: int) -> Sequence[int]:
    if rows is None or isinstance(rows, slice):
        return range(length)[rows or slice(None)]
    if not hasattr(rows, "__len__"):
        raise TypeError(f"Rows are chosen by a slice, indices or booleans, not by {rows!r}.")
    if len(rows) and all(isinstance(row, bool | np.bool_) for row in rows):
        if len(rows) != length:
            raise ValueError(f"{len(rows)} booleans cannot choose among {length} rows.")
        return [position for position, is_chosen in enumerate(rows) if is_chosen]
    return [as_position(row, length) for row in rows]


def _key_index(key: Any, keys: tuple[str, ...]) -> int:
    if isinstance(key, int | np.integer):
        if not -len(keys) <= key < len(keys):
            raise IndexError(f"There is no column {key}: the keys are {keys}.")
        return operator.index(key) % len(keys)
    if key not in keys:
        raise KeyError(f"There is no column {key!r}: the keys are {keys}.")
    return keys.index(key)


class Concatenated(DelegateDataset):
    def __init__(self, *datasets: TabularDataset) -> None:
        if any(dataset.keys != datasets[0].keys for dataset in datasets):
            keys = [dataset.keys for dataset in datasets]
            raise ValueError(f"concat: the data sets must have the same keys, but have {keys}.")
        super().__init__(datasets[0])
        self._datasets = datasets

    def __len__(self) -> int:
        return sum(map(len, self._datasets))

    def get_examples(self, indices: Rows, key_indices: KeyIndices) -> Columns:
        starts = [0, *itertools.accumulate(map(len, self._datasets))]
        positions = select(range(starts[-1]), indices)
        wanted: dict[int, list[int]] = collections.defaultdict(list)  # each data set's rows
        places = []
        for position in positions:
            number = bisect.bisect(starts, position) - 1
            places.append((number, len(wanted[number])))
            wanted[number].append(position - starts[number])
        if len(wanted) <= 1:
            number, rows = next(iter(wanted.items()), (0, []))
            return self._datasets[number].get_examples(rows, key_indices)
        parts = {n: self._datasets[n].get_examples(rows, key_indices) for n, rows in wanted.items()}
        return tuple(
            [parts[number][column][row] for number, row in places]
            for column in range(len(select(self.keys, key_indices)))
        )


class Joined(DelegateDataset):
    def __init__(self, *datasets: TabularDataset) -> None:
        lengths = [len(dataset) for dataset in datasets]
        if len(set(lengths)) > 1:
            raise ValueError(f"join: the columns must be equally long, but have {lengths} rows.")
        super().__init__(datasets[0])
        self._datasets = datasets
        if len(set(self.keys)) < len(self.keys):
            raise ValueError(f"join: the keys must all differ, but are {self.keys}.")

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for dataset in self._datasets for key in dataset.keys)

    @property
    def mode(self) -> Mode:
        return next(filter(None, (dataset.mode for dataset in self._datasets)), tuple)

    def get_examples(self, indices: Rows, key_indices: KeyIndices) -> Columns:
        keys = select(self.keys, key_indices)
        columns: dict[str, Any] = {}
        for dataset in self._datasets:
            if own := {key: i for i, key in enumerate(dataset.keys) if key in keys}:
                found = dataset.get_examples(indices, tuple(own.values()))
                columns.update(zip(own, found, strict=True))
        return tuple(columns[key] for key in keys)


class _Computed(DelegateDataset):
    def __init__(
        self, dataset: TabularDataset, keys: str | Sequence[str], function: Callable[..., Any]
    ) -> None:
        super().__init__(dataset)
        self._keys = tuple(keys) if isinstance(keys, tuple | list) else (keys,)
        self._function = function
        self._mode: Mode = None
        self._is_mode_known = False

    @property
    def keys(self) -> tuple[Any, ...]:
        return self._keys

    @property
    def mode(self) -> Mode:
        if not self._is_mode_known:
            if len(self) == 0:
                return None if len(self._keys) == 1 else tuple
            self.get_examples([0], None)
        return self._mode

    def _apply(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """The function's result, as a value for each key."""
        result = _call_with(self._function, pack(self.dataset, arguments), self.dataset.mode)
        mode = _mode_of(result)
        if self._is_mode_known and mode is not self._mode:
            before, now = (m.__name__ if m else "single value" for m in (self._mode, mode))
            raise ValueError(f"The transform returned a {before} before, but now a {now}.")
        self._mode, self._is_mode_known = mode, True
        if mode is dict:
            return [result[key] for key in self._keys]
        values: Sequence[Any] = result if mode is tuple else (result,)
        if len(values) != len(self._keys):
            raise ValueError(f"The transform returned {len(values)} values for keys {self._keys}.")
        return values


class Transformed(_Computed):
    def get_examples(self, indices: Rows, key_indices: KeyIndices) -> Columns:
        examples = zip(*self.dataset.get_examples(indices, None), strict=True)
        results = [self._apply(example) for example in examples]
        chosen = select(range(len(self._keys)), key_indices)
        return tuple([result[i] for result in results] for i in chosen)


class BatchTransformed(_Computed):
    def get_examples(self, indices: Rows, key_indices: KeyIndices) -> Columns:
        count = len(select(range(len(self)), indices))
        columns = self._apply(self.dataset.get_examples(indices, None))
        lengths = [len(column) for column in columns]
        if any(length != count for length in lengths):
            raise ValueError(f"transform_batch was given {count} rows, but returned {lengths}.")
        return tuple(select(columns, key_indices))

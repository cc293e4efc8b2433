"""Tables made of several, one below or beside the other. The first one gives the converter."""

from __future__ import annotations

import bisect
import collections
import itertools
from typing import Any

from chainer_lite.dataset.tabular.delegating import DelegateDataset
from chainer_lite.dataset.tabular.tabular_dataset import (
    Columns,
    KeyIndices,
    Mode,
    Rows,
    TabularDataset,
    select,
)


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
        wanted: dict[int, list[int]] = collections.defaultdict(
            list
        )  # data set's number -> its rows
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

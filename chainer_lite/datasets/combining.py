"""Data sets that are made of other data sets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from chainer_lite.dataset.dataset_mixin import Dataset, DatasetMixin, as_position


def _common_length(owner: str, datasets: Mapping[Any, Dataset]) -> int:
    lengths = {key: len(dataset) for key, dataset in datasets.items()}
    if not lengths:
        raise ValueError(f"{owner} needs at least one data set.")
    if len(set(lengths.values())) > 1:
        raise ValueError(f"{owner}: the data sets must be equally long, but have {lengths}.")
    return lengths.popitem()[1]


class TupleDataset:
    """Example `i` is the tuple of each data set's example `i`. A slice gives a list of tuples."""

    def __init__(self, *datasets: Dataset) -> None:
        self._length = _common_length("TupleDataset", dict(enumerate(datasets)))
        self._datasets = datasets

    def __getitem__(self, index: Any) -> Any:
        parts = [dataset[index] for dataset in self._datasets]
        return list(zip(*parts, strict=True)) if isinstance(index, slice) else tuple(parts)

    def __len__(self) -> int:
        return self._length


class DictDataset:
    """Example `i` is a dict of each data set's example `i`. A slice gives a list of dicts."""

    def __init__(self, /, **datasets: Dataset) -> None:
        self._length = _common_length("DictDataset", datasets)
        self._datasets = datasets

    def __getitem__(self, index: Any) -> Any:
        parts = {key: dataset[index] for key, dataset in self._datasets.items()}
        if not isinstance(index, slice):
            return parts
        return [dict(zip(parts, row, strict=True)) for row in zip(*parts.values(), strict=True)]

    def __len__(self) -> int:
        return self._length


class ConcatenatedDataset(DatasetMixin):
    """The examples of several data sets, one data set after the other."""

    def __init__(self, *datasets: Dataset) -> None:
        self._datasets = datasets

    def __len__(self) -> int:
        return sum(map(len, self._datasets))

    def get_example(self, i: int) -> Any:
        position = as_position(i, len(self))
        for dataset in self._datasets:
            if position < len(dataset):
                break
            position -= len(dataset)
        return dataset[position]


class TransformDataset(DatasetMixin):
    """Example `i` is `transform(dataset[i])`, computed anew whenever it is read."""

    def __init__(self, dataset: Dataset, transform: Callable[[Any], Any]) -> None:
        self._dataset, self._transform = dataset, transform

    def __len__(self) -> int:
        return len(self._dataset)

    def get_example(self, i: int) -> Any:
        return self._transform(self._dataset[i])

"""Parts of a data set, for validation and cross-validation."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from chainer_lite.dataset.dataset_mixin import Dataset, DatasetMixin, as_position
from chainer_lite.dataset.random_order import RandomOrder


class SubDataset(DatasetMixin):
    """The examples `order[start:finish]` of a data set. `order` defaults to 0, 1, 2 and so on."""

    def __init__(self, dataset: Dataset, start: int, finish: int, order: Any = None) -> None:
        if not 0 <= start <= finish <= len(dataset):
            raise ValueError(
                f"The examples from {start} to {finish} are not a part of a data set of "
                f"{len(dataset)}."
            )
        if order is not None and len(order) != len(dataset):
            raise ValueError(
                f"`order` has {len(order)} indices, but the data set has {len(dataset)} examples."
            )
        self._dataset, self._order = dataset, order
        self._start, self._size = start, finish - start

    def __len__(self) -> int:
        return self._size

    def get_example(self, i: int) -> Any:
        index = self._start + as_position(i, self._size)
        return self._dataset[index if self._order is None else self._order[index]]


def split_dataset(
    dataset: Dataset, split_at: int, order: Any = None
) -> tuple[SubDataset, SubDataset]:
    """Return the examples `order[:split_at]` and `order[split_at:]`."""
    if not isinstance(split_at, int | np.integer):
        raise TypeError(f"A split is at a number of examples, not at {split_at!r}.")
    first = SubDataset(dataset, 0, split_at, order)
    return first, SubDataset(dataset, split_at, len(dataset), order)


def split_dataset_random(
    dataset: Dataset, first_size: int, seed: int | None = None
) -> tuple[SubDataset, SubDataset]:
    """Return `first_size` random examples, and the rest. Without `seed`, `numpy.random` decides."""
    return split_dataset(dataset, first_size, random_order(dataset, seed))


def split_dataset_n(dataset: Dataset, n: int, order: Any = None) -> list[SubDataset]:
    """Return `n` equally long parts. The last `len(dataset) % n` examples are in none of them."""
    _check_count("n", n)
    size = len(dataset) // n
    return [SubDataset(dataset, i * size, (i + 1) * size, order) for i in range(n)]


def split_dataset_n_random(dataset: Dataset, n: int, seed: int | None = None) -> list[SubDataset]:
    """Shuffle a data set, and split it as `split_dataset_n` does."""
    return split_dataset_n(dataset, n, random_order(dataset, seed))


def get_cross_validation_datasets(
    dataset: Dataset, n_folds: int | None = None, order: Any = None, *, n_fold: int | None = None
) -> list[tuple[SubDataset, SubDataset]]:
    """Return `n_folds` pairs (train, test). Each example is in exactly one of the test sets.

    `n_fold` is an older name of `n_folds`.
    """
    if None not in (n_folds, n_fold) and n_folds != n_fold:
        raise ValueError(f"n_folds is {n_folds}, but its older name n_fold is {n_fold}.")
    count = _check_count("n_folds", n_fold if n_folds is None else n_folds)
    size = len(dataset)
    order = np.arange(size) if order is None else order
    borders = [size * i // count for i in range(count, -1, -1)]
    # Each fold's order is turned so that its test examples come last.
    return [
        split_dataset(dataset, size - (end - start), np.roll(order, -end))
        for end, start in itertools.pairwise(borders)
    ]


def get_cross_validation_datasets_random(
    dataset: Dataset,
    n_folds: int | None = None,
    seed: int | None = None,
    *,
    n_fold: int | None = None,
) -> list[tuple[SubDataset, SubDataset]]:
    """Shuffle a data set, and return a (training, validation) pair for each fold."""
    shuffled = SubDataset(dataset, 0, len(dataset), random_order(dataset, seed))
    return get_cross_validation_datasets(shuffled, n_folds, n_fold=n_fold)


def random_order(dataset: Dataset, seed: int | None) -> Any:
    if seed is None:
        return RandomOrder(np.random.permutation(len(dataset)))
    return np.random.RandomState(seed).permutation(len(dataset))


def _check_count(name: str, count: Any) -> int:
    if not isinstance(count, int | np.integer):
        raise TypeError(f"{name} must be an integer, but is {count!r}.")
    if count < 1:
        raise ValueError(f"{name} must be at least 1, but is {count}.")
    return int(count)

"""Views of some of a table's rows and columns."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.dataset.dataset_mixin import as_position
from chainer_lite.dataset.tabular.delegating import DelegateDataset
from chainer_lite.dataset.tabular.tabular_dataset import (
    Columns,
    KeyIndices,
    Mode,
    Rows,
    TabularDataset,
    select,
)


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

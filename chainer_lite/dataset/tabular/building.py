"""Making a table of lists, arrays and functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from chainer_lite.dataset.tabular.tabular_dataset import (
    Columns,
    KeyIndices,
    Mode,
    Rows,
    TabularDataset,
    select,
)


def from_data(data: Any, *, size: int | None = None) -> TabularDataset:
    """Make a `TabularDataset` of one column, or of a tuple or a dict of columns.

    A column is a list or an array, optionally paired with its key as `(key, values)`. It may also
    be `(key, function)` or `(keys, function)`, where the function takes a row's index. `size` is
    the number of rows, and is needed if there are only functions.
    """
    is_single = not isinstance(data, tuple | Mapping) or _is_named(data)
    is_dict = isinstance(data, Mapping)
    entries = [data] if is_single else list(data.items() if is_dict else data)
    if not entries:
        raise ValueError("from_data needs at least one column.")
    named = [entry if is_dict or _is_named(entry) else (None, entry) for entry in entries]
    lengths = [len(values) for _, values in named if not callable(values)]
    if size is None and not lengths:
        raise ValueError("from_data needs `size` when all columns are functions.")
    size = lengths[0] if size is None else size
    if any(length != size for length in lengths):
        raise ValueError(f"from_data: each column must have {size} rows, but they have {lengths}.")

    first, *others = (_table_of(key, values, size) for key, values in named)
    if is_single:
        return first
    return first.join(*others).asdict() if is_dict else first.join(*others).astuple()


def _is_named(entry: Any) -> bool:
    if not (isinstance(entry, tuple) and len(entry) == 2):
        return False
    key, values = entry
    return isinstance(key, str) or (
        callable(values) and isinstance(key, tuple) and all(isinstance(k, str) for k in key)
    )


def _table_of(key: Any, values: Any, size: int) -> TabularDataset:
    if not callable(values):
        return _Column(key, values)
    if key is None:
        raise ValueError("from_data: a function needs a key, as in ('name', function).")
    return _Column("index", range(size)).transform(key, values)


class _Column(TabularDataset):
    def __init__(self, key: str | None, values: Sequence[Any]) -> None:
        self._key = f"_{id(self)}" if key is None else key  # it must differ from any it may join
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    @property
    def keys(self) -> tuple[str, ...]:
        return (self._key,)

    @property
    def mode(self) -> Mode:
        return None

    def get_examples(self, indices: Rows, key_indices: KeyIndices) -> Columns:
        return tuple(select([select(self._values, indices)], key_indices))

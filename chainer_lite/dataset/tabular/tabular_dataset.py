"""The interface of a data set with named columns."""

from __future__ import annotations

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

    # The views subclass this class, so each is imported where it is used.

    @property
    def slice(self) -> Any:
        """Index this with `[rows]` or `[rows, keys]` to get a view of those.

        Rows are a slice, indices or booleans. Keys are names or indices: a tuple, or a single one.
        """
        from chainer_lite.dataset.tabular.views import Slicer

        return Slicer(self)

    def astuple(self) -> TabularDataset:
        """Return a view whose examples are tuples."""
        from chainer_lite.dataset.tabular.views import WithMode

        return WithMode(self, tuple)

    def asdict(self) -> TabularDataset:
        """Return a view whose examples are dicts."""
        from chainer_lite.dataset.tabular.views import WithMode

        return WithMode(self, dict)

    def with_converter(self, converter: Callable[..., Any]) -> TabularDataset:
        """Return a view whose `convert` calls `converter` with the columns as its arguments."""
        from chainer_lite.dataset.tabular.views import WithConverter

        return WithConverter(self, converter)

    def concat(self, *datasets: TabularDataset) -> TabularDataset:
        """Return a view with the rows of these data sets added. All must have the same keys."""
        from chainer_lite.dataset.tabular.views import Concatenated

        return Concatenated(self, *datasets)

    def join(self, *datasets: TabularDataset) -> TabularDataset:
        """Return a view with the columns of these data sets added. All must be equally long."""
        from chainer_lite.dataset.tabular.views import Joined

        return Joined(self, *datasets)

    def transform(self, keys: str | Sequence[str], transform: Callable[..., Any]) -> TabularDataset:
        """Return a view of what `transform` makes of each example, whose values are its arguments.

        It returns a tuple, a dict or a single value for `keys`, and that decides the mode.
        """
        from chainer_lite.dataset.tabular.views import Transformed

        return Transformed(self, keys, transform)

    def transform_batch(
        self, keys: str | Sequence[str], transform_batch: Callable[..., Any]
    ) -> TabularDataset:
        """Like `transform`, for a function that takes and returns whole columns."""
        from chainer_lite.dataset.tabular.views import BatchTransformed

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

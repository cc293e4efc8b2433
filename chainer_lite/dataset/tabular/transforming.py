"""Tables that are computed from another table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from chainer_lite.dataset.tabular.delegating import DelegateDataset
from chainer_lite.dataset.tabular.tabular_dataset import (
    Columns,
    KeyIndices,
    Mode,
    Rows,
    TabularDataset,
    call_with,
    mode_of,
    pack,
    select,
)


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
        result = call_with(self._function, pack(self.dataset, arguments), self.dataset.mode)
        mode = mode_of(result)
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

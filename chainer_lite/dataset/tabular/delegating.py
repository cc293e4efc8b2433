"""Tables that pass everything on to another table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chainer_lite.dataset.tabular.tabular_dataset import (
    Columns,
    KeyIndices,
    Mode,
    Rows,
    TabularDataset,
    call_with,
    mode_of,
)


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
        return call_with(self._converter, data, mode_of(data))

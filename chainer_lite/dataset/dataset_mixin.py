"""What a data set is: anything with a length that can be indexed."""

from __future__ import annotations

import operator
from typing import Any, TypeAlias

import numpy as np

Dataset: TypeAlias = Any


class DatasetMixin:
    """A base class for data sets. Define `__len__` and `get_example`.

    Indexing with a slice, a list or an array then gives a list of examples.
    """

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            index = range(len(self))[index]
        elif not (isinstance(index, list) or (isinstance(index, np.ndarray) and index.ndim)):
            return self.get_example(index)
        return [self.get_example(i) for i in index]

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def get_example(self, i: int) -> Any:
        """Return example `i`, or raise IndexError."""
        raise NotImplementedError(f"{type(self).__name__} must define get_example.")


def as_position(index: int, length: int) -> int:
    """An index that may be negative, counted from the front."""
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"Index {index} is out of range for {length} examples.")
    return index % length

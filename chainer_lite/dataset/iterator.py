"""The interface of everything that yields batches."""

from __future__ import annotations

from typing import Any, Self

from chainer_lite.model.serializer import AbstractSerializer


class Iterator:
    """The base class of iterators, which yield lists of examples.

    A subclass defines `__next__` and the attributes `batch_size`, `epoch`, `epoch_detail`,
    `previous_epoch_detail` and `is_new_epoch`. To be resumed, it defines `serialize` too.
    """

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __next__.")

    def next(self) -> Any:
        """Return the next batch."""
        return self.__next__()

    def finalize(self) -> None:
        """Release what the iterator holds, such as workers. It may be called more than once."""

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the place in the data set."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finalize()

    def __del__(self) -> None:
        self.finalize()

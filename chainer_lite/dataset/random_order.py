"""A shuffle that no seed can repeat, and that a snapshot therefore has to hold."""

from __future__ import annotations

import contextvars
import os
import weakref
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.model.serializer import AbstractSerializer, optional

_by_identity: weakref.WeakValueDictionary[bytes, RandomOrder] = weakref.WeakValueDictionary()
_MAX_PEEKS = 2  # as at the first example of each part, for its shape

# An iterator's batch is used and dropped, whereas the user may keep what they read themselves.
is_reading_batch = contextvars.ContextVar("is_reading_batch", default=False)


class RandomOrder:
    """A permutation that all parts of a split share, so that loading it restores them all.

    Its copies in one process are one object, even if the parts arrive in separate pickles.
    """

    def __init__(self, indices: Array, identity: bytes | None = None) -> None:
        self._indices, self._identity = indices, identity or os.urandom(16)
        self._copied: set[int] = set()  # the first few examples that were read outside iterators
        _by_identity[self._identity] = self

    @staticmethod
    def exists() -> bool:
        """Whether this process has any. If not, no data set needs to be searched for one."""
        return bool(_by_identity)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        if len(self._copied) <= _MAX_PEEKS and not is_reading_batch.get():
            self._copied.update(np.ravel(chosen)[: _MAX_PEEKS + 1].tolist())
        return chosen

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._indices, self._identity)

    def serialize(self, serializer: AbstractSerializer, key: str) -> None:
        stored = optional(serializer, key, np.array(self._indices))
        if len(self._copied) > _MAX_PEEKS and not np.array_equal(stored, self._indices):
            place = getattr(serializer, "path", "") + key
            raise ValueError(
                "Examples were read from a random split that has no seed, and the file has another "
                "shuffle, so held-out examples that you copied would be trained on. Load first and "
                "read them afterwards, or split as the first run did, with split_dataset(data, n, "
                f"order=numpy.load(file)[{place!r}]). In a new run, give the split a seed."
            )
        self._indices = stored


def _unpickled(indices: Array, identity: bytes) -> RandomOrder:
    known = _by_identity.get(identity)
    return RandomOrder(indices, identity) if known is None else known

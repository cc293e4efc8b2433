"""A shuffle that no seed can repeat, and that a snapshot therefore has to hold."""

from __future__ import annotations

import os
import weakref
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.core.serializer import AbstractSerializer, optional

_by_identity: weakref.WeakValueDictionary[bytes, RandomOrder] = weakref.WeakValueDictionary()


class RandomOrder:
    """A permutation that all parts of a split share, so that loading it restores them all.

    Its copies in one process are one object, even if the parts arrive in separate pickles.
    """

    def __init__(self, indices: Array, identity: bytes | None = None) -> None:
        self._indices, self._identity = indices, identity or os.urandom(16)
        _by_identity[self._identity] = self

    @staticmethod
    def exists() -> bool:
        """Whether this process has any. If not, no data set needs to be searched for one."""
        return bool(_by_identity)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        return self._indices[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._indices, self._identity)

    def serialize(self, serializer: AbstractSerializer, key: str) -> None:
        self._indices = optional(serializer, key, np.array(self._indices))


def _unpickled(indices: Array, identity: bytes) -> RandomOrder:
    known = _by_identity.get(identity)
    return RandomOrder(indices, identity) if known is None else known

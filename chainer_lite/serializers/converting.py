"""A file's arrays after a user's function has renamed and rearranged them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.serializers.entries import Entries, Header, header_of
from chainer_lite.serializers.kinds import KINDS_KEY

Converter = Callable[[dict[str, Array]], Mapping[str, Array]]


def is_dotted(key: str) -> bool:
    """Whether a key is named as other frameworks do it."""
    return "." in key and "/" not in key


def _owner(array: Any) -> int:
    """What is equal for an array and its views."""
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return id(array)


class Converted(Entries):
    """What `convert` returns. Each array is freed once it is loaded, to make room for the next.

    `origins` maps a key to the one in the file that its array is a view of, if any.
    """

    def __init__(self, entries: Mapping[str, Array], convert: Converter) -> None:
        arrays = dict(entries)  # this keeps them alive, so that their ids stay unique
        arrays.pop(KINDS_KEY, None)  # a conversion may change them
        converted = convert(dict(arrays))
        if not isinstance(converted, Mapping):
            kind = type(converted).__name__
            raise TypeError(f"convert must return a dict of arrays, not a {kind}.")
        self._arrays = dict(converted)
        self._index: dict[str, Header | None] = dict.fromkeys(converted)
        names = {_owner(array): key for key, array in arrays.items() if is_dotted(key)}
        owners = {key: _owner(array) for key, array in self._arrays.items()}
        self.origins = {key: names[owner] for key, owner in owners.items() if owner in names}

    def header(self, key: str) -> Header:
        return self._index[key] or header_of(self._arrays, key)

    def __getitem__(self, key: str) -> Array:
        return self._arrays[key]

    def release(self, key: str) -> None:
        if (header := self.header(key)).shape:  # `OrderFinder` may look at a single value again
            self._index[key] = header
            del self._arrays[key]

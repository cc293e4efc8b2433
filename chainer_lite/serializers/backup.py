"""What a load keeps of an object, to put it back if the load fails."""

from __future__ import annotations

import collections
import copy
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from chainer_lite.autograd.variable import as_array
from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.backends.devices import copyto
from chainer_lite.model.chain import ChainList
from chainer_lite.model.link import Link
from chainer_lite.model.serializer import Deserializer, Serializer
from chainer_lite.serializers.values import is_deferred, join


class Nested:
    """A serializer whose parts are copies of it with a longer path."""

    path = ""

    def __getitem__(self, key: str) -> Self:
        part = copy.copy(self)
        part.path = join(self.path, key) + "/"
        return part


def _is_writeable(value: Any) -> bool:
    return is_array(value) and getattr(value.flags, "writeable", True)


def way_back(array: Array) -> Callable[[], None]:
    """A function that gives an array its present values again. They wait in host memory."""
    return functools.partial(copyto, array, np.array(to_host(array)))


class Backup(Nested, Serializer):
    """An object's values before a load, and which of them are tied.

    A `serialize` method may write anywhere, so all arrays are copied at once. Only `Link.serialize`
    is known not to. Then the load copies just those arrays that it overwrites.
    """

    def __init__(self) -> None:
        self.places: dict[tuple[int, str], object] = {}  # equal for attributes that are tied
        self.uses: collections.Counter[object] = collections.Counter()
        self.reads_keys_once = False  # whether the load will need no array of the file twice
        self._values: dict[str, Any] = {}
        self._ways_back: dict[int, Callable[[], None]] = {}  # by the id of an array
        self._copies_arrays = True

    def save(self, obj: Any) -> None:
        is_known = isinstance(obj, Link) and all(map(_has_links_serialize, obj.links()))
        self._copies_arrays = not is_known
        obj.serialize(self)
        has_views = any(x.base is not None for x in self._values.values() if is_array(x))
        self.reads_keys_once = is_known and not has_views

    def _takes_deferred(self) -> bool:
        return True

    def _attribute(self, link: Link, name: str, value: Any) -> Any:
        place: object = (id(link), name)
        if is_array(value) or name in link._params:
            place = id(vars(link)[name] if value is None else value)
        self.places[id(link), name] = place
        self.uses[place] += 1
        return self(name, value)

    def __call__(self, key: str, value: Any) -> Any:
        self._values[join(self.path, key)] = value
        if self._copies_arrays and self.lacks_contents_of(value):
            self._ways_back[id(as_array(value))] = way_back(as_array(value))
        return value

    def lacks_contents_of(self, value: Any) -> bool:
        """Whether this is an array that a load could overwrite, and there is no copy of it."""
        array = None if is_deferred(value) else as_array(value)
        return _is_writeable(array) and id(array) not in self._ways_back

    def restore(self, obj: Any) -> None:
        for undo in self._ways_back.values():
            undo()
        _Restore(self._values).load(obj)


def _has_links_serialize(link: Link) -> bool:
    return getattr(link.serialize, "__func__", None) is Link.serialize


class _Restore(Nested, Deserializer):
    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def _takes_deferred(self) -> bool:
        return True

    def __call__(self, key: str, value: Any) -> Any:
        return self._values.get(join(self.path, key), value)

    def _link_order(self, chain: ChainList) -> list[int]:
        return chain._own_order()

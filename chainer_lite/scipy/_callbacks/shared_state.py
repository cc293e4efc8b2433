"""What a callback reads from classes and modules, which a copy of it still shares with the caller.

That is their attributes, the globals of their functions, and whatever those hold.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.holders import Holders, is_data, is_users, names_in

_IMMUTABLE = (int, float, complex, str, np.generic, type(None))
_IMPLICIT = ("__call__", "__getitem__", "__matmul__", "forward")  # called without being named


class _Place(NamedTuple):
    """A name in a class, or in a module's dict."""

    owner: Any
    name: str

    def read(self) -> Any:
        value = (self.owner if type(self.owner) is dict else vars(self.owner)).get(self.name)
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        return value.fget if isinstance(value, property) else value

    def contents(self) -> list[Any]:
        """The numbers that can be reached from here, in a form that `==` compares."""
        return [_contents(x) for x in Holders(self.read()).leaves()]


def _contents(value: Any) -> Any:
    value = value._array if isinstance(value, Variable) else value
    if is_data(value):
        value = np.asarray(list(value) if type(value) in (set, deque) else value)
        return value.shape, hash(value.tobytes())
    if issubclass(type(value), _IMMUTABLE):
        return repr(value)
    return value.__code__ if type(value) is FunctionType else type(value)


def _places(values: list[Any]) -> Iterator[_Place]:
    """Those that the user's code among the values may read, going by the names that it mentions."""
    names, owners, seen = set(_IMPLICIT), dict[int, Any](), set[tuple[int, str]]()
    found: list[_Place] = []
    is_copied = True
    while values:
        for x in values:
            if type(x) is FunctionType and is_users(x.__globals__.get("__name__")):
                mentioned = names_in(x.__code__)
                names.update(mentioned)
                if not is_copied:
                    found += [_Place(x.__globals__, n) for n in mentioned if n in x.__globals__]
            elif type(x) is ModuleType:
                owners |= {id(x): vars(x)} if is_users(x.__name__) else {}
            else:
                bases = (x if issubclass(type(x), type) else type(x)).__mro__
                owners |= {id(base): base for base in bases if is_users(base.__module__)}
        for owner in owners.values():
            held = owner if type(owner) is dict else vars(owner)
            found += [_Place(owner, name) for name in names if name in held]
        new = {(id(x.owner), x.name): x for x in found if (id(x.owner), x.name) not in seen}
        seen.update(new)
        yield from new.values()
        values = Holders([x.read() for x in new.values()]).values if new else []
        found, is_copied = [], False


class SharedState:
    """That state as it is now. A place that holds a function stands for what that closes over."""

    def __init__(self, holders: Holders) -> None:
        self._before = [(place, place.contents()) for place in _places(holders.values)]

    def allow_changes_so_far(self) -> None:
        """Stop watching what the callback itself writes, such as a count of its calls."""
        self._before = [(place, then) for place, then in self._before if place.contents() == then]

    def changed(self) -> str | None:
        """The name of a place whose contents have changed."""
        return next((place.name for place, then in self._before if place.contents() != then), None)

"""A table whose keys are objects, such as arrays, that cannot be hashed or must not be kept."""

from __future__ import annotations

import weakref
from typing import Any, Generic, TypeVar

_Note = TypeVar("_Note")


class Identities(Generic[_Note]):
    """A note for each of some objects. It holds on only to those that allow no weak reference."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[Any, _Note]] = {}

    def put(self, thing: Any, note: _Note) -> None:
        try:
            self._notes[id(thing)] = weakref.ref(thing), note
        except TypeError:
            self._notes[id(thing)] = (lambda: thing), note

    def get(self, thing: Any) -> _Note | None:
        reference, note = self._notes.get(id(thing), (None, None))
        return note if reference is not None and reference() is thing else None

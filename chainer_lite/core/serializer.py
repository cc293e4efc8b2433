"""The interface between objects that have state and the formats that store it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self


class AbstractSerializer:
    """What an object's `serialize` method is given, to save or to load."""

    def __getitem__(self, key: str) -> Self:
        """Return the serializer for the part called `key`."""
        raise NotImplementedError

    def __call__(self, key: str, value: Any) -> Any:
        """Save `value` and return it, or return the stored one. Arrays are loaded in place."""
        raise NotImplementedError


class Serializer(AbstractSerializer):
    """The base class of serializers that save."""

    def save(self, obj: Any) -> None:
        """Save the state of an object that has a `serialize` method."""
        obj.serialize(self)


class Deserializer(AbstractSerializer):
    """The base class of serializers that load."""

    _undo_steps: list[Callable[[], object]] | None = None  # a list during a load that can be undone

    def load(self, obj: Any) -> None:
        """Load the state of an object that has a `serialize` method."""
        obj.serialize(self)


def optional(serializer: AbstractSerializer, key: str, value: Any) -> Any:
    """Like `serializer(key, value)`, for a key that older files lack. Then `value` stays."""
    try:
        return serializer(key, value)
    except KeyError:
        return value


def if_load_fails(serializer: AbstractSerializer, undo: Callable[[], object]) -> None:
    """Register how to undo a change that loading the old values again would not undo."""
    if isinstance(serializer, Deserializer) and serializer._undo_steps is not None:
        serializer._undo_steps.append(undo)

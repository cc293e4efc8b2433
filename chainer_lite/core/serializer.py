"""The interface between objects that have state and the formats that store it."""

from __future__ import annotations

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
        obj.serialize(self)


class Deserializer(AbstractSerializer):
    """The base class of serializers that load."""

    def load(self, obj: Any) -> None:
        obj.serialize(self)

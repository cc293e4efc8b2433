"""The interface between objects that have state and the formats that store it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from chainer_lite.model.chain import ChainList
    from chainer_lite.model.link import Link


class AbstractSerializer:
    """What an object's `serialize` method is given, to save or to load."""

    def _takes_deferred(self) -> bool:
        """Whether a deferred Parameter may stand for its array. A load then returns a new array."""
        return False

    def __getitem__(self, key: str) -> Self:
        """Return the serializer for the part called `key`."""
        raise NotImplementedError

    def __call__(self, key: str, value: Any) -> Any:
        """Save `value` and return it, or return the stored one. Arrays are loaded in place."""
        raise NotImplementedError

    def _attribute(self, link: Link, name: str, value: Any) -> Any:
        """Save or load a parameter's array or a persistent value, which other links may share."""
        return self(name, value)

    def _note_layer(self, owner: object) -> None:
        """Note that this part is one layer or update rule, which loads whole and as its kind."""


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

    # Our own file formats override these, because they can see all that a file holds.

    def _link_order(self, chain: ChainList) -> list[int]:
        """The numbers under which the file holds the chain's links, from the first to the last."""
        return chain._stated_order(self) or chain._only_order(chain._likely_orders())


def serialize_attribute(serializer: Any, link: Link, name: str, value: Any) -> Any:
    """Save or load a link's parameter or persistent value, and return the value."""
    if isinstance(serializer, AbstractSerializer):
        return serializer._attribute(link, name, value)
    return serializer(name, value)


def takes_deferred(serializer: Any) -> bool:
    return isinstance(serializer, AbstractSerializer) and serializer._takes_deferred()


def expect_no_other_keys(serializer: Any, owner: object) -> None:
    """Make a strict load refuse this part if it is of another kind, or has arrays to spare."""
    if isinstance(serializer, AbstractSerializer):
        serializer._note_layer(owner)


def path_translator(serializer: Any, link: Link) -> Callable[[str], str]:
    """Return a function from a path in the file, such as '/3/W/lr', to the same place in `link`.

    They differ where a Sequential numbers its links in another way than the one that was saved.
    """
    stored_paths = link._stored_paths(serializer) if isinstance(serializer, Deserializer) else {}
    own_paths = {stored: own for own, stored in stored_paths.items()}

    def translate(path: str) -> str:
        known = path
        while known and known not in own_paths:
            known = known.rpartition("/")[0]
        return own_paths.get(known, "") + path[len(known) :]

    return translate


def optional(serializer: AbstractSerializer, key: str, value: Any) -> Any:
    """Save or load a value whose key older files lack. If the key is missing, return `value`."""
    try:
        return serializer(key, value)
    except KeyError:
        return value


def if_load_fails(serializer: AbstractSerializer, undo: Callable[[], object]) -> None:
    """Register how to undo a change that loading the old values again would not undo."""
    if isinstance(serializer, Deserializer) and serializer._undo_steps is not None:
        serializer._undo_steps.append(undo)

"""Links that hold other links, by name or by position."""

from __future__ import annotations

from collections.abc import Iterator, MutableSequence
from typing import Any

from chainer_lite.core.link import Link


def _check_link(link: object) -> None:
    if not isinstance(link, Link):
        raise TypeError(f"Expected a Link, not a {type(link).__name__}.")


class Chain(Link):
    """A link with named children: those assigned inside `init_scope`, and the keywords."""

    def __init__(self, **links: Link) -> None:
        super().__init__()
        self._children: set[str] = set()
        for name, link in links.items():
            self.add_link(name, link)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._within_init_scope and isinstance(value, Link):
            if name not in self._children and hasattr(self, name):
                raise AttributeError(f"Cannot add the link {name!r}: that attribute exists.")
            value.name = name
            self._children.add(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._children.discard(name)
        super().__delattr__(name)

    def add_link(self, name: str, link: Link) -> None:
        """Register a child, as assigning it inside `init_scope` does."""
        self._check_name_is_free(name, "link")
        _check_link(link)
        with self.init_scope():
            setattr(self, name, link)

    def _named_children(self) -> list[tuple[str, Link]]:
        named = [(name, vars(self)[name]) for name in sorted(self._children)]
        return [(name, child) for name, child in named if isinstance(child, Link)]

    def _copy_children(self) -> None:
        self._children = set(self._children)
        for name, child in self._named_children():
            vars(self)[name] = twin = child.copy("share")
            twin.name = name


class ChainList(Link, MutableSequence[Any]):
    """A link whose children form a list. Their names are their positions."""

    def __init__(self, *links: Link) -> None:
        super().__init__()
        self._children: list[Link] = []
        for link in links:
            self.add_link(link)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._within_init_scope and isinstance(value, Link):
            raise TypeError(f"A ChainList has no named links such as {name!r}. Use append.")
        super().__setattr__(name, value)

    def _set_children(self, children: list[Link]) -> None:
        for child in children:
            _check_link(child)
        self._children = children
        for position, child in enumerate(children):
            vars(child)["name"] = str(position)

    def _items(self) -> list[Any]:
        """What the list operations work on. They change a copy, which `_set_items` validates."""
        return self._children

    def _set_items(self, items: list[Any]) -> None:
        self._set_children(items)

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items())

    def __getitem__(self, index: Any) -> Any:
        return self._items()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        items = list(self._items())
        items[index] = value
        self._set_items(items)

    def __delitem__(self, index: Any) -> None:
        items = list(self._items())
        del items[index]
        self._set_items(items)

    def insert(self, index: int, link: Any) -> None:
        items = list(self._items())
        items.insert(index, link)
        self._set_items(items)

    def add_link(self, link: Link) -> None:
        """Add a child at the end."""
        _check_link(link)
        self._set_items([*self._items(), link])

    def _named_children(self) -> list[tuple[str, Link]]:
        return [(str(position), child) for position, child in enumerate(self._children)]

    def _copy_children(self) -> None:
        self._set_children([child.copy("share") for child in self._children])

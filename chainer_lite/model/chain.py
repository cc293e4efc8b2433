"""Links that hold other links, by name or by position."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from typing import Any, cast

import numpy as np

from chainer_lite.model.link import Link
from chainer_lite.model.serializer import Deserializer, Serializer, optional

ORDER_KEY = "_link_order"


def _check_link(link: object) -> None:
    if not isinstance(link, Link):
        raise TypeError(f"Expected a Link, not a {type(link).__name__}.")


class Chain(Link):
    """A link with named children: those assigned inside `init_scope`, and the keywords.

    ```python
    class MLP(Chain):
        def __init__(self):
            super().__init__()
            with self.init_scope():
                self.hidden = L.Linear(4, 8)
                self.out = L.Linear(8, 2)

        def forward(self, x):
            return self.out(F.relu(self.hidden(x)))

    model = MLP()
    assert model(np.ones((5, 4), np.float32)).shape == (5, 2)
    assert "/hidden/W" in dict(model.namedparams())
    ```
    """

    def __init__(self, **links: Link) -> None:
        super().__init__()
        self._children: set[str] = set()
        for name, link in links.items():
            self.add_link(name, link)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if self._within_init_scope and isinstance(value, Link):
            # Models that were written for Chainer may have a child that is called "summary".
            is_free = name == "summary" and name not in vars(self)
            if name not in self._children and hasattr(self, name) and not is_free:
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
        attributes, names = self.__dict__, sorted(self._children)
        return [(name, attributes[name]) for name in names if isinstance(attributes[name], Link)]

    def _copy_children(self) -> None:
        self._children = set(self._children)
        for name, child in self._named_children():
            vars(self)[name] = twin = child.copy("share")
            twin.name = name


class ChainList(Link, MutableSequence[Any]):
    """A link whose children form a list. Their names are their positions.

    A file's links are loaded by position. If a load says that the file cannot tell their order, set
    `numbers_in_file` to the numbers in its keys, from that of the first link to that of the last.
    """

    numbers_in_file: Sequence[int] | None = None

    def __init__(self, *links: Link) -> None:
        super().__init__()
        self._children: MutableSequence[Link] = []
        for link in links:
            self.add_link(link)

    def __setattr__(self, name: str, value: object) -> None:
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
        return cast("list[Link]", self._children)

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

    def _append(self, link: Any) -> None:
        _check_link(link)
        vars(link)["name"] = str(len(self._children))
        self._children.append(link)

    def insert(self, index: int, link: Any) -> None:
        if index >= len(self._items()):
            self._append(link)
        else:
            items = list(self._items())
            items.insert(index, link)
            self._set_items(items)

    def clear(self) -> None:
        self._set_items([])

    def add_link(self, link: Link) -> None:
        """Add a child at the end."""
        _check_link(link)
        self._append(link)

    def _named_children(self) -> list[tuple[str, Link]]:
        return [(str(position), child) for position, child in enumerate(self._children)]

    def _copy_children(self) -> None:
        self._set_children([child.copy("share") for child in self._children])

    # An order is a list of the numbers in the links' paths, from the first link to the last.

    def _link_positions(self) -> list[int]:
        return [at for at, item in enumerate(self._items()) if isinstance(item, Link)]

    def _own_order(self) -> list[int]:
        return list(range(len(self._children)))

    def _likely_orders(self, count: int | None = None) -> list[list[int]]:
        """The orders in which Chainer may have saved this list, or one of `count` links."""
        return [self._own_order()]

    def _children_by_position(self) -> list[tuple[str, Link]]:
        items = self._items()
        return [(str(rank), items[at]) for rank, at in enumerate(self._link_positions())]

    def _stored_children(self, serializer: Any) -> list[tuple[str, Link]]:
        own = order = self._own_order()
        if self._is_built_in() or not own:
            return self._named_children()
        if isinstance(serializer, Deserializer):
            order = serializer._link_order(self)
        elif len(own) > 1:
            recorded = optional(serializer, ORDER_KEY, np.array(own, np.int32))
            if not isinstance(serializer, Serializer):  # one with no base class may be loading
                order = self._as_order(recorded)
        stored = dict(zip(own, order, strict=True))
        return [(str(stored[number]), child) for number, child in enumerate(self._children)]

    def _stated_order(self, serializer: Deserializer) -> list[int] | None:
        """The order that the file records, or else the one that the user has given."""
        if (recorded := optional(serializer, ORDER_KEY, None)) is not None:
            return self._as_order(recorded)
        if self.numbers_in_file is None:
            return None
        order = list(self.numbers_in_file)
        if not len(order) == len(set(order)) == len(self._children):
            raise ValueError(
                f"numbers_in_file must have another number for each of the {len(self._children)} "
                f"links, but is {order}."
            )
        return order

    def _as_order(self, recorded: Any) -> list[int]:
        """The links that the file lacks get numbers that it lacks too."""
        numbers = np.ravel(recorded).tolist()
        if set(numbers) != set(range(len(numbers))):
            raise ValueError(f"{ORDER_KEY} must list each link's number once, but is {recorded}.")
        count = len(self._children)
        return [*map(int, numbers[:count]), *range(len(numbers), count)]

    def _only_order(self, orders: Iterable[list[int]], source: str = "The file") -> list[int]:
        first, *others = dict.fromkeys(map(tuple, orders))
        if others:
            choices = " or ".join(str(list(order)) for order in (first, *others))
            raise ValueError(
                f"{source} does not say which of its links comes where in this "
                f"{type(self).__name__}: from the first to the last, they may be {choices}. Set "
                "its `numbers_in_file` to the right list, and load again. Other frameworks count "
                "upward. Chainer counts as `link.name` does in the model that was saved, which "
                "depends on how its layers were inserted and replaced."
            )
        return list(first)

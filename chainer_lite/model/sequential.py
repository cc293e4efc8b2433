"""A model that is a pipeline of links and plain functions."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.model.chain import ChainList
from chainer_lite.model.link import Link
from chainer_lite.model.outline import function_name

Layer = Callable[..., Any]


def _common_length(layers: list[Layer], others: list[Layer]) -> int:
    pairs = zip(layers, others, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] is pair[1], pairs)))


def _check_layers(layers: list[Layer]) -> None:
    for layer in layers:
        if not callable(layer):
            raise ValueError(f"A layer must be callable, and {layer!r} is not.")


def _first_link(layers: list[Layer]) -> int:
    return next((at for at, layer in enumerate(layers) if isinstance(layer, Link)), 0)


@dataclasses.dataclass(eq=False)
class Numbering:
    """How many links a Sequential has. It holds none of them, so they can refer to it."""

    count: int


class Sequential(ChainList):
    """Calls its layers in order. A tuple that one returns becomes the arguments of the next.

    A layer is any callable. Only the links among them are children, and are numbered in paths.
    The numbers are Chainer's, so that it can read our files: four links are 0, 3, 2 and 1. Loading,
    `copyparams` and `addgrads` match links by position, whatever their numbers are.
    """

    _numbering: Numbering | None = None

    def __init__(self, *layers: Layer) -> None:
        super().__init__()
        self._layers: list[Layer] = []
        self.extend(layers)

    def _items(self) -> list[Layer]:
        return self._layers

    def _set_items(self, items: list[Layer]) -> None:
        """Replace the stretch of layers that differs. The other links keep their order."""
        _check_layers(items)
        old, children = self._layers, list(self._children)
        start = _common_length(old, items)
        same_end = _common_length(old[start:][::-1], items[start:][::-1])
        for layer in old[start : len(old) - same_end]:
            if isinstance(layer, Link):
                children.remove(layer)
        first = _first_link(items)
        for position, layer in enumerate(items[start : len(items) - same_end], start):
            if isinstance(layer, Link):
                # Chainer's rule: one after the position, among the layers, of the first link.
                children.insert(first + 1 if position > first else min(position, 1), layer)
        self._layers = items
        self._set_children(children)

    def _set_children(self, children: list[Link]) -> None:
        super()._set_children(children)
        self._numbering = None

    def _append(self, layer: Any) -> None:
        _check_layers([layer])
        self._layers.append(layer)
        if not isinstance(layer, Link):
            return
        first = _first_link(self._layers)
        number = min(first + 1, len(self._children))
        numbering = self._numbering or self._count_from_end(number)
        self._children.insert(number, layer)
        numbering.count += 1
        if number > first:
            self._name_from_end(layer, numbering, number)
        else:
            vars(layer)["name"] = str(number)

    def _count_from_end(self, start: int) -> Numbering:
        """Prepare for appends, which all insert at `start`, so that none must rename the rest."""
        self._children = collections.deque(self._children)
        self._numbering = Numbering(len(self._children))
        for number, child in reversed(list(enumerate(self._children))[start:]):
            self._name_from_end(child, self._numbering, number)
        return self._numbering

    @staticmethod
    def _name_from_end(child: Link, numbering: Numbering, number: int) -> None:
        if child._place is None or child._place[0] is not numbering:  # it may be here twice
            vars(child)["_place"] = numbering, numbering.count - 1 - number
        vars(child).pop("name", None)

    def _fresh_order(self, count: int) -> list[int]:
        """The order of a Sequential like this, of `count` links, that was built in one go."""
        first = _first_link(self._layers)
        ranks = range(len(self._children))
        return [count + first - rank if first < rank < count else rank for rank in ranks]

    def _own_order(self) -> list[int]:
        links, children = [self._layers[at] for at in self._link_positions()], list(self._children)
        fresh = self._fresh_order(len(links))
        if all(children[number] is link for number, link in zip(fresh, links, strict=True)):
            return fresh
        numbers = collections.defaultdict(list)  # a link that is here twice has two
        for number, child in enumerate(children):
            numbers[id(child)].append(number)
        return [numbers[id(link)].pop() for link in links]

    def _likely_orders(self, count: int | None = None) -> list[list[int]]:
        own_count = len(self._children)
        if count is not None and count > own_count:
            return [self._fresh_order(count)]
        fresh = [self._fresh_order(own_count), self._fresh_order(count or own_count)]
        return [self._own_order(), *fresh]

    def _copy_children(self) -> None:
        twins = {id(child): child.copy("share") for child in self._children}
        self._layers = [twins.get(id(layer), layer) for layer in self._layers]
        self._set_children([twins[id(child)] for child in self._children])

    def _printed_parts(self) -> list[tuple[str, Any]]:
        return [(str(position), layer) for position, layer in enumerate(self._layers)]

    def forward(self, *x: Any) -> Any:
        """Pass the arguments through the layers."""
        if not self._layers:
            raise RuntimeError("This Sequential has no layers.")
        result: Any = x
        for layer in self._layers:
            result = layer(*result) if isinstance(result, tuple) else layer(result)
        return result

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"Only a Sequential can be added, not a {type(other).__name__}.")
        return Sequential(*self, *other)

    # These are the list methods, under the parameter names that callers use.

    def append(self, layer: Layer) -> None:
        self._append(layer)

    def extend(self, sequential: Iterable[Layer]) -> None:
        _check_layers(layers := list(sequential))
        for layer in layers:
            self._append(layer)

    def insert(self, i: int, layer: Layer) -> None:
        super().insert(i, layer)

    def pop(self, i: int = -1) -> Any:
        return super().pop(i)

    def remove(self, layer: Layer) -> None:
        del self[self.index(layer)]

    def count(self, layer: Layer) -> int:
        return self._layers.count(layer)

    def index(self, layer: Layer, start: int | None = None, end: int | None = None) -> int:
        return self._layers.index(layer, start or 0, len(self) if end is None else end)

    def count_by_layer_type(self, type_name: str) -> int:
        """Count the layers whose class, or function, has this name."""
        return sum(function_name(layer) == type_name for layer in self)

    def remove_by_layer_type(self, type_name: str) -> None:
        """Remove the layers whose class, or function, has this name."""
        for layer in [layer for layer in self if function_name(layer) == type_name]:
            self.remove(layer)

    def flatten(self) -> Sequential:
        """Return a Sequential of the same layers, with nested Sequentials spliced in."""
        nested = [layer.flatten() if isinstance(layer, Sequential) else [layer] for layer in self]
        return Sequential(*(layer for layers in nested for layer in layers))


Link._sequence_type = Sequential

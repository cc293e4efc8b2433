"""A model that is a pipeline of links and plain functions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.core.chain import ChainList
from chainer_lite.core.link import Link

Layer = Callable[..., Any]


def _type_name(layer: Layer) -> str:
    function = layer.func if isinstance(layer, functools.partial) else layer
    return str(getattr(function, "__name__", type(function).__name__))


def _common_length(layers: list[Layer], others: list[Layer]) -> int:
    pairs = zip(layers, others, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] is pair[1], pairs)))


class Sequential(ChainList):
    """Calls its layers in order. A tuple that one returns becomes the arguments of the next.

    A layer is any callable. Only the links among them are children, and are numbered in paths.
    The numbers are Chainer's, which saved files depend on: four links are 0, 3, 2 and 1.
    """

    def __init__(self, *layers: Layer) -> None:
        super().__init__()
        self._layers: list[Layer] = []
        self.extend(layers)

    def _items(self) -> list[Layer]:
        return self._layers

    def _set_items(self, items: list[Layer]) -> None:
        """Replace the stretch of layers that differs. The other links keep their order."""
        for layer in items:
            if not callable(layer):
                raise ValueError(f"A layer must be callable, and {layer!r} is not.")
        old, children = self._layers, list(self._children)
        start = _common_length(old, items)
        same_end = _common_length(old[start:][::-1], items[start:][::-1])
        for layer in old[start : len(old) - same_end]:
            if isinstance(layer, Link):
                children.remove(layer)
        for position, layer in enumerate(items[start : len(items) - same_end], start):
            if isinstance(layer, Link):
                # Chainer's rule: one after the position, among the layers, of the first link.
                first = next((at for at in range(position) if isinstance(items[at], Link)), 0)
                children.insert(first + 1 if position else 0, layer)
        self._layers = items
        self._set_children(children)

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
        self._set_items([*self, layer])

    def extend(self, sequential: Iterable[Layer]) -> None:
        self._set_items([*self, *sequential])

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
        return sum(_type_name(layer) == type_name for layer in self)

    def remove_by_layer_type(self, type_name: str) -> None:
        """Remove the layers whose class, or function, has this name."""
        for layer in [layer for layer in self if _type_name(layer) == type_name]:
            self.remove(layer)

    def flatten(self) -> Sequential:
        """Return a Sequential of the same layers, with nested Sequentials spliced in."""
        nested = [layer.flatten() if isinstance(layer, Sequential) else [layer] for layer in self]
        return Sequential(*(layer for layers in nested for layer in layers))

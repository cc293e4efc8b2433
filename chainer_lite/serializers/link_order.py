"""Finding which of a file's links comes where in a Sequential, if the file does not record it.

An order lists the numbers in the file's keys, from that of the first link to that of the last.
Chainer's depends on how the Sequential was built, and other frameworks count upward.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Mapping

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, is_array
from chainer_lite.model.chain import ChainList
from chainer_lite.model.link import Link
from chainer_lite.serializers.entries import header_of

_NUMBER = re.compile(r"[0-9]{1,9}")

Order = list[int]
Shapes = dict[str, set[Shape | None]]  # by the name of an attribute. None is any shape.


def _shapes_in(link: Link) -> Shapes:
    """The arrays' shapes by name. Paths are left out: a Sequential's may differ in the file."""
    shapes: Shapes = {}
    for part in link.links():
        for name, param in part._own_params():
            shapes.setdefault(name, set()).add(param.shape if param.is_initialized else None)
        for name in part._persistent:
            value = getattr(part, name)
            shapes.setdefault(name, set()).add(value.shape if is_array(value) else None)
    return shapes


def _best(orders: list[Order], score: Callable[[Order], int]) -> list[Order]:
    scores = list(map(score, orders))
    return [order for order, own in zip(orders, scores, strict=True) if own == max(scores)]


class OrderFinder:
    """Picks among the orders that a file may have by what it holds, and raises if two remain.

    `origins` is None for a file that is numbered in Chainer's way. For any other, it maps keys to
    the names that they had before a conversion, as far as those are known.
    """

    def __init__(
        self, entries: Mapping[str, Array], source: str, origins: Mapping[str, str] | None
    ) -> None:
        self._entries, self._source, self._origins = entries, source, origins
        # A snapshot holds a model, and then an optimizer, whose state may tell less.
        self._found: dict[int, tuple[ChainList, Order]] = {}

    @functools.cached_property
    def _sorted_keys(self) -> list[str]:
        return sorted(self._entries)

    def _keys_by_number(self, prefix: str) -> dict[int, list[str]]:
        keys = self._sorted_keys
        groups: dict[int, list[str]] = {}
        for key in keys[bisect.bisect(keys, f"{prefix}0") : bisect.bisect(keys, f"{prefix}:")]:
            head, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and _NUMBER.fullmatch(head):
                groups.setdefault(int(head), []).append(key)
        return groups

    def _candidates(self, chain: ChainList, numbers: Mapping[int, object]) -> list[Order]:
        count = max(numbers, default=-1) + 1
        if self._origins is None:
            return chain._likely_orders(count)
        chainers = chain._likely_orders(count if count == len(numbers) else None)
        positions = chain._link_positions()  # PyTorch counts the activations too
        return [*chainers, list(range(len(positions))), positions]

    def find(self, chain: ChainList, path: str, is_ignored: Callable[[str], bool]) -> Order:
        prefix = f"{path.strip('/')}/".lstrip("/")
        groups = self._keys_by_number(prefix)
        orders = self._candidates(chain, groups)
        if all(order == orders[0] for order in orders):
            return orders[0]
        if id(chain) in self._found and self._found[id(chain)][1] in orders:
            return self._found[id(chain)][1]
        wanted = {n: [key for key in keys if not is_ignored(key)] for n, keys in groups.items()}
        needed = [_shapes_in(link) for _, link in chain._children_by_position()]

        def links_used(order: Order) -> int:
            pairs = zip(order, needed, strict=True)
            return sum(
                any(_attribute_of(key, shapes) for key in groups.get(number, ()))
                for number, shapes in pairs
            )

        def has_the_shapes(order: Order) -> bool:
            # A link that is ignored by its own path must not rule out the true order.
            return all(
                self._fits(key, shapes) or is_ignored(_renumbered(key, prefix, own))
                for own, stored, shapes in zip(chain._own_order(), order, needed, strict=True)
                for key in wanted.get(stored, ())
            )

        fitting = list(filter(has_the_shapes, orders))
        if not fitting and not self._holds_rules(wanted, needed):
            return orders[0]  # the load goes on to name the array that does not fit
        orders = _best(fitting or orders, links_used)
        orders = _best(orders, lambda order: self._follows_origins(order, groups))
        contents = {number: self._content(keys, prefix) for number, keys in wanted.items()}
        effects: dict[object, Order] = {}
        for order in orders:
            effects.setdefault(tuple(contents.get(number, ()) for number in order), order)
        source = f"{prefix!r} in {self._source}" if prefix else self._source
        order = chain._only_order(effects.values(), source)
        if all(other == order for other in orders):
            self._found[id(chain)] = chain, order
        return order

    def check_ignored(
        self, chain: ChainList, order: Order, path: str, is_ignored: Callable[[str], bool]
    ) -> None:
        """Raise if the ignored keys may be meant as the model's paths, and those are other links'.

        An ignored array that does not fit its link shows that the file's keys are meant.
        """
        prefix = f"{path.strip('/')}/".lstrip("/")
        groups, doubts = self._keys_by_number(prefix), []
        links = [link for _, link in chain._children_by_position()]
        for link, own, stored in zip(links, chain._own_order(), order, strict=True):
            for key in groups.get(stored, ()) if own != stored else ():
                own_key = _renumbered(key, prefix, own)
                if is_ignored(key) != is_ignored(own_key):
                    if is_ignored(key) and not self._fits(key, _shapes_in(link)):
                        return
                    doubts.append(f"what is {own_key!r} here is {key!r} there")
        if doubts:
            raise ValueError(
                f"ignore_names may mean two different links, since {self._source} numbers them in "
                f"another way than this {type(chain).__name__}: {doubts[0]}. Load before you "
                "replace or insert layers. Or give the file's keys, and confirm that by setting "
                f"its `numbers_in_file` to {order}."
            )

    @staticmethod
    def _holds_rules(groups: Mapping[int, list[str]], needed: list[Shapes]) -> bool:
        """Whether these are an optimizer's keys, whose arrays may have any shape."""
        names = {name for shapes in needed for name in shapes}
        keys = itertools.chain(*groups.values())
        return any(key.endswith("/t") and key.split("/")[-2] in names for key in keys)

    def _fits(self, key: str, shapes: Shapes) -> bool:
        if (name := _attribute_of(key, shapes)) is None or None in shapes[name]:
            return True
        return header_of(self._entries, key).shape in {(), *shapes[name]}

    def _follows_origins(self, order: Order, groups: Mapping[int, list[str]]) -> bool:
        """Whether the numbers in the other framework's names rise from link to link."""
        origins, ranks = self._origins or {}, []
        for keys in filter(None, map(groups.get, order)):
            names = [origins[key] for key in keys if key in origins]
            if not names:
                return False
            ranks.append(min(list(map(int, _NUMBER.findall(name))) for name in names))
        return len(ranks) > 1 and all(a < b for a, b in itertools.pairwise(ranks))

    def _content(self, keys: list[str], prefix: str) -> tuple[object, ...]:
        """What is equal for links that it is harmless to swap, such as those of SGD's file."""
        if any(header_of(self._entries, key).shape for key in keys):
            return tuple(keys)
        values = [np.asarray(self._entries[key]).item() for key in keys]
        names = [key.removeprefix(prefix).partition("/")[2] for key in keys]
        return tuple(zip(names, values, strict=True))


def _renumbered(key: str, prefix: str, number: int) -> str:
    return f"{prefix}{number}/{key.removeprefix(prefix).partition('/')[2]}"


def _attribute_of(key: str, shapes: Shapes) -> str | None:
    """The name in a model's key such as '1/W', or in an optimizer's such as '1/W/m'."""
    return next((name for name in reversed(key.split("/")[-2:]) if name in shapes), None)

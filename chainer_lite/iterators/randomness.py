"""The random state that a data set holds: finding it, and seeding it."""

from __future__ import annotations

import gc
import hashlib
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.dataset.random_order import RandomOrder

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_PLAIN = (list, tuple, dict)
_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", __name__.partition(".")[0]}


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _used_by(function: types.FunctionType) -> list[Any]:
    """Its closure and defaults, and the globals that it names, also those of other modules."""
    used = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    if _is_library(function.__globals__.get("__name__")):
        return used
    names = list(dict.fromkeys(_names_in(function.__code__)))
    scopes, seen = [function.__globals__], set()
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            if not isinstance(value, types.ModuleType):
                used.append(value)
            elif value not in seen and not _is_library(value.__name__):
                seen.add(value)
                scopes.append(vars(value))
    return used


def _parts_of(thing: Any) -> list[Any]:
    kind = type(thing)  # `isinstance` would run the code of a proxy
    if kind in _PLAIN:
        return gc.get_referents(thing)
    if kind is types.FunctionType:
        return _used_by(thing)
    if issubclass(kind, type):
        return [] if _is_library(thing.__module__) else [*vars(thing).values(), *thing.__bases__]
    if issubclass(kind, types.ModuleType | types.FrameType | types.GeneratorType):
        return []
    return gc.get_referents(thing)


def _key(*parts: object) -> list[int]:
    return np.frombuffer(hashlib.sha256(repr(parts).encode()).digest(), "<u4").tolist()  # type: ignore[no-any-return]


def _draw(generator: Any) -> float:
    return float(generator.random())


def _seed(generator: Any, key: list[int]) -> None:
    if isinstance(generator, random.Random):
        generator.seed(repr(key))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(key).state
    elif isinstance(generator._bit_generator, np.random.MT19937):
        generator.seed(key)
    else:
        generator.set_state(type(generator._bit_generator)(key).state)


class Randomness:
    """The generators and unseeded orders that can be reached from a data set.

    The search follows attributes, containers and closures, and the globals that a function names.
    It leaves out the generators behind `numpy.random` and `random`.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.generators: list[Any] = []
        self.orders: list[RandomOrder] = []
        seen = {id(np.random.random.__self__), id(random.random.__self__)}  # type: ignore[attr-defined]
        stack = [dataset]
        while stack:
            if id(thing := stack.pop()) in seen:
                continue
            seen.add(id(thing))
            if type(thing) is RandomOrder:
                self.orders.append(thing)
            elif not issubclass(type(thing), _GENERATORS):
                stack += filter(gc.is_tracked, _parts_of(thing))  # the rest holds no such object
            elif not isinstance(thing, random.SystemRandom):
                self.generators.append(thing)

    def draw_seed(self) -> int:
        """A number that follows from the generators' states. It advances each of them."""
        high, low, *_ = _key(*map(_draw, self.generators))
        return high << 31 ^ low

    def seed(self, *numbers: int) -> None:
        """Give each generator a stream of its own, which depends only on the numbers."""
        for place, generator in enumerate(self.generators):
            _seed(generator, _key(place, *numbers))

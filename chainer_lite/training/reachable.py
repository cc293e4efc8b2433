"""Finding the links and random generators that a run uses, each under a name that is repeatable.

The search follows attributes, containers, closures and the globals that the user's code names. It
runs none of that code.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chainer_lite.core.link import Link

Named = tuple[str, Any]

_PACKAGE = __name__.partition(".")[0]
# Of our own objects, only these hold anything of the user's.
_WHOLLY_SEARCHED = ("dataset", "datasets", "link_hooks", "optimizer_hooks", "training")
_PUBLICLY_SEARCHED = ("distributed", "iterators")
_MAX_DEPTH = 32
_MAX_ITEMS = 1000  # a longer container holds examples, unless its first item says otherwise


class Reachable:
    """`links` by path, and `generators` with all their paths. `skipped` things are not entered."""

    def __init__(self, roots: Iterable[Named], skipped: Iterable[object]) -> None:
        self.links: dict[str, Link] = {}
        self.generators: dict[Any, list[str]] = {}
        global_draws: tuple[Any, ...] = (np.random.random, random.random)
        # The things are kept, so that no other takes the id of one.
        self._seen = {id(x): x for x in (*skipped, *(draw.__self__ for draw in global_draws))}
        self._queue: collections.deque[tuple[str, Any, int]] = collections.deque()
        for path, thing in roots:
            self._meet(path, thing, 0)
        while self._queue:
            path, thing, depth = self._queue.popleft()
            for name, part in _parts(thing):
                if gc.is_tracked(part):  # nothing else can be or hold what is sought
                    self._meet(f"{path}/{name}", part, depth + 1)

    def _meet(self, path: str, thing: Any, depth: int) -> None:
        if id(thing) in self._seen or depth > _MAX_DEPTH:
            return
        if _is_generator(thing):
            self.generators.setdefault(thing, []).append(path)
            return
        is_link = issubclass(type(thing), Link)  # `isinstance` would run the code of a proxy
        for inner, part in thing.namedlinks() if is_link else [("", thing)]:
            if id(part) not in self._seen:
                self._seen[id(part)] = part
                self._queue.append((place := (path + inner).rstrip("/"), part, depth))
                if is_link:
                    self.links[place] = part


def _is_generator(thing: Any) -> bool:
    kinds = [np.random.Generator, np.random.RandomState, random.Random]
    if (on_gpu := sys.modules.get("cupy.random")) is not None:
        kinds.append(on_gpu.RandomState)
    kind = type(thing)
    return issubclass(kind, tuple(kinds)) and not issubclass(kind, random.SystemRandom)


def _is_foundation(module: Any) -> bool:
    """Whether this names a module of Python, of the array libraries or of this package."""
    top = str(module).partition(".")[0]
    return top in sys.stdlib_module_names or top in ("numpy", "cupy", _PACKAGE)


def _parts(thing: Any) -> Iterable[Named]:
    kind = type(thing)
    if kind is types.FunctionType:
        return _used_by(thing)
    if kind in (types.MethodType, types.BuiltinMethodType) or kind.__name__.startswith("cython_"):
        return [(name, getattr(thing, name, None)) for name in ("__self__", "__func__")]
    if kind in (staticmethod, classmethod, property):
        return [("__func__", thing.fget if kind is property else thing.__func__)]
    if kind is functools.partial:
        return [("func", thing.func), ("args", thing.args), ("keywords", thing.keywords)]
    if issubclass(kind, type):
        own = [base for base in reversed(thing.__mro__) if not _is_foundation(base.__module__)]
        return {name: value for base in own for name, value in vars(base).items()}.items()
    return [*_items(thing), *_attributes(thing)]


def _items(thing: Any) -> list[Named]:
    for kind in (dict, list, tuple):
        if issubclass(type(thing), kind):
            break
    else:
        return []
    values: Any = dict.values(thing) if kind is dict else kind.__iter__(thing)
    if kind.__len__(thing) > _MAX_ITEMS:
        first = next(iter(values))
        if not (callable(first) or _is_generator(first) or hasattr(type(first), "get_example")):
            return []
    items = list(dict.items(thing) if kind is dict else enumerate(kind.__iter__(thing)))
    return [(str(k if type(k) in (str, int) else n), x) for n, (k, x) in enumerate(items)]


def _attributes(thing: Any) -> list[Named]:
    kind, attributes = type(thing), {}
    with contextlib.suppress(AttributeError):
        attributes = dict(object.__getattribute__(thing, "__dict__"))
    if _is_foundation(kind.__module__):
        area = kind.__module__.removeprefix(f"{_PACKAGE}.").partition(".")[0]
        is_record = kind.__name__ in ("SimpleNamespace", "Namespace")
        if is_record or area in _WHOLLY_SEARCHED or issubclass(kind, Link):
            return list(attributes.items())
        if area in _PUBLICLY_SEARCHED:
            return [(name, x) for name, x in attributes.items() if not name.startswith("_")]
        return [("__wrapped__", attributes.get("__wrapped__"))]
    for base in kind.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # it is not set
                    attributes[name] = slot.__get__(thing)
    return [*attributes.items(), ("__class__", kind)]


def _used_by(function: types.FunctionType) -> Iterator[Named]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not set
            yield name, cell.cell_contents
    yield "__defaults__", function.__defaults__
    yield "__kwdefaults__", function.__kwdefaults__
    if _is_foundation(function.__globals__.get("__name__")):
        return
    # Following an installed library's globals would lead through all of that library.
    is_installed = "-packages" in function.__code__.co_filename
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if type(inner) is types.CodeType]
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    for name in names:
        value = function.__globals__.get(name)
        if type(value) is types.ModuleType:
            if not (is_installed or _is_foundation(value.__name__)):
                yield from ((f"{name}.{inner}", vars(value).get(inner)) for inner in names)
        elif not is_installed or _is_generator(value):
            yield name, value

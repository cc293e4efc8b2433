"""Finding the generators, splits and links that something uses, each under a repeatable path.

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
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.dataset.dataset_mixin import DatasetMixin
from chainer_lite.dataset.random_order import RandomOrder
from chainer_lite.model.link import Link

Named = tuple[str, Any]

_PACKAGE = __name__.partition(".")[0]
# Of our own objects, only these hold anything of the user's.
_WHOLLY_SEARCHED = ("dataset", "datasets", "link_hooks", "optimizer_hooks", "training")
_PUBLICLY_SEARCHED = ("distributed", "iterators")

_NAME_SETS = ("_params", "_persistent")
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
_CODE = (type, types.FunctionType, types.GeneratorType)
_DEAD_ENDS = (types.ModuleType, types.FrameType, types.CodeType)
_NUMPYS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator)

_MAX_NAMED = 16  # a longer container is swept, which is quicker and names only what it finds
_MIN_REMEMBERED = 10_000  # values in a container that is swept only once
_ONE_HOLDER = max(map(sys.getrefcount, [object()])) + 1  # a list's count of such an item


class Sweep(NamedTuple):
    """What a large container held when it had this length."""

    container: Any
    length: int
    finds: list[Named]


class Reachable:
    """`generators` with all their paths, unseeded `orders`, and `links` and `objects` by path.

    `skipped` things are not entered. The `sweeps` of an earlier search spare this one the large
    containers whose length is the same. With None in their place, long containers are left out.
    """

    def __init__(
        self,
        roots: Iterable[Named],
        skipped: Iterable[object] = (),
        sweeps: Mapping[int, Sweep] | None = types.MappingProxyType({}),
    ) -> None:
        self.generators: dict[Any, list[str]] = {}
        self.orders: list[RandomOrder] = []
        self.links: dict[str, Link] = {}
        self.objects: dict[str, Any] = {}  # links too
        self.sweeps: dict[int, Sweep] = {}
        self._earlier = sweeps
        numpys, pythons = (draw.__self__ for draw in (np.random.random, random.random))  # type: ignore[attr-defined]
        # The things are kept, so that no other takes the id of one.
        self._seen = {id(x): x for x in (*skipped, numpys, numpys._bit_generator, pythons)}
        self._swept: set[int] = set()
        self._queue: collections.deque[Named] = collections.deque()
        for path, thing in roots:
            self._meet(path, thing)
        while self._queue:
            path, thing = self._queue.popleft()
            for name, part in self._parts(thing):
                if type(part) not in _ATOMS:
                    self._meet(f"{path}/{name}"[-4096:], part)  # a linked list may be very deep
        del self._seen, self._swept, self._earlier

    def _meet(self, path: str, thing: Any) -> None:
        kind = type(thing)  # `isinstance` would run the code of a proxy
        if id(thing) in self._seen or _is_dead_end(kind):
            return
        if is_generator_type(kind):
            self.generators.setdefault(thing, []).append(path)
            return
        if kind is RandomOrder:
            self.orders.append(thing)
        is_link = issubclass(kind, Link) and "_params" in vars(thing)
        for inner, part in thing.namedlinks() if is_link else [("", thing)]:
            if id(part) not in self._seen:
                self._seen[id(part)] = self.objects[place := (path + inner).rstrip("/")] = part
                self._queue.append((place, part))
                if is_link:
                    self.links[place] = part

    def _parts(self, thing: Any) -> Iterable[Named]:
        kind = type(thing)
        if issubclass(kind, _CODE):
            return _used_by_code(thing)
        if kind is np.ndarray:
            return self._items(thing, list, thing.size) if thing.dtype == object else ()
        attributes = _attributes(thing)
        if (area := _area(kind)) is not None and not issubclass(kind, Link):
            if area in _PUBLICLY_SEARCHED and not issubclass(kind, DatasetMixin):
                return [(name, x) for name, x in attributes.items() if not name.startswith("_")]
            if area not in _WHOLLY_SEARCHED and not issubclass(kind, DatasetMixin):
                return [("__wrapped__", attributes.get("__wrapped__"))]
        if issubclass(kind, Link):
            attributes = {name: x for name, x in attributes.items() if name not in _NAME_SETS}
        parts = [*attributes.items(), ("__class__", kind)]
        for base in _CONTAINERS:
            if issubclass(kind, base):
                return [*parts, *self._items(thing, base, base.__len__(thing))]
        if attributes and not issubclass(kind, threading.local):
            return parts
        return [*parts, *((f"#{n}", x) for n, x in enumerate(gc.get_referents(thing)))]  # as in C

    def _items(self, container: Any, base: Any, length: int) -> list[Named]:
        items = container.ravel().tolist if type(container) is np.ndarray else None
        if length <= _MAX_NAMED:
            if base is not dict:
                return [
                    (str(n), x)
                    for n, x in enumerate(items() if items else base.__iter__(container))
                ]
            pairs = enumerate(list(dict.items(container)))
            return [(str(key if type(key) in (str, int) else n), x) for n, (key, x) in pairs]
        if self._earlier is None:
            return []
        sweep, size = self._earlier.get(id(container)), _MIN_REMEMBERED
        if sweep is None or sweep.length != length:
            finds, size = self._sweep(items() if items else container)
            sweep = Sweep(container, length, finds)
        if size >= _MIN_REMEMBERED:
            self.sweeps[id(container)] = sweep
        return sweep.finds

    def _sweep(self, container: Any) -> tuple[list[Named], int]:
        """Go through plain data level by level. Return what is not plain, and the data's size."""
        finds: dict[str, list[Any]] = {}
        level, size = [container], 0
        while level:
            level = gc.get_referents(*level)
            size += len(level)
            level = list(filter(gc.is_tracked, level))  # nothing else can be or hold what is sought
            special = {kind for kind in set(map(type, level)) if not _is_swept_through(kind)}
            if not special and max(map(sys.getrefcount, level), default=0) <= _ONE_HOLDER:
                continue  # none of these can be met again
            distinct, level = dict(zip(map(id, level), level, strict=True)), []
            for key, thing in distinct.items():
                if type(thing) in special:
                    finds.setdefault(type(thing).__name__, []).append(thing)
                elif key not in self._swept and key not in self._seen:
                    level.append(thing)
            self._swept.update(distinct)
        named = [(f"{name}{n}", x) for name, xs in finds.items() for n, x in enumerate(xs)]
        return named, size


def _for_each_type(test: Callable[[type], bool]) -> Callable[[type], bool]:
    """Remember a test's results."""
    return functools.lru_cache(1024)(test)


@_for_each_type
def is_generator_type(kind: type) -> bool:
    """Whether its instances are a source of random numbers that has a state."""
    kinds: tuple[type, ...] = (*_NUMPYS, np.random.SeedSequence, random.Random)
    if (on_gpu := getattr(sys.modules.get("cupy.random"), "RandomState", None)) is not None:
        kinds += (on_gpu,)
    return issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom)


def is_foundation(module: Any) -> bool:
    """Whether this names a module of Python, of the array libraries or of this package."""
    top = str(module).partition(".")[0]
    return top in sys.stdlib_module_names or top in ("numpy", "scipy", "cupy", _PACKAGE)


def _area(kind: type) -> str | None:
    """The part of this package that defines a class."""
    top, _, rest = str(kind.__module__).partition(".")
    return rest.partition(".")[0] if top == _PACKAGE else None


@_for_each_type
def _is_dead_end(kind: type) -> bool:
    """Whether the search stops at this type. It enters our callables, which may wrap a user's."""
    is_searched = _area(kind) in (None, *_WHOLLY_SEARCHED, *_PUBLICLY_SEARCHED)
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    return issubclass(kind, _DEAD_ENDS) or not (is_searched or is_callable)


def _is_swept_through(kind: type) -> bool:
    is_special = issubclass(kind, (Link, *_CODE, *_DEAD_ENDS)) or is_generator_type(kind)
    return not is_special and _area(kind) is None


def _attributes(thing: Any) -> dict[str, Any]:
    kind, attributes = type(thing), {}
    if kind is types.MethodType or kind is functools.partial:
        names = ("__self__", "__func__", "func", "args", "keywords")
        return {name: getattr(thing, name, None) for name in names}
    with contextlib.suppress(AttributeError, TypeError):
        attributes = dict(object.__getattribute__(thing, "__dict__"))
    for base in kind.__mro__ if hasattr(kind, "__slots__") else ():
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):  # it is not set
                    attributes[name] = slot.__get__(thing)
    return attributes


def _used_by_code(thing: Any) -> Iterator[Named]:
    if type(thing) is types.GeneratorType:
        if (frame := thing.gi_frame) is not None:
            yield from list(frame.f_locals.items())
            yield "yield from", thing.gi_yieldfrom
            yield from _globals_named(thing.gi_code, frame.f_globals)
    elif type(thing) is types.FunctionType:
        for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is not set
                yield name, cell.cell_contents
        yield from (("__defaults__", thing.__defaults__), ("__kwdefaults__", thing.__kwdefaults__))
        yield from list(vars(thing).items())
        yield from _globals_named(thing.__code__, thing.__globals__)
    else:
        own = [base for base in reversed(thing.__mro__) if not is_foundation(base.__module__)]
        yield from {name: value for base in own for name, value in vars(base).items()}.items()


def _globals_named(code: types.CodeType, scope: dict[str, Any]) -> Iterator[Named]:
    if is_foundation(scope.get("__name__")):
        return
    # Following an installed library's own functions would lead through all of that library.
    is_installed, codes = "-packages" in code.co_filename, [code]
    for outer in codes:
        codes += [inner for inner in outer.co_consts if type(inner) is types.CodeType]
    names = dict.fromkeys(name for one in codes for name in one.co_names)
    scopes, entered = [("", scope)], set()
    for prefix, table in scopes:
        for name, value in [(name, table[name]) for name in names if name in table]:
            if type(value) is not types.ModuleType:
                if not (is_installed and callable(value)):
                    yield prefix + name, value
            elif value not in entered and not is_foundation(value.__name__):
                entered.add(value)
                scopes.append((f"{prefix}{name}.", vars(value)))

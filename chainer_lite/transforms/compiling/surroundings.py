"""What a function's code names outside itself: globals, its closure, and attributes of those."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import random
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import is_array
from chainer_lite.core.link import Link
from chainer_lite.core.variable import Variable
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.optimizers.update_rule import UpdateRule
from chainer_lite.transforms.compiling.lines import ROOT
from chainer_lite.transforms.compiling.tracer import DRAWS, MISSING

_PLAIN = (int, float, str, np.number, tuple, type(None))


class Place(NamedTuple):
    """A cell of a closure, or a key of a table, which may be the attributes of an `owner`."""

    subject: str
    holder: Any
    name: str | None = None
    owner: Any = None

    def read(self) -> Any:
        if self.name is not None:
            return self.holder.get(self.name, MISSING)
        with contextlib.suppress(ValueError):  # it is not assigned yet
            return self.holder.cell_contents
        return MISSING


@functools.lru_cache(maxsize=256)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that the code reads, and all its names."""
    inner = [_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType)]
    read = frozenset(op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    names = frozenset(code.co_names).union(*[names for _, names in inner])
    return read.union(*[own for own, _ in inner]), names


def _is_users(thing: Any) -> bool:
    return not f"{getattr(thing, '__module__', None)}.".startswith((ROOT, "builtins."))


def _generator_state(value: Any) -> str | None:
    if isinstance(value, np.random.RandomState | np.random.Generator | random.Random):
        with np.printoptions(threshold=10**6):
            return repr(value.getstate() if isinstance(value, random.Random) else _state_of(value))
    return None


def _state_of(generator: Any) -> Any:
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


class Surroundings:
    """Those of a function, of the functions among its arguments, and of its links' methods."""

    def __init__(self, function: Any, arguments: Iterable[Any]) -> None:
        self.places: dict[tuple[int, str | None], Place] = {}
        self.links: dict[int, Link] = {}
        self.line = ""
        arguments = list(arguments)
        self._add_callable(function, arguments)
        for argument in filter(inspect.isroutine, arguments):
            self._add_callable(argument, [])
        self._before = {key: place.read() for key, place in self.places.items()}
        self._states = {key: _generator_state(value) for key, value in self._before.items()}

    def _add_callable(self, function: Any, roots: list[Any]) -> None:
        while isinstance(function, functools.partial):
            roots, function = [*roots, *function.args, *function.keywords.values()], function.func
        if not inspect.isroutine(function):
            roots, function = [*roots, function], type(function).__call__
        roots = [*roots, getattr(function, "__self__", None)]
        function = inspect.unwrap(getattr(function, "__func__", function))
        names: frozenset[str] = frozenset()
        if inspect.isfunction(function) and _is_users(function):
            code = function.__code__
            self.line = self.line or f"{code.co_filename}:{code.co_firstlineno}"
            read, names = _names_in(code)
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            found = [Place(f"`{name}`", cell) for name, cell in cells]
            table = function.__globals__
            found += [Place(f"`{name}`", table, name) for name in sorted(read) if name in table]
            roots += map(self._add, found)
        for root in roots:
            self._add_attributes(root, names)

    def _add(self, place: Place) -> Any:
        self.places[id(place.holder), place.name] = place
        return place.read()

    def _add_attributes(self, owner: Any, names: frozenset[str]) -> None:
        if isinstance(owner, Optimizer | Link):
            self.add_link(owner if isinstance(owner, Link) else owner.target)
        if isinstance(owner, Variable):
            return
        is_shared = isinstance(owner, types.ModuleType | type)
        title = getattr(owner if is_shared else type(owner), "__name__", "")
        tables = [getattr(owner, "__dict__", {})]
        tables += [vars(base) for base in type(owner).__mro__ if _is_users(base)]
        for name in sorted(names):
            table = next((table for table in tables if name in table), None)
            if table is None or (
                (is_shared or table is not tables[0]) and not isinstance(table[name], _PLAIN)
            ):
                continue
            value = self._add(Place(f"`{title}.{name}`", table, name, owner))
            if isinstance(value, Optimizer | Link):
                self.add_link(value if isinstance(value, Link) else value.target)

    def add_link(self, root: Link | None) -> None:
        for link in root.links() if root is not None and id(root) not in self.links else ():
            if id(link) not in self.links:
                self.links[id(link)] = link
                for name in ("forward", "__call__"):
                    method = getattr(type(link), name, None)
                    if inspect.isfunction(method) and _is_users(inspect.unwrap(method)):
                        self._add_callable(method, [link])

    def problem(self) -> tuple[str, str] | None:
        """Say what the call has done to these that a replay would not, and where."""
        for key, before in self._before.items():
            place, value = self.places[key], self.places[key].read()
            if self._states[key] != _generator_state(before):
                return DRAWS, self.line
            if value is not before and isinstance(place.owner, Optimizer | UpdateRule):
                return f"depends on {place.subject}, which changes between calls", self.line
            is_stored = value is not before and (isinstance(value, Variable) or is_array(value))
            if is_stored and not isinstance(place.owner, Link):
                return f"stores a result in {place.subject}", self.line
        return None

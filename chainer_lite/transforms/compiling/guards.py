"""What must be as it was in the traced call, for a replay to be right."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import operator
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.core.link import Link
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.variable import Variable
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.transforms.compiling.lines import ROOT
from chainer_lite.transforms.compiling.tracer import MISSING, Trace, array_of


class Guard(NamedTuple):
    """`test` is an expression in which `{0}`, `{1}` and so on stand for the objects."""

    subject: str
    test: str
    objects: Sequence[Any]


def _unchanged(subject: str, reading: str, holder: Any, value: Any) -> Guard:
    if isinstance(value, int | float | str | np.number) and value == value:
        test = f"type(value := {reading}) is type({{1}}) and value == {{1}}"
        return Guard(subject, f"({reading} is {{1}} or {test})", (holder, value))
    return Guard(subject, f"{reading} is {{1}}", (holder, value))


def _entry(subject: str, table: dict[str, Any], name: str, value: Any) -> Guard:
    guard = _unchanged(subject, f"{{0}}.get({name!r}, {{2}})", table, value)
    return guard._replace(objects=(*guard.objects, MISSING))


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType)]
    return set(code.co_names).union(*inner)


class Surroundings:
    """What a function's own code names: globals, the closure, `self`, and their attributes."""

    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        self._roots = list(arguments)
        while isinstance(function, functools.partial):
            self._roots += [*function.args, *function.keywords.values()]
            function = function.func
        if not inspect.isroutine(function):
            function = function.forward if hasattr(function, "forward") else function.__call__
        self._roots.append(getattr(function, "__self__", None))
        function = inspect.unwrap(getattr(function, "__func__", function))
        self._function = function if inspect.isfunction(function) else None
        is_users = self._function and not str(self._function.__module__).startswith(ROOT)
        called = [] if is_users else [x for x in arguments if inspect.isroutine(x)]
        self._inner = [Surroundings(one, ()) for one in called]  # as an updater's loss function
        self._names = sorted(_names_in(function.__code__)) if self._function else []

    def _variables(self) -> Iterator[tuple[Any, Guard]]:
        if (function := self._function) is None:
            return
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # it is not assigned yet
                value = cell.cell_contents
                yield value, _unchanged(f"`{name}`", "{0}.cell_contents", cell, value)
        for name in self._names:
            value = function.__globals__.get(name, MISSING)
            if value is not MISSING and name in _globals_read_by(function.__code__):
                yield value, _entry(f"`{name}`", function.__globals__, name, value)

    def _objects(self) -> list[Any]:
        return self._roots + [value for value, _ in self._variables()]

    def links(self) -> Iterator[Link]:
        for inner in self._inner:
            yield from inner.links()
        holders = self._objects()
        for holder in holders + [x for one in holders for _, x in self._attributes(one)]:
            if isinstance(holder, Optimizer):
                holder = holder.target
            if isinstance(holder, Link):
                yield from holder.links()

    def _attributes(self, holder: Any) -> list[tuple[str, Any]]:
        if isinstance(holder, Link | Variable | types.ModuleType | type):
            return []
        table = getattr(holder, "__dict__", {})
        return [(name, table[name]) for name in self._names if name in table]

    def guards(self) -> Iterator[Guard]:
        for inner in self._inner:
            yield from inner.guards()
        yield from [guard for _, guard in self._variables()]
        for holder in self._objects():
            for name, value in self._attributes(holder):
                yield _entry(f"`{type(holder).__name__}.{name}`", vars(holder), name, value)


@functools.lru_cache(maxsize=64)
def _globals_read_by(code: types.CodeType) -> frozenset[str]:
    own = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    inner = [_globals_read_by(c) for c in code.co_consts if isinstance(c, types.CodeType)]
    return frozenset(own.union(*inner))


def _items(container: list[Any] | dict[Any, Any]) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _has_items(container: list[Any] | dict[Any, Any], items: list[Any]) -> bool:
    return len(container) == len(items) and all(map(operator.is_, _items(container), items))


def _link_guards(earlier: Trace, trace: Trace) -> Iterator[Guard]:
    for number, (link, at_first) in trace.links.items():
        table, before = vars(link), earlier.links.get(number, (link, {}))[1]
        yield Guard(f"a {type(link).__name__}", "len({0}) == {1}", (table, len(table)))
        for name, value in table.items():
            subject = f"`{type(link).__name__}.{name}`"
            if (number, name) not in trace.assigned:
                yield _entry(subject, table, name, value)
                if name.startswith("_") and isinstance(value, list | dict):  # children and hooks
                    yield Guard(subject, "{0}({1}, {2})", (_has_items, value, _items(value)))
            elif name in at_first and before.get(name, MISSING) is at_first[name]:
                # The function may depend on it, as on a state that is reset before each call.
                yield _entry(subject, table, name, at_first[name])


def _variable_guards(earlier: Trace, trace: Trace) -> Iterator[Guard]:
    loaded = {
        step.arguments[0].value: step for step in reversed(trace.steps) if step.function is array_of
    }
    for x in filter(earlier.variables.__contains__, trace.variables):
        subject = f"the array of {x.summary()}"
        yield Guard(subject, "{0}._node.requires_grad == {1}", (x, x.requires_grad))
        if isinstance(x, Parameter) and x in loaded:
            layout = loaded[x].result.layout
            test = (
                "(value := {0}._array) is not None and value.shape == {1} and value.strides == {2}"
            )
            test += " and value.dtype == {3} and type(value) is {4}"
            if layout.device >= 0:
                test += f" and value.data.device_id == {layout.device}"
            yield Guard(subject, test, (x, *layout[:3], type(x._array)))
        else:
            yield Guard(subject, "{0}._array is {1}", (x, x._array))


def guards_for(earlier: Trace, trace: Trace, surroundings: Surroundings) -> list[Guard]:
    assumed = [Guard(subject, "{0}() == {1}", pair) for subject, *pair in trace.assumptions]
    return [
        *assumed,
        *surroundings.guards(),
        *_link_guards(earlier, trace),
        *_variable_guards(earlier, trace),
    ]

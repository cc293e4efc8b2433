"""What must be as it was in the traced call, for a replay to be right."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.core.link import Link
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.variable import Variable
from chainer_lite.transforms.compiling.surroundings import Surroundings
from chainer_lite.transforms.compiling.tracer import MISSING, Trace, array_of

_MAX_COMPARED_BYTES = 1 << 16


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


def _entry(subject: str, table: Any, name: str, value: Any) -> Guard:
    guard = _unchanged(subject, f"{{0}}.get({name!r}, {{2}})", table, value)
    return guard._replace(objects=(*guard.objects, MISSING))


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


def _has_bytes(array: Array, expected: bytes) -> bool:
    return bool(array.tobytes() == expected)


def _place_guards(trace: Trace, surroundings: Surroundings) -> Iterator[Guard]:
    for place in surroundings.places.values():
        value = place.read()
        if (id(place.owner), place.name) in trace.assigned:
            continue
        if place.name is not None:
            yield _entry(place.subject, place.holder, place.name, value)
        elif value is not MISSING:
            yield _unchanged(place.subject, "{0}.cell_contents", place.holder, value)
        if isinstance(place.owner, Link) and isinstance(value, list | dict):
            yield Guard(place.subject, "{0}({1}, {2})", (_has_items, value, _items(value)))
        # An array that goes into no op may have gone into NumPy's own work.
        is_unseen = type(value) is np.ndarray and id(value) not in trace.values.constants
        if is_unseen and value.nbytes <= _MAX_COMPARED_BYTES and value.dtype != object:
            yield Guard(place.subject, "{0}({1}, {2})", (_has_bytes, value, value.tobytes()))


def _argument_guards(earlier: Trace, trace: Trace, inputs: list[Any]) -> Iterator[Guard]:
    """A Variable that both calls were given may also be reached in another way."""
    for x, slot in zip(inputs, trace.inputs, strict=True):
        if isinstance(x, Variable) and earlier.values.slots.get(x) in earlier.inputs:
            yield Guard("an argument", "{0} is {1}", (slot, x))


def guards_for(
    earlier: Trace, trace: Trace, surroundings: Surroundings, inputs: list[Any]
) -> list[Guard]:
    for link, _ in trace.links.values():
        surroundings.add_link(link)
    return [
        *[Guard(subject, "{0}() == {1}", pair) for subject, *pair in trace.assumptions],
        *_argument_guards(earlier, trace, inputs),
        *_place_guards(trace, surroundings),
        *_link_guards(earlier, trace),
        *_variable_guards(earlier, trace),
    ]

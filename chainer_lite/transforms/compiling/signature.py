"""Taking a call's arguments apart: the arrays that a replay gets, and the key for all the rest."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from numpy import ndarray

from chainer_lite.backends.arrays import as_plain, is_gpu_array
from chainer_lite.core.variable import Variable
from chainer_lite.core.watched import Watched, with_items


class _Identity:
    """An unhashable object as a key. This keeps it alive, and so its id its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_make")


def take_apart(value: Any, inputs: list[Any], others: list[Any]) -> Any:
    """Return the key. `inputs` gets each array, and each Variable after its array."""
    kind = type(value)
    if kind is ndarray and value.dtype.isnative:
        inputs.append(value)
        return value.shape, value.strides, value.dtype
    if kind is tuple or kind is list or _is_named_tuple(value):
        return kind, *[take_apart(item, inputs, others) for item in value]
    if isinstance(value, dict):
        return kind, tuple(value), *[take_apart(item, inputs, others) for item in value.values()]
    if value is None:
        return None
    if is_gpu_array(value):
        inputs.append(value)
        return value.shape, value.strides, value.dtype, value.data.device_id
    if isinstance(value, ndarray):
        return take_apart(as_plain(value.view()), inputs, others)
    if isinstance(value, Variable) and value._array is not None:
        for position, earlier in enumerate(inputs):
            if earlier is value:
                return Variable, position
        key = take_apart(value._array, inputs, others)
        inputs.append(value)
        return kind, key, value.requires_grad, value.creator_node is None
    others.append(value)
    if isinstance(value, float):
        return kind, repr(value)  # which is right for NaN and -0.0
    try:
        hash(value)
    except TypeError:
        return kind, _Identity(value)
    return kind, _Identity(value) if isinstance(value, Variable) else value


@contextlib.contextmanager
def with_own_views(inputs: list[Any]) -> Iterator[list[Any]]:
    """Give each input an array object of its own, so that a trace cannot take it for another."""
    views: list[Any] = []
    lent = []
    for x in inputs:
        if isinstance(x, Variable):
            lent.append((x, x._array, views[-1]))
            x._array = views[-1]
        views.append(x if isinstance(x, Variable) else x.view())
    try:
        yield views
    finally:
        for x, array, view in lent:
            if x._array is view:
                x._array = array


def with_proxies(value: Any, arrays: Iterator[Any]) -> Any:
    """The arguments with a proxy of the next of `arrays` for each plain array."""
    if isinstance(value, ndarray) or is_gpu_array(value):
        return Watched(next(arrays))
    if type(value) in (tuple, list) or isinstance(value, dict) or _is_named_tuple(value):
        return with_items(lambda item: with_proxies(item, arrays), value)
    return value


def plain_arrays(inputs: list[Any]) -> Iterator[Any]:
    """Those that were not given inside a Variable."""
    for x, following in zip(inputs, [*inputs[1:], None], strict=False):
        if not isinstance(x, Variable) and not isinstance(following, Variable):
            yield x

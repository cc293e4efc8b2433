"""Giving a traced call its arguments: the caller's own objects, with a proxy for each array."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.compiler.capture import access
from chainer_lite.compiler.capture.holders import Items
from chainer_lite.compiler.capture.kinds import base_of, is_a, is_ndarray
from chainer_lite.compiler.capture.state import CapturedState
from chainer_lite.compiler.capture.unwrapping import Unwrapper
from chainer_lite.compiler.signature import Signature, is_flattened


class Arguments:
    """Lists and dicts hold the proxies only until `give_back`, so stores reach the caller."""

    def __init__(self, signature: Signature, state: CapturedState, unwrapper: Unwrapper) -> None:
        self._positions, self._state, self._unwrapper = signature.positions, state, unwrapper
        self._lent: list[tuple[Variable, Any, Any]] = []
        self._replaced: list[tuple[Items, Any, Any, Any]] = []  # a key, its item, and what it got
        self.containers: list[Items] = []
        # Each array is traced as a view of its own, so that no constant can be taken for it.
        self._inputs = [x.view() if is_ndarray(x) else x for x in signature.inputs]
        self._views = [
            (x, x.shape, x.flags.writeable) for x in self._inputs if type(x) is np.ndarray
        ]
        self.values = list(map(state.values.new_value, self._inputs))
        for at, (x, view) in enumerate(zip(signature.inputs, self._inputs, strict=True)):
            if is_a(x, Variable):
                self._lent.append((x, x._array, self._inputs[at - 1]))
                x._array = self._inputs[at - 1]
            elif is_ndarray(x):
                unwrapper.originals[id(view)] = x
                if self._positions.get(id(x)) == at:
                    state.proxies[id(x)] = unwrapper.proxy(view)

    def lend(self, value: Any, name: str) -> Any:
        state, at = self._state, self._positions.get(id(value))
        if id(value) in state.proxies:
            return state.proxies[id(value)]
        if at is None and base_of(value) is tuple and not getattr(value, "__dict__", None):
            old = access.contents_of(value)
            new = [self.lend(x, f"{name}[{i}]") for i, x in enumerate(old)]
            return value if all(map(operator.is_, old, new)) else tuple.__new__(type(value), new)
        if at is None:
            state.capture(value, name)
        elif not state.is_captured(value):
            state.capture(value, name, self.values[at], ("argument", at))
            if is_flattened(value):
                self._lend_items(value)
        return value

    def _lend_items(self, container: Any) -> None:
        holder = self._state.holder(container, Items)
        assert holder is not None
        holder.is_given = True
        self.containers.append(holder)
        contents = holder.contents()
        for key, item in contents.items() if type(contents) is dict else enumerate(contents):
            self._state.capture(key, f"a key of {holder.source.name}")
            if (lent := self.lend(item, holder.subject(key))) is not item:
                self._replaced.append((holder, key, item, holder.put(key, lent)))

    def take_proxies_back(self) -> None:
        while self._replaced:
            holder, key, item, lent = self._replaced.pop()
            if holder.get(key) is lent:
                holder.put(key, item)
        for holder in self.containers:
            self._unwrapper.mend(holder.thing, self._state.is_captured)

    def give_back(self) -> None:
        self.take_proxies_back()
        for variable, array, view in self._lent:
            if variable._array is view:
                variable._array = array
        for view, shape, was_writeable in self._views:  # after a graph break, it may have set these
            array = self._unwrapper.originals[id(view)]
            if view.flags.writeable != was_writeable:
                array.flags.writeable = view.flags.writeable
            if view.shape not in (shape, array.shape):
                array.resize(view.shape, refcheck=False)


@contextlib.contextmanager
def as_variables(args: Any, kwargs: Any, signature: Signature) -> Iterator[tuple[Any, Any]]:
    """The arguments for an eager call of a function that takes `.array` of its arrays."""
    replaced = []

    def wrapped(value: Any) -> Any:
        if base_of(value) is tuple:
            return tuple.__new__(type(value), map(wrapped, access.contents_of(value)))
        return as_variable(value) if is_ndarray(value) else value

    for container in filter(is_flattened, signature.inputs):
        contents = access.contents_of(container)
        for key, item in contents.items() if type(contents) is dict else enumerate(contents):
            access.store_item(container, key, lent := wrapped(item))
            replaced.append((container, key, item, lent))
    try:
        yield wrapped(args), {name: wrapped(value) for name, value in kwargs.items()}
    finally:
        for container, key, item, lent in replaced:
            if access.item_of(container, key) is lent:
                access.store_item(container, key, item)

"""Running a function without leaving a trace on the Variables and links that it uses."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.backends.devices import copyto
from chainer_lite.backends.dtypes import DType, is_inexact
from chainer_lite.gradient_check.parts import in_precision
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter

_on_use: ContextVar[Callable[[Link], None] | None] = ContextVar("on_use", default=None)
_watchers: list[object] = []
_lock = threading.Lock()


def _watched_attribute(link: Link, name: str) -> Any:
    if (on_use := _on_use.get()) is not None:
        token = _on_use.set(None)  # it reads attributes too
        try:
            on_use(link)
        finally:
            _on_use.reset(token)
    return object.__getattribute__(link, name)


class LinkWatch:
    """A context that calls `on_use` before this thread reads any attribute of any link.

    Link hooks would miss `link.forward(x)`, a link that defines `__call__`, and a plain read of
    `link.avg_mean`. Link has the slow `__getattribute__` only while someone is watching. Changing
    that is slow too, so hold an idle watch, with None, around a series of short ones.
    """

    def __init__(self, on_use: Callable[[Link], None] | None) -> None:
        self._on_use = on_use

    def __enter__(self) -> None:
        with _lock:
            if not _watchers:
                Link.__getattribute__ = _watched_attribute  # type: ignore[method-assign, assignment]
            _watchers.append(self)
        self._token = _on_use.set(self._on_use)

    def __exit__(self, *_: object) -> None:
        _on_use.reset(self._token)
        with _lock:
            _watchers.pop()
            if not _watchers:
                del Link.__getattribute__


class Sandbox:
    """Lends Variables and links other arrays, in `dtype` if given. `undo` gives theirs back."""

    def __init__(self, dtype: DType | None, undo: contextlib.ExitStack) -> None:
        self._dtype = dtype
        self._undo = undo
        # What is borrowed stays alive in `undo`, so its id is not used again.
        self._borrowed: set[object] = set()
        self._counts: dict[int, tuple[Link, int]] = {}  # of the values borrowed from each link

    def convert(self, array: Array) -> Array:
        if self._dtype is None or not (is_array(array) and is_inexact(array.dtype)):
            return array
        return array.astype(in_precision(array.dtype, self._dtype))

    def protect(self, array: Array) -> None:
        """Restore the caller's array on exit. Giving ops a copy would change its strides."""
        if array is not None and getattr(array.flags, "writeable", True):
            self._undo.callback(copyto, array, array.copy())

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._borrowed
        self._borrowed.add(key)
        return is_new

    def borrow(self, variable: Variable, array: Array | None = None) -> None:
        """Clear a Variable's gradient, and give it `array` or else its own in the new dtype."""
        if variable._array is None or not self._is_new(id(variable)):
            return
        self._undo.callback(
            _give_back, variable, variable.array, variable._grad, variable._loss_scale
        )
        variable.cleargrad()
        if array is None:
            array = self.convert(variable.array)
        if array is not variable._array:
            variable.array = array

    def borrowing_links(self) -> LinkWatch:
        """A context in which each link is borrowed as soon as it is used in any way."""
        return LinkWatch(self._on_use)

    def _on_use(self, link: Link) -> None:
        if id(link) in self._counts:
            self._borrow_link(link)
        elif "_params" in vars(link):  # or it is still being built
            self._borrow_link(link)
            # It may hold its children's parameters in other places too.
            with contextlib.suppress(AttributeError):  # a chain that is being built has no children
                for child in link.children():
                    self._on_use(child)

    def _borrow_link(self, link: Link) -> None:
        """A value that is set lazily is borrowed at the link's next use, before it is updated."""
        attributes = vars(link)
        params, persistent = attributes["_params"], attributes.get("_persistent", ())
        if self._counts.get(id(link), (link, -1))[1] == len(params) + len(persistent):
            return
        count = 0
        for name in params:
            if isinstance(param := attributes.get(name), Parameter) and param._array is not None:
                self.borrow(param)
                count += 1
        for name in persistent:
            if (value := attributes.get(name)) is not None:
                if self._is_new((id(link), name)):
                    self._undo.callback(object.__setattr__, link, name, value)
                    attributes[name] = self.convert(copy.deepcopy(value))
                count += 1
        self._counts[id(link)] = link, count


def _give_back(variable: Variable, array: Array, grad: Any, loss_scale: Any) -> None:
    variable.array = array
    variable._grad, variable._loss_scale = grad, loss_scale

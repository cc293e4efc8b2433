"""Running a function without leaving a trace on the Variables and links that it uses."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from chainer_lite.autograd.hooks import LinkCall, LinkHook
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.backends.devices import copyto
from chainer_lite.backends.dtypes import DType, is_float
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


@contextlib.contextmanager
def watching_links(on_use: Callable[[Link], None]) -> Iterator[None]:
    """Call `on_use` before this thread reads any attribute of any link.

    Link hooks would miss `link.forward(x)`, a link that defines `__call__`, and a plain read of
    `link.avg_mean`. Link has the slow `__getattribute__` only while someone is watching.
    """
    with _lock:
        _watchers.append(on_use)
        Link.__getattribute__ = _watched_attribute  # type: ignore[method-assign, assignment]
    token = _on_use.set(on_use)
    try:
        yield
    finally:
        _on_use.reset(token)
        with _lock:
            _watchers.pop()
            if not _watchers:
                del Link.__getattribute__


class Sandbox(LinkHook):
    """Lends Variables and links other arrays, in `dtype` if given. `undo` gives theirs back."""

    def __init__(self, dtype: DType | None, undo: contextlib.ExitStack) -> None:
        self.name = f"gradient_check {id(self)}"
        self._dtype = dtype
        self._undo = undo
        # What is borrowed stays alive in `undo`, so its id is not used again.
        self._borrowed: set[object] = set()

    def convert(self, array: Array) -> Array:
        converts = self._dtype is not None and is_array(array) and is_float(array.dtype)
        return array.astype(self._dtype) if converts else array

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
        for name in ("_loss_scale", "_grad", "array"):
            self._undo.callback(setattr, variable, name, getattr(variable, name))
        variable.cleargrad()
        variable.array = self.convert(variable.array) if array is None else array

    def borrowing_links(self) -> contextlib.AbstractContextManager[None]:
        """A context in which each link is borrowed as soon as it is used in any way."""
        return watching_links(self._borrow_link)

    def forward_preprocess(self, args: LinkCall) -> None:
        for link in args.link.links():  # it may hold its children's parameters in other places too
            self._borrow_link(link)

    def _borrow_link(self, link: Link) -> None:
        """A value that is set lazily is borrowed at the link's next use, before it is updated."""
        attributes = vars(link)
        for name in attributes.get("_params", ()):
            if isinstance(param := attributes.get(name), Parameter):
                self.borrow(param)
        for name in attributes.get("_persistent", ()):
            if (value := attributes.get(name)) is not None and self._is_new((id(link), name)):
                self._undo.callback(object.__setattr__, link, name, value)
                attributes[name] = self.convert(copy.deepcopy(value))

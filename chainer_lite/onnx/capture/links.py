"""Keeping an export's runs from leaving traces in the links."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from chainer_lite.autograd.hooks import LinkCall, LinkHook
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.tracers import is_tracing, paused
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.rehearsal import protect
from chainer_lite.onnx.capture.sizes import replaced
from chainer_lite.support.declarations import is_ours
from chainer_lite.support.pytree import leaves
from chainer_lite.tracing.proxy import ArrayProxy


class Links(LinkHook):
    """Restores the links that run, except for their weights.

    An attribute is saved when the model first uses it, so others cost nothing, and stay free for
    other threads. With `lends_arrays`, users' links have proxies for their arrays, which a traced
    size can slice.
    """

    name = "Export"

    def __init__(self, lends_arrays: bool) -> None:
        self._lends_arrays = lends_arrays
        self._before: dict[int, tuple[Link, dict[str, Any]]] = {}
        self._undo: dict[tuple[int, str], contextlib.ExitStack] = {}  # for each attribute in use
        self._lazy: list[Parameter] = []

    def __iter__(self) -> Iterator[Link]:
        return (link for link, _ in self._before.values())

    @contextlib.contextmanager
    def borrowing(self, known: Iterable[Link]) -> Iterator[None]:
        thread = threading.get_ident()

        def attribute(link: Link, name: str) -> Any:
            if threading.get_ident() == thread and id(link) in self._before:
                self._protect(id(link), name)
            return object.__getattribute__(link, name)

        try:
            for link in known:
                self._meet(link)
            with self, replaced(Link, "__getattribute__", attribute):
                yield
        finally:
            for undo in reversed(self._undo.values()):
                undo.close()
            for link, before in self._before.values():
                _rebind(link, before, [*vars(link), *before])

    def forward_preprocess(self, args: LinkCall) -> None:
        self._meet(args.link)

    def _meet(self, outermost: Link) -> None:
        for link in () if id(outermost) in self._before else outermost.links():
            _, attributes = self._before.setdefault(id(link), (link, dict(vars(link))))
            params = [x for x in attributes.values() if isinstance(x, Parameter)]
            self._lazy += [param for param in params if not param.is_initialized]
            if self._lends_arrays and not is_ours(type(link)):
                vars(link).update(
                    {name: ArrayProxy(x) for name, x in attributes.items() if is_array(x)}
                )

    def _protect(self, link: int, name: str) -> None:
        value = self._before[link][1].get(name)
        if value is not None and (link, name) not in self._undo:
            undo = self._undo[link, name] = contextlib.ExitStack()
            with paused() if is_tracing() else contextlib.nullcontext():
                protect([value], undo, Link | Parameter, lambda _: [])

    def have_set_up(self, is_traced: Callable[[Any], bool]) -> bool:
        """Tell whether one has made weights, links or a table, as lazy ones do at a first call."""
        return any(param.is_initialized for param in self._lazy) or any(
            before.get(name) is None
            and (isinstance(x, Link | Parameter) or (is_array(x) and not is_traced(x)))
            for link, before in self._before.values()
            for name, x in vars(link).items()
        )

    def keep_changes(self, is_traced: Callable[[Any], bool]) -> None:
        """Take back only the attributes that hold a traced value, such as a recurrent state."""
        for link, before in self._before.values():
            for name, value in list(vars(link).items()):
                undo = self._undo.pop((id(link), name), contextlib.ExitStack())
                if any(type(x) is ArrayProxy or is_traced(x) for x in leaves(value)):
                    undo.close()
                    _rebind(link, before, [name])
        self._before, self._undo = {}, {}


def _rebind(link: Link, before: dict[str, Any], names: list[str]) -> None:
    for name in names:
        if name in before:
            vars(link)[name] = before[name]
        else:
            del vars(link)[name]

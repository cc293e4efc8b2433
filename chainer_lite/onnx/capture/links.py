"""Keeping an export's runs from leaving traces in the links."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from chainer_lite.autograd.hooks import LinkCall, LinkHook
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.tracers import is_tracing, paused
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.rehearsal import protect
from chainer_lite.support.declarations import is_ours
from chainer_lite.support.pytree import leaves
from chainer_lite.tracing.proxy import ArrayProxy


class Links(LinkHook):
    """Tells `undo` how to restore each link that runs, except for its weights.

    With `lends_arrays`, users' links have proxies for their arrays, which a traced size can slice.
    """

    name = "Export"

    def __init__(self, undo: contextlib.ExitStack, lends_arrays: bool) -> None:
        self._undo, self._lends_arrays = undo, lends_arrays
        self._before: dict[int, tuple[Link, dict[str, Any]]] = {}
        self._protected: dict[int, object] = {}
        self._lazy: list[Parameter] = []

    def __iter__(self) -> Iterator[Link]:
        return (link for link, _ in self._before.values())

    def forward_preprocess(self, args: LinkCall) -> None:
        self.meet(args.link)

    def meet(self, outermost: Link) -> None:
        if id(outermost) in self._before:
            return
        with paused() if is_tracing() else contextlib.nullcontext():
            protect([outermost], self._undo, self._note_weight, self._protected)
        for link in outermost.links():
            _, attributes = self._before.setdefault(id(link), (link, dict(vars(link))))
            if self._lends_arrays and not is_ours(type(link)):
                vars(link).update(
                    {name: ArrayProxy(x) for name, x in attributes.items() if is_array(x)}
                )

    def _note_weight(self, param: Parameter) -> list[Any]:
        if not param.is_initialized:
            self._lazy.append(param)
        return []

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
        self._undo.pop_all()
        for link, before in self._before.values():
            for name, value in list(vars(link).items()):
                if any(type(x) is ArrayProxy or is_traced(x) for x in leaves(value)):
                    if name in before:
                        vars(link)[name] = before[name]
                    else:
                        del vars(link)[name]

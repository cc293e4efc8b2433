"""Keeping an export's runs from leaving traces in the links."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.hooks import LinkCall, LinkHook
from chainer_lite.backends.arrays import is_array
from chainer_lite.model.link import Link
from chainer_lite.support.declarations import is_ours
from chainer_lite.support.pytree import leaves
from chainer_lite.tracing.proxy import ArrayProxy


class Links(LinkHook):
    """Notes the attributes of the links that run, so that `restore` can bring them back.

    With `lends_arrays`, users' links have proxies for their arrays, which a traced size can slice.
    """

    name = "Export"

    def __init__(self, lends_arrays: bool) -> None:
        self._lends_arrays = lends_arrays
        self._before: dict[int, tuple[Link, dict[str, Any]]] = {}

    def forward_preprocess(self, args: LinkCall) -> None:
        self.meet(args.link)

    def meet(self, outermost: Link) -> None:
        for link in () if id(outermost) in self._before else outermost.links():
            _, attributes = self._before.setdefault(id(link), (link, dict(vars(link))))
            if self._lends_arrays and not is_ours(type(link)):
                vars(link).update(
                    {name: ArrayProxy(x) for name, x in attributes.items() if is_array(x)}
                )

    def restore(self, is_traced: Callable[[Any], bool]) -> None:
        """Take back each attribute that holds a traced value, such as a recurrent state."""
        for link, before in self._before.values():
            for name, value in list(vars(link).items()):
                if any(type(x) is ArrayProxy or is_traced(x) for x in leaves(value)):
                    if name in before:
                        vars(link)[name] = before[name]
                    else:
                        del vars(link)[name]

"""Showing links, when a call is repeated, the persistent values that they had the first time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.core.hooks import LinkCall, LinkHook
from chainer_lite.core.link import Link
from chainer_lite.kernels import basic

_Values = dict[str, Any]


def _copied(value: Any) -> Any:
    if not is_array(value):
        return value
    with get_device_from_array(value).create_context():
        return basic.copy(value)


class PersistentValues(LinkHook):
    """Inside `with`, copies a link's values at each of its calls, since each may update them."""

    def __init__(self) -> None:
        self.name = f"forget-{id(self)}"
        self._calls: dict[Link, list[_Values]] = {}

    def forward_preprocess(self, args: LinkCall) -> None:
        link = args.link
        if link._persistent:
            values = {name: _copied(getattr(link, name)) for name in sorted(link._persistent)}
            self._calls.setdefault(link, []).append(values)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Give each call of a link the values that were noted for it, and then restore its own."""
        with contextlib.ExitStack() as undo, _Lends(self._calls, undo):
            yield


class _Lends(LinkHook):
    def __init__(self, calls: dict[Link, list[_Values]], undo: contextlib.ExitStack) -> None:
        self.name = f"forget-{id(self)}"
        self._calls = {link: iter(values) for link, values in calls.items()}
        self._undo = undo

    def forward_preprocess(self, args: LinkCall) -> None:
        link = args.link
        if link in self._calls:
            for name, value in next(self._calls[link], {}).items():
                self._undo.callback(setattr, link, name, getattr(link, name))
                setattr(link, name, _copied(value))  # a further backward pass needs it unchanged

"""Finding layers that a model holds but has not registered, and that would never be trained."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter

_LIBRARIES = sys.stdlib_module_names | {"cupy", "numpy", "scipy", __name__.partition(".")[0]}
_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})


def _contents(holder: Any) -> Iterable[Any]:
    """What a container or a user's object holds, or what a function is bound to."""
    if isinstance(holder, list | tuple | set | frozenset | collections.deque):
        return holder
    if isinstance(holder, dict | collections.UserDict):
        return holder.values()
    if isinstance(holder, np.ndarray):
        return holder.flat if holder.dtype == object else ()
    if isinstance(holder, functools.partial):
        return holder.func, holder.args, holder.keywords
    if isinstance(holder, types.MethodType):
        return (holder.__self__,)
    if isinstance(holder, types.FunctionType):
        return holder.__closure__, holder.__defaults__
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # it is not assigned yet
            return (holder.cell_contents,)
    package = str(type(holder).__module__).partition(".")[0]
    is_users = package not in _LIBRARIES and not isinstance(holder, type)
    if is_users or isinstance(holder, types.SimpleNamespace):
        return getattr(holder, "__dict__", {}).values()
    return ()


def _held_params(value: Any, model: Link, seen: dict[int, Any]) -> Iterator[Parameter]:
    pending = [value]
    while pending:
        item = pending.pop()
        if type(item) in _SCALARS or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, Parameter):
            yield item
        elif not isinstance(item, Link):
            pending += _contents(item)
        elif not any(link is model for link in item.links()):  # not a way back to the parent
            pending += item.params()


def find_strays(model: Link, other_optimizers: Iterable[Any]) -> list[str]:
    """Name the attributes that hold a parameter which is not frozen, and which nothing trains."""
    links = list(model.links())
    seen = {id(part): part for part in (*links, *model.params())}
    held = [
        (f"{type(link).__name__}.{name}", param)
        for link in links
        for name, value in vars(link).items()
        if name not in link._persistent
        for param in _held_params(value, model, seen)
        if param.requires_grad and param._allows_updates
    ]
    if not held:
        return []
    trained = {param for other in other_optimizers for param in other.target.params()}
    return list(dict.fromkeys([place for place, param in held if param not in trained]))

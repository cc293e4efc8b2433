"""Finding layers that a model holds but has not registered, and that would never be trained."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chainer_lite.configuration.slips import warn_user
from chainer_lite.core.link import Link
from chainer_lite.core.parameter import Parameter

_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})


def _contents(holder: Any) -> Iterable[Any]:
    """What a container holds, or what a function that serves as a layer is bound to."""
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
    if isinstance(holder, types.SimpleNamespace) or dataclasses.is_dataclass(type(holder)):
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


def _is_meant_to_learn(param: Parameter) -> bool:
    """False if it is frozen, or if another optimizer trains it."""
    return param.requires_grad and param._starts_enabled and param.update_rule is None


def warn_of_strays(model: Link) -> None:
    links = list(model.links())
    seen = {id(part): part for part in (*links, *model.params())}
    strays = [
        f"{type(link).__name__}.{name}"
        for link in links
        for name, value in vars(link).items()
        if name not in link._persistent
        and any(map(_is_meant_to_learn, _held_params(value, model, seen)))
    ]
    if strays:
        warn_user(
            f"{', '.join(dict.fromkeys(strays))} is not registered, so it will not be trained. "
            "In a Chain, assign links inside `with self.init_scope():`, and put a list of them in "
            "a ChainList. If it is meant to stay as it is, call its `disable_update()`."
        )

"""A model as a tree of lines, in which runs of like blocks are folded: `repr(link)`."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from chainer_lite.model.parameter import Parameter

if TYPE_CHECKING:
    from chainer_lite.model.link import Link

_Part = TypeVar("_Part")

_MAX_SETTING_LENGTH = 10  # a longer list is data, such as the counts of words


def function_name(layer: Any) -> str:
    function = layer.func if isinstance(layer, functools.partial) else layer
    return str(getattr(function, "__name__", type(function).__name__))


def parts_of(link: Link) -> list[tuple[str, Any]]:
    """A list's layers by position, or a chain's children in the order of their assignment."""
    places = {name: place for place, name in enumerate(vars(link))}
    return sorted(link._printed_parts(), key=lambda part: places.get(part[0], 0))


def folded(parts: list[tuple[str, _Part]]) -> Iterator[tuple[str, int, _Part]]:
    """Give each run of equal parts whose names count up once, with its range and its length."""

    def run_of(numbered: tuple[int, tuple[str, _Part]]) -> object:
        position, (name, part) = numbered
        match = re.fullmatch(r"(.*?)(\d+)", name)
        return (match[1], int(match[2]) - position, part) if match else name

    for _, group in itertools.groupby(enumerate(parts), run_of):
        (first, part), *others = [named for _, named in group]
        yield f"{first}-{others[-1][0]}" if others else first, 1 + len(others), part


def shape_text(param: Parameter) -> str:
    return str(param.shape) if param.is_initialized else "?"


def _is_setting(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) <= _MAX_SETTING_LENGTH and all(map(_is_setting, value))
    kinds = int | float | str | np.generic | np.dtype | None
    return isinstance(value, kinds) or inspect.isfunction(value)


def _setting_text(value: Any) -> str:
    if inspect.isfunction(value):
        return function_name(value)
    return repr(value) if isinstance(value, str) else str(value)


def _is_default(value: Any, default: Any) -> bool:
    """A stride of 1 is stored as (1, 1)."""
    if default is None or not (_is_setting(value) and _is_setting(default)):
        return False
    values = value if isinstance(value, tuple) and value else [value]
    return value == default or all(x == default for x in values)


def _settings(link: Link) -> Iterator[str]:
    """The `printable_specs` and the arguments that the link keeps, unless they are the defaults."""
    arguments = inspect.signature(type(link).__init__).parameters
    kept = {name: vars(link)[name] for name in arguments if _is_setting(vars(link).get(name, ...))}
    for name, value in (kept | dict(link.printable_specs)).items():
        default = arguments[name].default if name in arguments else None
        if value is not None and not _is_default(value, default):
            yield f"{name}={_setting_text(value)}"


def _layer_text(layer: Any) -> str:
    if isinstance(layer, functools.partial):
        given = [
            f"{name}={_setting_text(x)}" for name, x in layer.keywords.items() if _is_setting(x)
        ]
        return f"{function_name(layer)}({', '.join(given)})"
    return function_name(layer) if inspect.isroutine(layer) else repr(layer)


def outline(link: Link) -> str:
    own = [*_settings(link), *(f"{name}={shape_text(p)}" for name, p in link._own_params())]
    parts = [(name, _layer_text(part)) for name, part in parts_of(link)]
    if not parts:
        return f"{type(link).__name__}({', '.join(own)})"
    lines = [", ".join(own)] if own else []
    for name, count, text in folded(parts):
        lines.append(f"({name}): {count} x {text}" if count > 1 else f"({name}): {text}")
    return "\n".join([f"{type(link).__name__}(", textwrap.indent("\n".join(lines), "  "), ")"])

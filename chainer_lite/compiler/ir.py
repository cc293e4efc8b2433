"""How a trace writes down a value, such that a replay can make it again.

A template is a `Slot`, a `Constant`, a `Built`, or a tuple of templates.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

from chainer_lite.compiler.guards import Guard
from chainer_lite.compiler.layouts import Layout, layout_of

Template: TypeAlias = Any


@dataclasses.dataclass(eq=False)
class Slot:
    """An argument, or a result of a step. Only arrays have a layout."""

    number: int
    layout: Layout | None
    viewed: Slot | Constant | None = None  # what it shares memory with
    is_outside: bool = False  # its memory was there before the replay, or may have been

    @property
    def owner(self) -> Slot | Constant:
        """The value whose memory this is."""
        value: Slot | Constant = self
        while isinstance(value, Slot) and value.viewed is not None:
            value = value.viewed
        return value


@dataclasses.dataclass(eq=False)
class Constant:
    """Anything that no step has made. A trace has one for each array."""

    value: Any
    is_fresh: bool = False  # an array that each call makes anew, with the same numbers
    first_value: Any = None  # a copy from before any step could write to it

    @property
    def layout(self) -> Layout | None:
        return layout_of(self.value)

    @property
    def at_first(self) -> Any:
        return self.value if self.first_value is None else self.first_value

    @property
    def owner(self) -> Constant:
        return self


@dataclasses.dataclass(eq=False)
class Built:
    """`maker(*parts)`. If two calls both had the `original`, a replay uses that instead."""

    maker: Callable[..., Any]
    parts: tuple[Template, ...]
    original: Any = None


@dataclasses.dataclass(eq=False)
class Step:
    function: Callable[..., Any]
    arguments: tuple[Template, ...]
    result: Template  # its arrays are new slots
    is_kernel: bool  # otherwise it is an effect, which may keep its arguments and change anything
    line: str = ""  # in the traced function
    is_handled: bool = False  # if it raises, an `except`, a `finally` or an `__exit__` must run
    guards: list[Guard] = dataclasses.field(default_factory=list)  # on what it might change


def leaves(template: Template) -> list[Slot | Constant]:
    found: list[Slot | Constant] = []
    for part in template if type(template) is tuple else (template,):
        if type(part) is tuple:
            found += leaves(part)
        elif type(part) is Built:
            found += leaves(part.parts)
        else:
            found.append(part)
    return found


def slots_in(template: Template) -> list[Slot]:
    return [leaf for leaf in leaves(template) if type(leaf) is Slot]


def arrays_in(template: Template) -> list[Slot | Constant]:
    return [leaf for leaf in leaves(template) if leaf.layout is not None]


def plain(template: Template) -> Any:
    """The value of a template that is made of constants."""
    if type(template) is Built:
        return template.maker(*plain(template.parts))
    return tuple(map(plain, template)) if type(template) is tuple else template.value


def make_list(*items: Any) -> list[Any]:
    return list(items)


def make_dict(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def make_instance(kind: type, attributes: dict[str, Any]) -> Any:
    instance: Any = object.__new__(kind)
    vars(instance).update(attributes)
    return instance

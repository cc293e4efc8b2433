"""What the shadow of a stack has in place of a value that it cannot name."""

from __future__ import annotations

import dataclasses
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from chainer_lite.compiler.capture.kinds import is_a


@dataclasses.dataclass(eq=False)
class Unknown:
    """A value that compiled code has made. What it has of the captured state is in `sources`."""

    sources: list[Any] = dataclasses.field(default_factory=list)
    is_new: bool = False  # it is a new container or iterator, so it is none of the sources itself


@dataclasses.dataclass(eq=False)
class Returned(Unknown):
    """The value that a frame of one of these is about to return."""

    codes: tuple[types.CodeType, ...] = ()
    is_instance: bool = False  # the value is that frame's `self` instead


@dataclasses.dataclass(eq=False)
class Cursor(Unknown):
    """The iterator of a loop over a captured list."""

    holder: Any = None
    positions: Iterator[int] = dataclasses.field(default_factory=itertools.count)


def is_known(*values: Any) -> bool:
    return not any(is_a(value, Unknown) for value in values)


def returned_by(*functions: Any, sources: Iterable[Any] = ()) -> Returned:
    codes = [f.__code__ for f in functions if type(f) is types.FunctionType]
    return Returned(list(sources), codes=tuple(codes))


def folded(compute: Any) -> Any:
    """Compute on values what Python is about to. If that fails, so will Python."""
    try:
        return compute()
    except Exception:
        return Unknown()

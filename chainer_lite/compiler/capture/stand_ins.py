"""The builtins that would tell a proxy from its array. A traced call loads these in their place."""

from __future__ import annotations

import sys
from typing import Any

from chainer_lite.tracing.proxy import ArrayProxy


def _real(thing: Any) -> Any:
    return thing._value if type(thing) is ArrayProxy else thing


class _CallsType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 3 and type(args[2]) is dict:  # a new class belongs to the caller's module
            args = *args[:2], {"__module__": sys._getframe(1).f_globals.get("__name__"), **args[2]}
        return type(*map(_real, args), **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type)


class _Type(type, metaclass=_CallsType):
    """A class, since another thread may get it for `isinstance(x, type)`."""


def _isinstance(thing: Any, kinds: Any, /) -> bool:
    return isinstance(_real(thing), kinds)


def _hasattr(thing: Any, name: str, /) -> bool:
    return hasattr(_real(thing), name)


_PAIRS: list[tuple[Any, Any]] = [(type, _Type), (isinstance, _isinstance), (hasattr, _hasattr)]
STAND_INS = {id(builtin): stand_in for builtin, stand_in in _PAIRS}
BUILTINS = {id(stand_in): builtin for builtin, stand_in in _PAIRS}

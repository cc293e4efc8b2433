"""Telling an explicit `float(x)` from a conversion that would drop a gradient unnoticed.

`float(x)`, `'%f' % x`, `math.exp(x)` and `array[0] = x` all call `__float__` alike. Only the
instruction that the caller is running differs, so that decides.
"""

from __future__ import annotations

import functools
import gc
import itertools
import math
import operator
from collections.abc import Sequence
from types import FrameType, FunctionType, MethodType
from typing import Any

from chainer_lite.core.call_sites import Either, Member, Result, running_site


def _ids(*things: object) -> frozenset[int]:
    """Users' values are compared by identity, since they may not hash or may overload `==`."""
    return frozenset(map(id, things))


# Apart from `float`, these give text, a truth value or an integer, which has no gradient to lose.
_EXPLICIT = _ids(
    *(float, str, int, operator.mod, str.__mod__),
    *(math.isnan, math.isinf, math.isfinite, math.isclose, math.floor, math.ceil),
)
_TAKES_A_KEY = _ids(max, min, sorted, list.sort)
# These iterators hand their sources' items on without converting them.
_PASSES_ITEMS_ON = _ids(
    *(iter, zip, enumerate, filter, itertools.islice, itertools.compress, itertools.groupby),
    type(next(itertools.groupby("a"))[1]),
)


def is_explicit(caller: FrameType | None) -> bool:
    """Whether the frame is known to ask for a float by name, or only to format or test one."""
    if caller is None:
        return False
    site = running_site(caller)
    if site.operator in ("%", "%="):
        return True
    function = site.function and site.function(caller)
    if _is_explicit_function(function):
        return True
    takes_a_key = id(function) in _TAKES_A_KEY
    for operand in site.operands:
        value = operand(caller)
        if _maps_explicitly(value, caller) or (takes_a_key and _is_explicit_function(value)):
            return True
    return caller.f_globals.get("__name__") == "json.encoder"  # as with `default=float`


def _is_explicit_function(function: Any) -> bool:
    if id(function) in _EXPLICIT:
        return True
    kind = type(function)
    if kind is functools.partial:
        return _is_explicit_function(function.func)
    if kind is Either:
        return all(map(_is_explicit_function, function))
    if kind is Member:
        return bool(function.name == "__float__")
    return kind in (FunctionType, MethodType) and function.__name__ == "__float__"


def _made_of(iterator: Any, caller: FrameType) -> tuple[Any, Sequence[Any]]:
    """What made one of Python's lazy iterators, and from what. None for any other value."""
    maker = iterator.function if type(iterator) is Result else type(iterator)
    if maker is not map and id(maker) not in _PASSES_ITEMS_ON:
        return None, ()
    if type(iterator) is Result:
        return maker, [argument(caller) for argument in iterator.arguments]
    if maker in (map, zip):  # they keep their sources in a tuple
        return maker, iterator.__reduce__()[1]
    return maker, gc.get_referents(iterator)


def _maps_explicitly(iterator: Any, caller: FrameType) -> bool:
    """Whether this is `map(float, ...)` or built on one, with no other map to do the converting."""
    maker, parts = _made_of(iterator, caller)
    if maker is map:
        function, *sources = parts
        gets_numbers = bool(sources) and all(_maps_explicitly(one, caller) for one in sources)
        return gets_numbers or _is_explicit_function(function)
    verdicts = [(_made_of(part, caller)[0], _maps_explicitly(part, caller)) for part in parts]
    return any(maps for _, maps in verdicts) and (map, False) not in verdicts

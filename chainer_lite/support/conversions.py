"""Telling an explicit `float(x)` from a conversion that would drop a gradient unnoticed.

`float(x)`, `'%f' % x`, `math.exp(x)` and `array[0] = x` all call `__float__` alike. Only the
instruction that the caller is running differs, so that decides.
"""

from __future__ import annotations

import collections
import enum
import functools
import gc
import itertools
import math
import operator
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from chainer_lite.support.bytecode import UNKNOWN, Either, Member, Result
from chainer_lite.support.call_sites import running_site


def _ids(*things: object) -> frozenset[int]:
    """Users' values are compared by identity, since they may not hash or may overload `==`."""
    return frozenset(map(id, things))


# Past the first two, these give text, a truth value or an integer, which has no gradient to lose.
_EXPLICIT = _ids(
    *(float, np.float64, str, int, operator.mod, str.__mod__),
    *(math.isnan, math.isinf, math.isfinite, math.isclose, math.floor, math.ceil),
)
_TAKES_A_KEY = _ids(max, min, sorted, list.sort)
_GIVES_A_COLLECTION = _ids(
    *(list, tuple, set, dict, sorted, range, collections.deque, str.split),
    *(dict.keys, dict.values, dict.items),
)
# These take items from their arguments, and convert none.
_CONVERTS_NOTHING = _GIVES_A_COLLECTION | _TAKES_A_KEY | _ids(next, sum, list.extend, dict.update)
# These iterators hand their sources' items on without converting them.
_PASSES_ITEMS_ON = _ids(
    *(iter, zip, enumerate, filter, itertools.islice, itertools.compress, itertools.groupby),
    *(itertools.chain, type(next(itertools.groupby("a"))[1])),
)
_COLLECTIONS: tuple[Any, ...] = ([], (), set(), "", "\u00e9", range(0), {}, {}.values(), {}.items())
_PLAIN_ITERATORS = _ids(GeneratorType, *[type(iter(items)) for items in _COLLECTIONS])
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_PLAIN = _ids(type(None), bool, int, float, str, range, type, itertools.count)


class _Use(enum.Flag):
    """What may happen when compiled code takes the items of a value."""

    NOTHING = 0
    CONVERTS_EXPLICITLY = enum.auto()
    CONVERTS_IMPLICITLY = enum.auto()
    YIELDS_VARIABLES = enum.auto()  # which that code may then convert


def is_explicit(caller: FrameType | None) -> bool:
    """Whether the frame is known to ask for a float by name, or only to format or test one."""
    if caller is None:
        return False
    site = running_site(caller)
    if site.operator in ("%", "%="):
        return True
    function = site.function and site.function(caller)
    if _is_explicit_function(function) or caller.f_globals.get("__name__") == "json.encoder":
        return True  # the encoder converts only through its `default`
    operands = [operand(caller) for operand in site.operands]
    use = _use_of_all(operands, caller)
    if id(function) in _TAKES_A_KEY and any(map(_is_explicit_function, operands)):
        use |= _Use.CONVERTS_EXPLICITLY
    if function is None or id(function) in _CONVERTS_NOTHING or _is_counting(caller):
        use &= ~_Use.YIELDS_VARIABLES
    return use is _Use.CONVERTS_EXPLICITLY


def _is_counting(caller: FrameType) -> bool:
    return caller.f_code is collections.Counter.update.__code__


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


def _use_of_all(values: Iterable[Any], caller: FrameType) -> _Use:
    return functools.reduce(operator.or_, [_use_of(x, caller) for x in values], _Use.NOTHING)


def _use_of(value: Any, caller: FrameType) -> _Use:
    kind = type(value)
    if kind is Either:
        return _use_of_all(value, caller)
    maker = value.function if kind is Result else kind
    if maker is map or id(maker) in _PASSES_ITEMS_ON:
        parts = _parts(value, caller)
        if maker is not map:
            return _use_of_all(parts, caller)
        if _is_explicit_function(parts[0]):  # whatever comes before, no gradient is expected
            return _Use.CONVERTS_EXPLICITLY
        use = _use_of_all(parts[1:], caller)
        return use if use is _Use.CONVERTS_EXPLICITLY else _Use.CONVERTS_IMPLICITLY
    if id(kind) in _PLAIN or maker is range:
        return _Use.NOTHING
    return _Use.YIELDS_VARIABLES if _only_holds_items(value) else _Use.CONVERTS_IMPLICITLY


def _parts(iterator: Any, caller: FrameType) -> list[Any]:
    """The arguments from which one of Python's lazy iterators was made."""
    if type(iterator) is Result:
        return [argument(caller) for argument in iterator.arguments]
    if type(iterator) in (map, zip):  # they keep their sources in a tuple
        return list(iterator.__reduce__()[1])
    return gc.get_referents(iterator)


def _only_holds_items(value: Any) -> bool:
    """Whether taking the items is known to convert none, or to do so in a frame of its own."""
    kind = type(value)
    if kind is Result:
        maker = value.function
        is_comprehension = type(maker) is CodeType and maker.co_name in _COMPREHENSIONS
        return is_comprehension or id(maker) in _GIVES_A_COLLECTION
    if value is UNKNOWN or kind is Member:
        return False
    return not hasattr(kind, "__next__") or id(kind) in _PLAIN_ITERATORS

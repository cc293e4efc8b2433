"""Comparing the traces of two calls. Only what both did alike can be replayed."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import numbers
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import is_array, to_host
from chainer_lite.backends.devices import device_guard
from chainer_lite.compiler import guards
from chainer_lite.compiler.array_types import address_of
from chainer_lite.compiler.capture.kinds import is_same
from chainer_lite.compiler.guards import GraphBreak
from chainer_lite.compiler.ir import Block, Constant, Construct, Operand, Value
from chainer_lite.compiler.tracer import TracedCall
from chainer_lite.tracing.proxy import ArrayProxy

_OTHER_WORK = "does other work than in the call before"


def _difference(reason: str) -> GraphBreak:
    return GraphBreak(reason, guards.PASS_IT)


def _bytes(constant: Constant) -> bytes:
    with device_guard(constant.value):
        return bytes(to_host(constant.at_first).tobytes())


def _captured(function: types.FunctionType) -> tuple[Any, ...]:
    return function.__defaults__, *[cell.cell_contents for cell in function.__closure__ or ()]


def _parts(value: Any) -> list[Any]:
    """An object's attributes, and its items."""
    items = list(value.values()) if isinstance(value, Mapping) else value
    is_container = isinstance(items, tuple | list | collections.deque)
    return [object.__getstate__(value), *(items if is_container else ())]


def _hold_other_results(a: Any, b: Any) -> bool:
    """Two calls may compute the same numbers, but that does not make them constants."""
    if a is b:
        return False
    is_result = isinstance(b, Variable) or type(b) is ArrayProxy or is_array(b)
    return is_result or any(map(_hold_other_results, _parts(a), _parts(b)))


def _are_equal(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b) or isinstance(a, Variable) or type(a) is ArrayProxy or is_array(a):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    if isinstance(a, types.FunctionType):  # such as a lambda that each call makes again
        return a.__code__ is b.__code__ and _are_equal(_captured(a), _captured(b))
    if isinstance(a, float | np.floating):
        return repr(a) == repr(b)  # which is right for NaN and -0.0
    try:
        return bool(a == b) and not _hold_other_results(a, b)
    except (TypeError, ValueError, RecursionError):
        return False


def _contrast(a: Any, b: Any) -> str:
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return _contrast(*next(pair for pair in zip(a, b, strict=True) if not _are_equal(*pair)))
    if isinstance(a, numbers.Number) and isinstance(b, numbers.Number):
        return f"uses the number {b} where the call before had {a}"
    return f"uses another {type(b).__name__} than in the call before"


def _match_constants(a: Constant, b: Constant, earlier: TracedCall) -> None:
    if not (is_array(a.value) and is_array(b.value)):
        if not _are_equal(a.value, b.value):
            raise _difference(_contrast(a.value, b.value))
    elif earlier.made.get(b.value):
        raise _difference("carries state over from the call before")
    elif a.type != b.type:
        raise _difference("makes an array whose shape differs between calls")
    elif a.value is not b.value and address_of(a.value) != address_of(b.value):
        if _bytes(a) != _bytes(b):
            raise _difference("uses an array that is no argument, and differs between calls")
        b.is_fresh = True


def _matched(a: Operand, b: Operand, earlier: TracedCall) -> Operand:
    """The second operand, with a constant for each object that both calls had."""
    if isinstance(a, Constant) and isinstance(b, Constant):
        _match_constants(a, b, earlier)
        return b
    if isinstance(a, Value) and isinstance(b, Value) and a.number == b.number:
        if a.type != b.type:
            raise _difference("computes an array whose shape differs between calls")
        return b
    if isinstance(a, Construct) and isinstance(b, Construct):
        if b.original is not None and a.original is b.original:
            return Constant(b.original)
        if a.maker is b.maker:
            return Construct(b.maker, _all_matched(a.parts, b.parts, earlier))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return _all_matched(a, b, earlier)
    raise _difference(_OTHER_WORK)


def _all_matched(
    a: tuple[Operand, ...], b: tuple[Operand, ...], earlier: TracedCall
) -> tuple[Operand, ...]:
    if len(a) != len(b):
        raise _difference(_OTHER_WORK)
    return tuple([_matched(x, y, earlier) for x, y in zip(a, b, strict=True)])


def match(earlier: TracedCall, trace: TracedCall) -> Block:
    """Return the later call's block as a replay needs it, or raise if the calls differ."""
    for place, (value, guard) in trace.late_reads.items():
        if not is_same(value, earlier.late_reads.get(place, (value,))[0]):
            raise guard.as_break()
    instructions, line = [], trace.block.last_line
    try:
        for a, b in itertools.zip_longest(earlier.block.instructions, trace.block.instructions):
            line = (b or a).line
            if a is None or b is None or a.function != b.function:
                raise _difference(_OTHER_WORK)
            operands = _all_matched(a.operands, b.operands, earlier)
            instructions.append(dataclasses.replace(b, operands=operands))
            _matched(a.result, b.result, earlier)
        result = _matched(earlier.block.result, trace.block.result, earlier)
    except GraphBreak as difference:
        raise difference.found_at(line) from None
    return dataclasses.replace(trace.block, instructions=instructions, result=result)

"""Reading the arguments of `einsum`."""

from __future__ import annotations

import functools
import operator
import re
import string
from collections.abc import Sequence
from typing import Any

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.backends.arrays import Shape

Labels = tuple[str, ...]  # one for each axis

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def text_and_operands(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Return the subscripts as a string, and the operands, from either form of the call."""
    if len(arguments) < 2:
        raise InvalidType("einsum: it needs subscripts and at least one operand.")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    subscripts = ",".join(map(_spell, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{_spell(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _spell(sublist: Any) -> str:
    letters = dict(enumerate(_LETTERS))
    try:
        return "".join("..." if one is ... else letters[operator.index(one)] for one in sublist)
    except (TypeError, KeyError):
        raise InvalidType(
            f"einsum: a list of subscripts may hold integers from 0 to {len(_LETTERS) - 1} and "
            f"Ellipsis, but is {sublist!r}."
        ) from None


def _parts(term: str) -> tuple[str, ...]:
    """The letters before the ellipsis, the ellipsis if there is one, and the letters after it."""
    if not (match := _TERM.fullmatch(term)):
        raise ValueError(f"{term!r} may hold only letters and one '...'")
    return match.groups("")


@functools.lru_cache(maxsize=256)
def parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand and of the result. An ellipsis becomes '...0', '...1', etc."""
    try:
        terms, arrow, result = subscripts.replace(" ", "").partition("->")
        inputs, dotted = _input_labels(terms.split(","), shapes)
        _check_lengths(inputs, shapes)
        letters = [label for labels in inputs for label in labels if label not in dotted]
        if not arrow:
            return inputs, (*dotted, *sorted(one for one in letters if letters.count(one) == 1))
        return inputs, _result_labels(result, letters, dotted)
    except ValueError as error:
        listed = ", ".join(map(str, shapes))
        raise InvalidType(f"einsum: {error} ({subscripts!r}, shapes: {listed}).") from None


def _input_labels(terms: list[str], shapes: tuple[Shape, ...]) -> tuple[tuple[Labels, ...], Labels]:
    if len(terms) != len(shapes):
        raise ValueError(f"there are subscripts for {len(terms)} operands, not {len(shapes)}")
    inputs, ellipses = [], set()
    for term, shape in zip(terms, shapes, strict=True):
        before, ellipsis, after = _parts(term)
        spare = len(shape) - len(before) - len(after)
        if spare < 0 or (spare and not ellipsis):
            raise ValueError(f"{term!r} does not fit an operand of {len(shape)} axes")
        dotted = tuple(f"...{axis}" for axis in range(spare))
        inputs.append((*before, *dotted, *after))
        if ellipsis:
            ellipses.add(dotted)
    if len(ellipses) > 1:
        raise ValueError("'...' must stand for the same axes in each operand")
    return tuple(inputs), ellipses.pop() if ellipses else ()


def _check_lengths(inputs: tuple[Labels, ...], shapes: tuple[Shape, ...]) -> None:
    lengths: dict[str, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, length in zip(labels, shape, strict=True):
            if lengths.setdefault(label, length) != length:
                name = label.rstrip(string.digits)
                raise ValueError(f"{name!r} has the lengths {lengths[label]} and {length}")


def _result_labels(term: str, letters: list[str], dotted: Labels) -> Labels:
    before, ellipsis, after = _parts(term)
    if dotted and not ellipsis:
        raise ValueError("the result must keep the axes of '...'")
    for letter in before + after:
        if letter not in letters:
            raise ValueError(f"the result has {letter!r}, but no operand does")
        if term.count(letter) > 1:
            raise ValueError(f"the result has {letter!r} twice")
    return (*before, *dotted, *after)

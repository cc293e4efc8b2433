"""Writing a launch's arguments as the words that `native/launching.py` reads.

An argument is an integer, a float, a `MemRef`, a `Workspace`, `BASES`, a tuple of arguments, or a
list of integers and MemRefs. For a list, the kernel gets a pointer to its words.
"""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.cpu.memrefs import Buffer, MemRef, Unplannable
from chainer_lite.kernels.cpu.native import launching
from chainer_lite.kernels.cpu.native.launching import Kind
from chainer_lite.kernels.cpu.native.target import CONVERTS_FLOAT16

BASES = object()  # stands for the table in which a kernel finds the pointers of a list
NOWHERE = Buffer()  # at the address 0, for an array that is absent

# The slot of a buffer's base, and its distance from that in bytes.
Locate = Callable[[Buffer], tuple[int, int]]

_TYPE_NAMES = {
    **{name: f"np.{name}" for name in ("float32", "float64", "int32", "int64")},
    "bool": "np.int8",
    "bfloat16": "BFLOAT16",
    **({"float16": "FLOAT16"} if CONVERTS_FLOAT16 else {}),
}


class Workspace(NamedTuple):
    """Stands for memory that the thread which runs a task has to itself."""

    dtype: DType
    offset: int = 0  # in elements


def absent(dtype: DType) -> MemRef:
    return MemRef(NOWHERE, (), (), dtype)


@functools.cache
def type_name(dtype: DType) -> str:
    """How generated source names the type of an array's elements."""
    if dtype.name not in _TYPE_NAMES:
        raise Unplannable
    return _TYPE_NAMES[dtype.name]


@functools.cache
def _typed(kind: str, dtype: DType) -> str:
    return kind.format(type_name(dtype))


def survey(arguments: Iterable[Any], buffers: list[Buffer]) -> tuple[Kind, ...]:
    """Return the arguments' kinds, and add their buffers to a list."""
    kinds: list[Kind] = []
    for x in arguments:
        if isinstance(x, int):
            kinds.append(launching.INTEGER)
        elif type(x) is MemRef:
            buffers.append(x.buffer)
            kinds.append(_typed(launching.POINTER, x.dtype))
        elif type(x) is list:
            buffers += [item.buffer for item in x if type(item) is MemRef]
            kinds.append(launching.WORDS)
        elif type(x) is Workspace:
            kinds.append(_typed(launching.WORKSPACE, x.dtype))
        elif isinstance(x, tuple):
            kinds.append((type(x), *survey(x, buffers)))
        elif x is BASES:
            kinds.append(launching.BASES)
        else:
            kinds.append(launching.FLOAT if isinstance(x, float) else launching.INTEGER)
    return tuple(kinds)


def _write(
    items: Iterable[Any], locate: Locate, words: list[int], lists: list[tuple[int, list[Any]]]
) -> None:
    """Add the items' words. For a list, leave a gap and note where it is."""
    for x in items:
        if isinstance(x, int):
            words.append(x)
        elif type(x) is MemRef:
            slot, start = locate(x.buffer)
            words.extend((start + x.offset * x.dtype.itemsize, slot))
        elif type(x) is list:
            lists.append((len(words), x))
            words.append(0)
        elif type(x) is Workspace:
            words.append(x.offset * x.dtype.itemsize)
        elif isinstance(x, tuple):
            _write(x, locate, words, lists)
        elif isinstance(x, float):
            words.extend(struct.unpack("q", struct.pack("d", x)))
        elif x is not BASES:
            words.append(operator.index(x))


def record_of(arguments: Iterable[Any], locate: Locate) -> list[int]:
    """The words of the arguments, followed by those of the lists among them."""
    words: list[int] = []
    lists: list[tuple[int, list[Any]]] = []
    _write(arguments, locate, words, lists)
    for position, items in lists:
        words[position] = len(words)
        _write(items, locate, words, lists)
    return words

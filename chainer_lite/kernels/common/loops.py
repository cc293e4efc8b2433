"""Nested loops over strided arrays, as the data that a compiled kernel is given."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType

# An array's shape, strides in bytes and dtype: all that a plan of loops depends on.
ArraySpec = tuple[Shape, Shape, DType]


class Loop(NamedTuple):
    """`steps` says by how many elements each operand moves at each turn."""

    length: int
    steps: Shape


def stretches(length: int, most: int) -> list[slice]:
    return [slice(start, min(start + most, length)) for start in range(0, length, most)]


def turns(nest: Iterable[Loop]) -> int:
    return math.prod([loop.length for loop in nest])


def merged(nest: Iterable[Loop]) -> list[Loop]:
    """The fewest loops that visit the same elements in the same order. The outermost is first."""
    loops: list[Loop] = []
    for length, steps in nest:
        if loops and loops[-1].steps == tuple([length * step for step in steps]):
            loops[-1] = Loop(loops[-1].length * length, steps)
        elif length != 1:
            loops.append(Loop(length, steps))
    return loops


def as_table(nest: Sequence[Loop], operands: int, depth: int = 1) -> Array:
    """The nest as at least `depth` rows of steps and a length, the innermost loop first."""
    rows = [(*steps, length) for length, steps in reversed(nest)]
    return np.array(rows + [(0,) * operands + (1,)] * (depth - len(rows)), np.int64)


def as_nest(nest: Iterable[Loop], operand: int) -> list[int]:
    """One operand's loops for a native kernel: each length and step, from the innermost loop."""
    own = merged([Loop(length, (steps[operand],)) for length, steps in nest]) or [Loop(1, (0,))]
    return [word for length, (step,) in reversed(own) for word in (length, step)]


def element_steps(shape: Shape, strides: Shape, itemsize: int, ndim: int) -> Shape | None:
    """An array's steps when broadcast to `ndim` axes, or None if they are not whole elements."""
    if any(stride % itemsize for stride in strides):
        return None
    own = [0 if n == 1 else stride // itemsize for n, stride in zip(shape, strides, strict=True)]
    return (*[0] * (ndim - len(shape)), *own)


def dense_steps(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The steps of a new array whose axes lie in memory in `order`, from outermost to innermost."""
    steps, size = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        steps[axis] = size if shape[axis] > 1 else 0
        size *= shape[axis]
    return tuple(steps)

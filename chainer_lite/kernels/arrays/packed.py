"""Packed sequences: the rows of all time steps in one array, `sizes[t]` of them for step t.

The sequences that a step has are the first of the batch.
"""

from __future__ import annotations

import itertools

from chainer_lite.backends.arrays import Array, Shape, array_module


def step_rows(sizes: Shape) -> list[slice]:
    """The rows of each step."""
    bounds = itertools.pairwise((0, *itertools.accumulate(sizes)))
    return [slice(start, stop) for start, stop in bounds]


def with_rest(new: Array, old: Array) -> Array:
    """`new`, followed by the rows of `old` that it does not replace."""
    return new if len(new) == len(old) else array_module(new).concatenate((new, old[len(new) :]))

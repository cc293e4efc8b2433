"""Batches of sequences, given as a list with one array for each time step."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from chainer_lite.autograd.checks import any_input, dtype_mismatch, kind_of
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.joining import Concat, Split
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape, is_array
from chainer_lite.backends.promotion import autocast_joins


@dataclasses.dataclass(eq=False)
class Packed(Sequence[Variable]):
    """Steps that `pack` has joined. They are split again only if one is asked for."""

    rows: Variable
    sizes: Shape

    @functools.cached_property
    def _steps(self) -> tuple[Variable, ...]:
        return unpack(self.rows, self.sizes)

    def __getitem__(self, index: Any) -> Any:
        return self._steps[index]

    def __len__(self) -> int:
        return len(self.sizes)


def pack(
    op: str, name: str, steps: Any, ndim: int, takes_further_axes: bool = False
) -> tuple[Variable, Shape]:
    """Join the steps along their batch axis, and return that with the batch size of each.

    A step is a vector or a matrix, by `ndim`. An array with time as its first axis serves too.
    """
    if isinstance(steps, Packed):
        return steps.rows, steps.sizes
    layout = "(batch, features)" if ndim == 2 else "(batch,)"
    expected = f"{op}: {name} must be a list with an array of shape {layout} for each time step"
    most = math.inf if takes_further_axes else ndim
    if isinstance(steps, Variable) or is_array(steps):
        whole = any_input(op, name, steps)
        if not ndim <= whole.ndim - 1 <= most or not len(whole):
            raise InvalidType(f"{expected}, but is one array of shape {whole.shape}.")
        length, batch, *features = whole.shape
        return reshape(whole, (length * batch, *features)), (batch,) * length
    if not isinstance(steps, Iterable):
        raise InvalidType(f"{expected}, but is {kind_of(steps)}.")

    xs = tuple([any_input(op, f"{name}[{t}]", x) for t, x in enumerate(steps)])
    if not xs:
        raise InvalidType(f"{expected}, but is empty.")
    shape, dtype = xs[0].shape, xs[0].dtype
    for t, x in enumerate(xs):
        if not ndim <= x.ndim <= most:
            raise InvalidType(f"{expected}, but {name}[{t}] has shape {x.shape}.")
        if x.shape[1:] != shape[1:]:
            raise InvalidType(
                f"{op}: the steps of {name} may differ only in batch size "
                f"({name}[0]: {shape}, {name}[{t}]: {x.shape})."
            )
        if x.dtype != dtype and not autocast_joins(x.dtype, dtype):
            raise dtype_mismatch(op, f"{name}[{t}]", x.dtype, f"{name}[0]", dtype)
    return Concat(0).apply(xs)[0], tuple(map(len, xs))


def unpack(packed: Variable, sizes: Shape) -> tuple[Variable, ...]:
    """Undo `pack`."""
    return Split((0, *itertools.accumulate(sizes)), 0).apply((packed,))


def first_rows(state: Variable, count: int) -> Variable:
    """The state of the sequences that have not ended."""
    return state if len(state) == count else state[:count]


def with_rest(new: Variable, old: Variable) -> Variable:
    """`new`, followed by the rows of `old` that it does not replace."""
    return new if len(new) == len(old) else Concat(0).apply((new, old[len(new) :]))[0]

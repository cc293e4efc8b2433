"""Batches of sequences that differ in length.

Both functions join the sequences and reorder the rows, so a batch of any size takes a few kernels.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_integer
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.joining import Concat, Split
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, as_plain, is_array
from chainer_lite.backends.dtypes import is_real_number
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.functions.array.joining import inputs_to_join, joining_axis
from chainer_lite.functions.array.selecting import Permutate
from chainer_lite.functions.operands import check_fill
from chainer_lite.kernels.arrays import basic


def _sequences(op: str, xs: Iterable[Operand]) -> tuple[tuple[Variable, ...], list[int]]:
    inputs = inputs_to_join(op, xs)
    joining_axis(op, inputs, 0)
    return inputs, [len(x) for x in inputs]


def _is_filled(lengths: list[int], length: int) -> Array:
    """Which places of a table (sequences, length) the sequences fill."""
    return np.arange(length) < np.array(lengths)[:, None]


def _joined_rows(pieces: tuple[Operand, ...], order: Array, inverse: bool) -> Variable:
    (rows,) = Concat(0).apply(pieces)
    return Permutate(0, inverse).apply((rows, rows.device.send_array(order)))[0]


def _as_padding(value: Any) -> Any:
    """A number of the value's own type, since a float would round a large integer."""
    if active_tracers:
        active_tracer().concretize(value, "`pad_sequence`")
    number = as_plain(value).item() if is_array(value) and value.ndim == 0 else value
    if not (is_real_number(number) or isinstance(number, np.bool_)):
        raise InvalidType(f"pad_sequence: padding must be a number, but is {value!r}.")
    return number


def pad_sequence(xs: Iterable[Operand], length: int | None = None, padding: Any = 0) -> Variable:
    """Stack sequences into shape (len(xs), length, ...), filling the end of each with `padding`.

    By default `length` is that of the longest.
    """
    inputs, lengths = _sequences("pad_sequence", xs)
    first, longest = inputs[0], max(lengths)
    length = as_integer("pad_sequence", "length", longest if length is None else length)
    if length < longest:
        raise InvalidType(f"pad_sequence: length is {length}, but a sequence has {longest} steps.")
    padding = _as_padding(padding)
    check_fill("pad_sequence", "padding", padding, first)

    is_filled, step_shape = _is_filled(lengths, length), first.shape[1:]
    spare = is_filled.size - sum(lengths)
    filling = basic.full((spare, *step_shape), padding, first.dtype, first.device)
    places = np.concatenate([np.flatnonzero(is_filled), np.flatnonzero(~is_filled)])
    rows = _joined_rows((*inputs, filling), places, inverse=True)
    return reshape(rows, (len(inputs), length, *step_shape))


def transpose_sequence(xs: Iterable[Operand]) -> tuple[Variable, ...]:
    """Turn sequences, longest first, into one batch for each step. This is its own inverse.

    `[[0, 1, 2], [3, 4], [5]]` becomes `([0, 3, 5], [1, 4], [2])`.
    """
    xs = tuple(xs)
    if not xs:
        return ()
    inputs, lengths = _sequences("transpose_sequence", xs)
    for index, (earlier, later) in enumerate(itertools.pairwise(lengths), 1):
        if later > earlier:
            raise InvalidType(
                "transpose_sequence: the sequences must be sorted, longest first, but "
                f"xs[{index}] has {later} steps and xs[{index - 1}] has {earlier}."
            )
    is_filled = _is_filled(lengths, lengths[0])
    steps, members = np.nonzero(is_filled.T)
    starts = np.cumsum([0, *lengths])
    rows = _joined_rows(inputs, starts[members] + steps, inverse=False)
    return Split((0, *is_filled.sum(0).cumsum().tolist()), 0).apply((rows,))

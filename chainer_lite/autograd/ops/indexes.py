"""An index as a static parameter of an op, with a placeholder for each of its arrays."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.op import BatchAxes, Inputs
from chainer_lite.autograd.ops.shaping import aligned
from chainer_lite.autograd.variable import Operand, Variable, as_array, as_variable
from chainer_lite.backends.arrays import Array, Shape, is_array
from chainer_lite.backends.devices import Device
from chainer_lite.backends.tracers import active_tracer, active_tracers

Index = tuple[Any, ...]  # of integers, slices, None, Ellipsis and placeholders


class Placeholder(enum.Enum):
    ARRAY = "array"
    SCALAR = "scalar"  # a 0-d array that stands for a traced integer, which selects a view

    def __repr__(self) -> str:
        return f"<{self.value}>"


ARRAY, SCALAR = Placeholder


def split_index(index: tuple[Any, ...]) -> tuple[Index, list[Operand]]:
    """The index with placeholders, and the arrays or Variables that they stand for."""
    static, arrays = [], []
    for part in index:
        if type(part) not in (int, slice) and (is_array(part) or isinstance(part, Variable)):
            arrays.append(part)
            part = ARRAY
        static.append(part)
    return tuple(static), arrays


def count_arrays(index: Index) -> int:
    return index.count(ARRAY) + index.count(SCALAR)


def filled(
    index: Index, arrays: Sequence[Array], scalar: Callable[[Array], Any] = lambda array: array
) -> tuple[Any, ...]:
    """The NumPy index that has `arrays` in the places that `split_index` left for them."""
    rest = iter(arrays)
    return tuple(
        [next(rest) if x is ARRAY else scalar(next(rest)) if x is SCALAR else x for x in index]
    )


def _is_sliding(part: Any) -> bool:
    return part is None or part is Ellipsis or type(part) is slice


def is_basic(index: Index) -> bool:
    """Tell whether NumPy gives a view for the index, with its axes in their order."""
    return all(
        _is_sliding(part) or (isinstance(part, int | np.integer) and type(part) is not bool)
        for part in index
    )


def keeping_last_axis(index: Index) -> Index:
    """The index for an array that has one more axis at its end."""
    return (*index, slice(None)) if any(part is Ellipsis for part in index) else index


def per_example(
    index: Index, arrays: Inputs, axes: BatchAxes, ndim: int
) -> tuple[Index, list[Variable], int, int]:
    """Prepare an index whose arrays differ between the examples, for an array of `ndim` axes.

    Return an index of integer arrays alone, and those arrays, which broadcast to (examples, *S).
    Then return where NumPy puts the axes S in one example's result, and how many they are.
    """
    parts: list[tuple[Any, Variable | None, int | None]] = []
    rest = iter(zip(arrays, axes, strict=True))
    for part in index:
        if not isinstance(part, Placeholder):
            parts.append((part, None, None))
        elif (entry := next(rest))[0].dtype != bool:
            parts.append((ARRAY, *entry))
        else:
            if active_tracers:
                active_tracer().concretize(entry[0], "its use as a mask beside a batched index")
            parts += [(ARRAY, as_variable(x), None) for x in as_array(entry[0]).nonzero()]
    index = tuple([part for part, _, _ in parts])
    given = [(x, axis) for _, x, axis in parts if x is not None]
    integers = aligned(tuple([x for x, _ in given]), tuple([axis for _, axis in given]))

    advanced = [at for at, part in enumerate(index) if not _is_sliding(part)]
    consumed = sum(
        [
            part is not None and part is not Ellipsis and not isinstance(part, bool | np.bool_)
            for part in index
        ]
    )
    before = sum([ndim - consumed if part is Ellipsis else 1 for part in index[: advanced[0]]])
    are_adjacent = advanced[-1] - advanced[0] + 1 == len(advanced)
    return index, list(integers), before if are_adjacent else 0, max(x.ndim for x in integers) - 1


def example_numbers(size: int, count: int, device: Device) -> Variable:
    """0 to `size`, shaped to broadcast with (examples, *S), where S has `count` axes."""
    with device.create_context():
        return as_variable(device.xp.arange(size).reshape(size, *(1,) * count))


def placing(ndim: int, start: int, count: int) -> Shape:
    """The axes that turn (examples, *S, *others) into the order with S after `start` others."""
    others = range(1 + count, ndim)
    return (0, *others[:start], *range(1, 1 + count), *others[start:])

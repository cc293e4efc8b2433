"""Choices among the operands and outputs of a call, and directions in which to change it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.op_checks.call import Call, random_weights, scale_of, units_of
from chainer_lite.gradient_check.op_checks.outcomes import PassOver

_MAX_SUBSETS = 6  # all those of three things


def require_gradients(call: Call) -> None:
    if not call.sources:
        raise PassOver("there is no gradient")


def names_of(call: Call, indexes: Collection[int]) -> str:
    names = [call.func.operands[index].name for index in indexes]
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def proper_subsets(items: Sequence[int]) -> list[tuple[int, ...]]:
    """All that are not empty, if they are few. Otherwise a number that grows as the logarithm.

    Among those, for any two items, is one that has the first and lacks the second.
    """
    if 2 ** len(items) - 2 <= _MAX_SUBSETS:
        sizes = range(1, len(items))
        return [subset for size in sizes for subset in itertools.combinations(items, size)]
    return [
        tuple(item for position, item in enumerate(items) if position >> bit & 1 == value)
        for bit in range((len(items) - 1).bit_length())
        for value in (0, 1)
    ]


def direction(call: Call, index: int, seed: int = 0) -> Array:
    """A random change of an operand, in the units of each element."""
    array = call.arrays[index]
    units = np.exp2(np.round(np.log2(units_of(array))))  # scaling by these rounds nothing
    return np.asarray(random_weights(array, seed, index, 1) * units / 4, array.dtype)


def weightings(call: Call) -> list[Call]:
    """The call and, if large outputs would drown small ones, one for each order of magnitude."""
    groups: dict[int, list[int]] = {}
    scales = {index: scale_of(call.results[f"output {index}"]) for index in call.weights}
    for index, scale in scales.items():
        if scale and (order := int(math.log(max(scales.values()) / scale, 64))):
            groups.setdefault(order, []).append(index)
    return [
        call,
        *(
            call.but(weights={i: w * (i in group) for i, w in call.weights.items()})
            for group in groups.values()
        ),
    ]

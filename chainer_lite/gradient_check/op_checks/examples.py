"""Other examples than the caller's: other values, in other places, that stay in the domain."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.gradient_check.op_checks.call import Call, are_identical
from chainer_lite.gradient_check.op_checks.judge import Judge
from chainer_lite.gradient_check.op_checks.outcomes import PassOver
from chainer_lite.gradient_check.parts import in_double

# Makes the other example of a call. Calls that differ in their last digits get examples that do.
Variation: TypeAlias = Callable[[Call], Call]

_STEPS = (2.0**-2, 2.0**-5, 2.0**-8)  # the largest that keeps the inputs in the domain is taken


def variation(call: Call, seed: int, indexes: Iterable[int]) -> Variation:
    """Change the floats of these operands a little, and permute each that the domain lets."""
    key = seed, tuple(indexes)
    if key not in call.variations:
        call.variations[key] = _search(call, *key)
    return call.variations[key]


def require_change(call: Call, others: Iterable[Call], judge: Judge) -> None:
    """Mixing up examples that have the same results would not show."""
    pairs = ((y, other.results[name]) for other in others for name, y in call.results.items())
    if all(are_identical(*pair) for pair in pairs):
        raise judge.dismiss("no other inputs were found that change the results")


def _search(call: Call, seed: int, indexes: tuple[int, ...]) -> Variation:
    def attempt(low: float, high: float, orders: Mapping[int, Array]) -> Variation | None:
        @functools.cache
        def vary(call: Call) -> Call:
            arrays = list(call.moved(low, high, seed, indexes).arrays)
            for index, order in orders.items():
                arrays[index] = arrays[index].ravel()[order].reshape(arrays[index].shape)
            return call.but(arrays=arrays)

        return vary if _is_in_the_domain(vary(call), call) else None

    ranges = [ends for step in _STEPS for ends in ((1 - step, 1), (1, 1 + step))]
    orders = {i: _far_order(call.arrays[i], seed) for i in indexes if call.arrays[i].size > 1}
    if found := attempt(1 - _STEPS[0], 1, orders):
        return found
    for low, high in ranges:
        if found := attempt(low, high, {}):
            kept: dict[int, Array] = {}
            for index, order in orders.items():
                if permuted := attempt(low, high, kept | {index: order}):
                    found, kept = permuted, kept | {index: order}
            return found
    raise PassOver("no other inputs were found that give finite results of the same shapes")


def _far_order(array: Array, seed: int) -> Array:
    """A permutation that swaps the lower and upper half of the values, and so signs and masks."""
    ranked = np.argsort(in_double(array).real, axis=None, kind="stable")
    order = np.empty_like(ranked)
    order[ranked] = np.roll(ranked, array.size // 2 + seed - 1)
    return order


def _is_in_the_domain(other: Call, call: Call) -> bool:
    """A result must be finite in the same places, and must not become all zero."""
    with contextlib.suppress(Exception):
        return all(
            np.array_equal(np.isfinite(new), np.isfinite(old)) and (new.any() or not old.any())
            for new, old in zip(other.results.values(), call.results.values(), strict=True)
        )
    return False

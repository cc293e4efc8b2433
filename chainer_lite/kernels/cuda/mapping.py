"""Running code for each element of some arrays that broadcast together."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.loops import ArraySpec, Loop, dense_steps, merged
from chainer_lite.kernels.cuda.code import (
    Code,
    Packing,
    arithmetic_dtype,
    as_nest,
    packing_for,
    specs_of,
    steps_of,
)
from chainer_lite.kernels.cuda.layouts import empty
from chainer_lite.kernels.cuda.modules import Kernel, blocks_for

_SOURCE = """
extern "C" __global__ void {name}(Nest<{loops}, {arrays}> nest, Index count, {parameters}) {{
    const Index first = thread_number() * {lanes}, left = {lanes};
    if (first >= count) return;
    const auto at = nest.offsets(first);
    {mapping}
}}
"""


class _Plan(NamedTuple):
    shape: Shape
    channels_outermost: bool
    scalar_type: Any
    launch: functools.partial[None]


@functools.cache
def _kernel(code: Code, dtypes: tuple[DType, ...], loops: int, packing: Packing) -> Kernel:
    """The results go to the arrays after the code's own, or else to its first."""
    start = len(code.arrays) if len(dtypes) > len(code.arrays) else 0
    text = _SOURCE.format(
        name=code.name,
        loops=loops,
        arrays=len(dtypes),
        parameters=code.parameters(len(dtypes)),
        lanes=packing.lanes,
        mapping=packing.mapping(code, range(start, start + len(code.results))),
    )
    return code.kernel(code.name, text, arithmetic_dtype(dtypes[0]), dtypes)


def _order_of_results(shape: Shape, steps: list[Shape]) -> list[int]:
    """Channels are outermost if they are so in the first array that repeats no element."""
    order = list(range(len(shape)))
    if len(shape) > 2 and min(shape[:2]) > 1:
        swapped = [1, 0, *order[2:]]
        for own in steps:
            if all(step or length == 1 for step, length in zip(own, shape, strict=True)):
                return swapped if own == dense_steps(shape, swapped) else order
    return order


@functools.lru_cache(maxsize=4096)
def _plan(code: Code, specs: tuple[ArraySpec, ...], in_place: bool) -> _Plan:
    shape = np.broadcast_shapes(*[spec[0] for spec in specs])
    steps, dtypes = steps_of(specs, len(shape)), [spec[2] for spec in specs]
    written = len(code.results)
    if in_place:
        if any(spec[0] != shape for spec in specs[:written]):
            shapes = [spec[0] for spec in specs]
            raise ValueError(f"{code.name}: the result does not fit its array (shapes: {shapes}).")
        order = sorted(range(len(shape)), key=lambda axis: -abs(steps[0][axis]))
    else:
        order = _order_of_results(shape, steps)
        steps, dtypes = steps + [dense_steps(shape, order)] * written, dtypes + dtypes[:1] * written
    nest = merged([Loop(shape[axis], tuple([own[axis] for own in steps])) for axis in order])
    count = math.prod(shape)
    packing = packing_for(nest, count)
    kernel = _kernel(code, tuple(dtypes), len(nest) or 1, packing)
    blocks = blocks_for(count // packing.lanes)
    launch = functools.partial(kernel, blocks, as_nest(nest, len(steps)), count)
    return _Plan(shape, order[:1] == [1], arithmetic_dtype(dtypes[0]).type, launch)


def evaluate(code: Code, arrays: Sequence[Array], scalars: Sequence[float]) -> tuple[Array, ...]:
    """Return the results as new arrays, with the dtype of the first."""
    shape, channels_outermost, scalar_type, launch = _plan(code, specs_of(arrays), False)
    results = [empty(shape, arrays[0].dtype, channels_outermost) for _ in code.results]
    launch(*arrays, *results, *map(scalar_type, scalars))
    return tuple(results)


def update(code: Code, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
    """Write the results over the first arrays."""
    plan = _plan(code, specs_of(arrays), True)
    plan.launch(*arrays, *map(plan.scalar_type, scalars))

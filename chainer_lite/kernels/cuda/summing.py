"""Adding up the results of some code over axes, in one launch that fills the device."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import FLOAT64, DType, is_float, working_dtype
from chainer_lite.kernels.common.loops import ArraySpec, Loop, dense_steps, merged, turns
from chainer_lite.kernels.cuda.block_reduction import BlockReduction, plan_block_reduction
from chainer_lite.kernels.cuda.code import (
    Code,
    Packing,
    as_nest,
    packing_for,
    specs_of,
    steps_of,
)
from chainer_lite.kernels.cuda.layouts import empty
from chainer_lite.kernels.cuda.modules import Kernel, struct

# The last array of each nest stands for all the outputs.
_SOURCE = """
struct Plan {{ Index sums, terms, group_size, group_gap; }};

extern "C" __global__ void {name}(
        Nest<{kept}, {arrays}> kept, Nest<{summed}, {arrays}> summed, Plan plan,
        unsigned* room, unsigned* arrivals, W divisor, {parameters}) {{
    const ThreadGroup group{{int(plan.group_size), int(plan.group_gap)}};
    const Index terms = group.number() < plan.sums ? plan.terms : 0, left = {lanes};
    const Index stride = Index(gridDim.y) * group.size * left;
    const auto first = kept.offsets(group.number());
    {sum} total{{}};
#pragma unroll 4
    for (Index j = (blockIdx.y * group.size + group.rank()) * left; j < terms; j += stride) {{
        const auto at = first + summed.offsets(j);
        {loads}
#pragma unroll
        for (int lane = 0; lane < {lanes}; ++lane) total = total + {term};
    }}
    const bool has_total = add_across_parts(total, group, {{room, arrivals}});
    if (has_total && group.rank() == 0 && group.number() < plan.sums) {{
        {stores}
    }}
}}
"""
_SAME = Code("same", ("x",), (), ("x",))
_MOMENTS = Code("moments", ("x",), (), ("x",))


class _Plan(NamedTuple):
    shape: Shape
    reduction: BlockReduction
    parts: int
    launch: functools.partial[None]


def _working(dtype: DType) -> DType:
    return working_dtype(dtype) if is_float(dtype) else FLOAT64


def _outputs(code: Code) -> int:
    return 2 if code is _MOMENTS else len(code.results)


@functools.cache
def _kernel(code: Code, dtypes: tuple[DType, ...], loops: Shape, packing: Packing) -> Kernel:
    inputs, name = len(code.arrays), f"sum_{code.name}"
    stores = [
        f"array{i}[first[{inputs}]] = A{i}(total[{i - inputs}] / divisor);"
        for i in range(inputs, len(dtypes))
    ]
    text = _SOURCE.format(
        name=name,
        kept=loops[0],
        summed=loops[1],
        arrays=inputs + 1,
        parameters=code.parameters(len(dtypes)),
        lanes=packing.lanes,
        loads=packing.loads(inputs),
        sum="Moments" if code is _MOMENTS else "Results",
        term=f"Moments::of({code.call()}[0])" if code is _MOMENTS else code.call(),
        stores="\n".join(stores),
    )
    return code.kernel(name, text, _working(dtypes[0]), dtypes)


@functools.lru_cache(maxsize=4096)
def _plan(code: Code, specs: tuple[ArraySpec, ...], axes: Shape, dtype: DType) -> _Plan:
    whole = np.broadcast_shapes(*[spec[0] for spec in specs])
    shape = tuple([1 if axis in axes else length for axis, length in enumerate(whole)])
    steps = steps_of(specs, len(whole))
    lead = max(range(len(steps)), key=lambda i: np.count_nonzero(steps[i]))
    order = sorted(range(len(whole)), key=lambda axis: -abs(steps[lead][axis]))
    steps.append(dense_steps(shape))
    loops = {axis: Loop(whole[axis], tuple([own[axis] for own in steps])) for axis in order}
    kept = merged([loop for axis, loop in loops.items() if axis not in axes])
    summed = merged([loop for axis, loop in loops.items() if axis in axes])

    sums, terms = turns(kept), turns(summed)
    innermost = next((axis for axis in reversed(order) if steps[lead][axis]), None)
    are_adjacent = innermost is None or innermost in axes
    packing = packing_for(summed, sums * terms) if are_adjacent else Packing()
    reduction = plan_block_reduction(sums, terms // packing.lanes, are_adjacent)
    parts = reduction.parts_for(terms // packing.lanes)
    dtypes = (*[spec[2] for spec in specs], *[dtype] * _outputs(code))
    # No sum is taken of an empty nest, but each thread works out where its own would start.
    nests = [as_nest(nest if turns(nest) else [], len(steps)) for nest in (kept, summed)]
    depths = tuple([len(nest) if nest and turns(nest) else 1 for nest in (kept, summed)])
    plan = struct(sums, terms, reduction.size, reduction.gap)
    kernel = _kernel(code, dtypes, depths, packing)
    return _Plan(
        shape, reduction, parts, functools.partial(kernel, (reduction.blocks, parts), *nests, plan)
    )


def total(
    code: Code,
    arrays: Sequence[Array],
    scalars: Sequence[float],
    axes: Shape,
    divisor: float = 1,
    dtype: Any = None,
) -> tuple[Array, ...]:
    """Sum each result over `axes`, which keep length 1, and divide it.

    Integers are added in float64. By default the sums keep the dtype that they were added in.
    """
    working = _working(arrays[0].dtype)
    dtype = working if dtype is None else dtype
    shape, reduction, parts, launch = _plan(code, specs_of(arrays), axes, dtype)
    sums = [empty(shape, dtype) for _ in range(_outputs(code))]
    room = reduction.room(parts, 2 * len(sums) * working.itemsize)  # `Moments` has four numbers
    launch(*room, working.type(divisor), *arrays, *sums, *map(working.type, scalars))
    return tuple(sums)


def plain_sum(x: Array, axes: Shape, divisor: float = 1, dtype: Any = None) -> Array:
    return total(_SAME, (x,), (), axes, divisor, dtype)[0]


def moments(x: Array, axes: Shape) -> tuple[Array, Array]:
    """The mean and the biased variance, in one pass."""
    mean, variance = total(_MOMENTS, (x,), (), axes)
    return mean, variance

"""The planners of sums."""

from __future__ import annotations

import math

from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, working_dtype
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.loops import dense_steps
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import at, lanes_of, load, store, zeros_for
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.elementwise import formula_on_numba as formulas
from chainer_lite.kernels.elementwise.common import identity
from chainer_lite.kernels.elementwise.tiling import loops_for

_PATCH = 16  # terms that are added to each other before they are added to the total
_MOST_SLABS = _PATCH * _PATCH  # longer sums are kept in float64
_STRETCH = 256
_LEAST_WIDTH = 4


@native
def _add_slabs(
    first: int, last: int, y: Pointer, x: Pointer, slabs: int, width: int, divisor: float
) -> None:
    """Sum a dense (outer, slabs, width) over its middle axis. A task is a stretch of one result."""
    stretches = (width + _STRETCH - 1) // _STRETCH
    for task in range(first, last):
        outer, stretch = divmod(task, stretches)
        own = at(x, outer * slabs * width)
        for j in range(stretch * _STRETCH, min((stretch + 1) * _STRETCH, width), lanes_of(x)):
            total = zeros_for(x)
            for top in range(0, slabs, _PATCH):
                patch = zeros_for(x)
                for slab in range(top, min(top + _PATCH, slabs)):
                    patch += load(own, slab * width + j, width - j, 1)
                total += patch
            store(y, outer * width + j, width - j, 1, total / divisor)


def _short_sum(plan: Plan, x: MemRef, axes: Shape, divisor: float) -> MemRef | None:
    kept, order = tuple([1 if axis in axes else n for axis, n in enumerate(x.shape)]), x.order
    nest = loops_for(x.shape, order, (x.steps, dense_steps(kept, order)))
    are_kept = [bool(loop.steps[1]) for loop in nest]
    if x.steps != dense_steps(x.shape, order) or are_kept not in (
        [False, True],
        [True, False, True],
    ):
        return None
    slabs, width = nest[-2].length, nest[-1].length
    if (
        slabs > _MOST_SLABS
        or width < _LEAST_WIDTH
        or working_dtype(x.dtype) not in (FLOAT32, FLOAT64)
    ):
        return None
    y = plan.empty(kept, working_dtype(x.dtype), order)
    tasks = y.size // width * -(-width // _STRETCH)
    plan.launch(_add_slabs, tasks, x.size, y, x, slabs, width, float(divisor))
    return y


@planned
def wide_sum(plan: Plan, x: MemRef, axes: Shape, divisor: float = 1) -> MemRef:
    if not all(0 <= axis < x.ndim for axis in axes):
        raise Unplannable
    return (
        _short_sum(plan, x, axes, divisor)
        or formulas.total(plan, identity, [x], (), axes, divisor)[0]
    )


def scaled_sum(plan: Plan, x: MemRef, axes: Shape, divisor: float, shape: Shape) -> MemRef:
    total = arrays.cast(plan, wide_sum(plan, x, axes, divisor), x.dtype)
    return arrays.reshape(plan, total, shape)


def sum_rows(plan: Plan, x: MemRef) -> MemRef:
    return wide_sum(plan, x, (0,))[0]


@native
def _is_nan(first: int, last: int, number: Pointer) -> bool:
    return math.isnan(number[0])


def empty_unless_nan(plan: Plan, given: tuple[MemRef, ...]) -> None:
    """It fails unless the result is empty."""
    for x in given:
        plan.launch(_is_nan, 1, 1, wide_sum(plan, x, tuple(range(x.ndim))))

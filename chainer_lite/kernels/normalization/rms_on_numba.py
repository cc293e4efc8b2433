"""Threaded RMS normalization. Each row is finished while it is in cache."""

from __future__ import annotations

import math

from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.cpu.memrefs import MemRef
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import at
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.normalization.group_on_numba import (
    COST,
    accumulate,
    all_dense,
    task_count,
)
from chainer_lite.kernels.reductions.reduction_on_numba import wide_sum


@native
def _normalize_rows(
    first: int,
    last: int,
    ys: Pointer,
    inverses: Pointer,
    xs: Pointer,
    gamma: Pointer,
    width: int,
    eps: float,
) -> None:
    for row in range(first, last):
        x, y, squares = at(xs, row * width), at(ys, row * width), 0.0
        for j in range(width):
            squares = accumulate(squares, x[j] * x[j])
        inverses[row] = 1 / math.sqrt(squares / width + eps)
        inverse = inverses[row]
        for j in range(width):
            y[j] = x[j] * inverse * gamma[j]


@native
def _gradients_of_rows(
    first: int,
    last: int,
    gxs: Pointer,
    sums: Pointer,
    given: tuple[Pointer, Pointer, Pointer, Pointer],
    sizes: tuple[int, int, int],
) -> None:
    """Each task has its own sums for the gradient of gamma."""
    (gys, xs, gamma, inverses), (tasks, rows, width) = given, sizes
    for task in range(first, last):
        ggamma = at(sums, task * width)
        for j in range(width):
            ggamma[j] = 0
        for row in range(rows * task // tasks, rows * (task + 1) // tasks):
            x, gy, gx = at(xs, row * width), at(gys, row * width), at(gxs, row * width)
            inverse, moment = inverses[row], 0.0
            for j in range(width):
                product = gy[j] * (x[j] * inverse)
                moment = accumulate(moment, product * gamma[j])
                ggamma[j] += product
            mean = type(inverse)(moment / width)
            for j in range(width):
                gx[j] = (gy[j] * gamma[j] - x[j] * inverse * mean) * inverse


@planned
def normalize(plan: Plan, x: MemRef, gamma: MemRef, eps: float) -> tuple[MemRef, MemRef]:
    wide, gamma = all_dense(plan, x, gamma)
    y, inverses = plan.empty(x.shape, wide.dtype), plan.empty((*x.shape[:-1], 1), wide.dtype)
    arguments = y, inverses, wide, gamma, x.shape[-1], float(eps)
    plan.launch(_normalize_rows, inverses.size, x.size * COST, *arguments)
    return arrays.cast(plan, y, x.dtype), inverses


@planned
def gradients(
    plan: Plan, gy: MemRef, x: MemRef, gamma: MemRef, inverses: MemRef
) -> tuple[MemRef, MemRef]:
    given, tasks = tuple(all_dense(plan, gy, x, gamma, inverses)), task_count(x, gamma, inverses)
    gx, sums = plan.empty(x.shape, inverses.dtype), plan.empty((tasks, gamma.size), FLOAT64)
    sizes = tasks, inverses.size, gamma.size
    plan.launch(_gradients_of_rows, tasks, 2 * x.size * COST, gx, sums, given, sizes)
    ggamma = arrays.cast(plan, wide_sum(plan, sums, (0,))[0], inverses.dtype)
    return arrays.cast(plan, gx, x.dtype), ggamma

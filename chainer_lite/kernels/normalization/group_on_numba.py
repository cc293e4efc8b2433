"""Threaded group normalization. A row is one group of one example, and is finished while in cache.

Loops run over a row's channels where each has one position, and otherwise over the positions, so
that the inner loop is the long one. Sums are kept in float64.
"""

from __future__ import annotations

import math

import numba

from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import at
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.reductions.reduction_on_numba import wide_sum

_ELEMENTS_PER_TASK = 1 << 15
_MAX_TASKS = 64
COST = 4  # of an element, in additions

Statistics = tuple[Pointer, Pointer]  # each row's mean, and the inverse of its standard deviation


def _add(total: float, value: float) -> float:
    return total + value


# Only these additions may be reordered, which is what lets a sum be vectorized.
accumulate = numba.njit(_add, fastmath={"reassoc"})


@native
def _normalize_rows(
    first: int,
    last: int,
    ys: Pointer,
    statistics: Statistics,
    xs: Pointer,
    gammas: Pointer,
    betas: Pointer,
    shape: Shape,
    eps: float,
) -> None:
    (_, groups, channels, positions), (means, inverse_stds) = shape, statistics
    width = channels * positions
    for row in range(first, last):
        x, y = at(xs, row * width), at(ys, row * width)
        gamma, beta = at(gammas, row % groups * channels), at(betas, row % groups * channels)
        total = squares = 0.0
        for j in range(width):
            total = accumulate(total, x[j])
        means[row] = total / width
        mean = means[row]
        for j in range(width):
            squares = accumulate(squares, (x[j] - mean) * (x[j] - mean))
        inverse_stds[row] = 1 / math.sqrt(squares / width + eps)
        inverse_std = inverse_stds[row]
        if positions == 1:
            for c in range(channels):
                y[c] = (x[c] - mean) * inverse_std * gamma[c] + beta[c]
            continue
        for c in range(channels):
            scale, shift = inverse_std * gamma[c], beta[c]
            for i in range(c * positions, (c + 1) * positions):
                y[i] = (x[i] - mean) * scale + shift


@native
def _gradients_of_rows(
    first: int,
    last: int,
    gxs: Pointer,
    sums: tuple[Pointer, Pointer],
    tasks: int,
    gys: Pointer,
    xs: Pointer,
    gammas: Pointer,
    statistics: Statistics,
    shape: Shape,
) -> None:
    """Each task has its own sums for the gradients of gamma and beta."""
    batch, groups, channels, positions = shape
    rows, width = batch * groups, channels * positions
    for task in range(first, last):
        for index in range(task * groups * channels, (task + 1) * groups * channels):
            sums[0][index] = sums[1][index] = 0
        for row in range(rows * task // tasks, rows * (task + 1) // tasks):
            x, gy, gx = at(xs, row * width), at(gys, row * width), at(gxs, row * width)
            mean, inverse_std, group = statistics[0][row], statistics[1][row], row % groups
            gamma, own = at(gammas, group * channels), (task * groups + group) * channels
            ggamma, gbeta = at(sums[0], own), at(sums[1], own)
            total = moment = 0.0
            if positions == 1:
                for c in range(channels):
                    product = gy[c] * ((x[c] - mean) * inverse_std)
                    total = accumulate(total, gy[c] * gamma[c])
                    moment = accumulate(moment, product * gamma[c])
                    gbeta[c] += gy[c]
                    ggamma[c] += product
            else:
                for c in range(channels):
                    own_total = own_moment = 0.0
                    for i in range(c * positions, (c + 1) * positions):
                        own_total = accumulate(own_total, gy[i])
                        own_moment = accumulate(own_moment, gy[i] * ((x[i] - mean) * inverse_std))
                    ggamma[c] += own_moment
                    gbeta[c] += own_total
                    total += own_total * gamma[c]
                    moment += own_moment * gamma[c]

            offset, tilt = type(mean)(total / width), type(mean)(moment / width * inverse_std)
            if positions == 1:
                for c in range(channels):
                    gx[c] = (gy[c] * gamma[c] - (offset + (x[c] - mean) * tilt)) * inverse_std
                continue
            for c in range(channels):
                scale = gamma[c]
                for i in range(c * positions, (c + 1) * positions):
                    gx[i] = (gy[i] * scale - (offset + (x[i] - mean) * tilt)) * inverse_std


def _grouped(x: MemRef, groups: int) -> Shape:
    return x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:])


def all_dense(plan: Plan, *given: MemRef) -> list[MemRef]:
    found = [arrays.dense(plan, x) for x in given]
    if len({x.dtype for x in found}) > 1:
        raise Unplannable
    return found


def task_count(x: MemRef, gamma: MemRef, statistic: MemRef) -> int:
    """For the gradients. It depends on the sizes, not on the number of threads."""
    tasks = x.size // max(_ELEMENTS_PER_TASK, 16 * gamma.size)
    return max(1, min(tasks, statistic.size, _MAX_TASKS))


@planned
def normalize(
    plan: Plan, x: MemRef, gamma: MemRef, beta: MemRef, groups: int, eps: float
) -> tuple[MemRef, ...]:
    inputs, shape = all_dense(plan, x, gamma, beta), _grouped(x, groups)
    y = plan.empty(x.shape, dtype := inputs[0].dtype)
    statistics = tuple([plan.empty((*shape[:2], 1, 1), dtype) for _ in range(2)])
    arguments = y, statistics, *inputs, shape, float(eps)
    plan.launch(_normalize_rows, shape[0] * groups, x.size * COST, *arguments)
    return arrays.cast(plan, y, x.dtype), *statistics


@planned
def gradients(
    plan: Plan, gy: MemRef, x: MemRef, gamma: MemRef, mean: MemRef, inverse_std: MemRef, groups: int
) -> tuple[MemRef, ...]:
    *inputs, mean, inverse_std = all_dense(plan, gy, x, gamma, mean, inverse_std)
    tasks = task_count(x, gamma, mean)
    gx = plan.empty(x.shape, mean.dtype)
    sums = tuple([plan.empty((tasks, gamma.size), FLOAT64) for _ in range(2)])
    arguments = gx, sums, tasks, *inputs, (mean, inverse_std), _grouped(x, groups)
    plan.launch(_gradients_of_rows, tasks, 2 * x.size * COST, *arguments)
    totals = [arrays.cast(plan, wide_sum(plan, part, (0,))[0], mean.dtype) for part in sums]
    return arrays.cast(plan, gx, x.dtype), *totals

"""The cross-entropy of a softmax, for scores whose classes are the innermost axis in memory."""

from __future__ import annotations

import math

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, working_dtype
from chainer_lite.kernels.activation.softmax_on_numba import (
    as_rows,
    exponentiate,
    largest,
    new_like_rows,
    rescale,
    tasks_and_cost,
)
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.ids_on_numba import dense_ids, ignored_word
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import at
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.reductions.reduction_on_numba import scaled_sum


@native
def _weigh_labels(
    first: int,
    last: int,
    weights: Pointer,
    t: Pointer,
    count: int,
    classes: int,
    ignored: tuple[bool, int],
    divisor: int,
) -> bool:
    """Fail for a label out of range. A divisor of 0 stands for the labels that count."""
    counted = 0
    for row in range(count):
        counts = not (ignored[0] and t[row] == ignored[1])
        if counts and not 0 <= t[row] < classes:
            return True
        weights[row] = counts
        counted += counts
    share = 1 / (divisor or max(counted, 1))
    for row in range(count):
        weights[row] *= share
    return False


@native
def _losses(
    first: int,
    last: int,
    losses: Pointer,
    ys: Pointer,
    xs: Pointer,
    t: Pointer,
    weights: Pointer,
    width: int,
) -> None:
    for row in range(first, last):
        x, y = at(xs, row * width), at(ys, row * width)
        top = largest(x, width)
        total = exponentiate(y, x, width, top)
        rescale(y, y, width, 1 / total)
        score = x[min(max(t[row], 0), width - 1)]
        loss = math.log(total) - (0 if score == top else score - top)
        losses[row] = 0 if weights[row] == 0 else loss * weights[row]


@native
def _gradients(
    first: int,
    last: int,
    gxs: Pointer,
    ys: Pointer,
    t: Pointer,
    weights: Pointer,
    gy: Pointer,
    gy_step: int,
    width: int,
) -> None:
    for row in range(first, last):
        y, gx = at(ys, row * width), at(gxs, row * width)
        if weights[row] == 0:  # its probabilities may be NaN
            for j in range(width):
                gx[j] = 0
        else:
            label, scale = min(max(t[row], 0), width - 1), weights[row] * gy[row * gy_step]
            rescale(gx, y, width, scale)
            gx[label] = (y[label] - 1) * scale


def label_weights(
    plan: Plan,
    x: MemRef,
    t: MemRef,
    class_weight: MemRef | None,
    ignored: int | None,
    divide_by: str | None,
) -> MemRef:
    if class_weight or working_dtype(x.dtype) not in (FLOAT32, FLOAT64):
        raise Unplannable
    weights, t = plan.empty(t.shape, working_dtype(x.dtype)), dense_ids(plan, t)
    divisor = {None: 1, "batch": t.shape[0], "count": 0}[divide_by]
    arguments = weights, t, t.size, x.shape[1], ignored_word(ignored), divisor
    plan.launch(_weigh_labels, 1, t.size, *arguments)
    return weights


def _per_row(plan: Plan, rows: MemRef, x: MemRef) -> MemRef:
    if working_dtype(x.dtype) != rows.dtype:
        raise Unplannable
    return arrays.dense(plan, x)


@planned
def cross_entropy(
    plan: Plan, x: MemRef, t: MemRef, weights: MemRef, summed: bool
) -> tuple[MemRef, MemRef]:
    rows = as_rows(plan, x, 1)
    y, losses = new_like_rows(plan, x, rows, 1), plan.empty(t.shape, rows.dtype)
    arguments = losses, y, rows, dense_ids(plan, t), _per_row(plan, rows, weights), x.shape[1]
    plan.launch(_losses, *tasks_and_cost(rows), *arguments)
    loss = scaled_sum(plan, losses, tuple(range(t.ndim)), 1, ()) if summed else losses
    return arrays.cast(plan, loss, x.dtype), y


@planned
def cross_entropy_gradient(
    plan: Plan, probabilities: MemRef, t: MemRef, weights: MemRef, gy: MemRef
) -> MemRef:
    rows = as_rows(plan, probabilities, 1)
    if rows.shape[:-1] != t.shape or gy.shape not in ((), t.shape):
        raise Unplannable
    gx, (tasks, cost) = new_like_rows(plan, probabilities, rows, 1), tasks_and_cost(rows)
    per_row = dense_ids(plan, t), _per_row(plan, rows, weights), _per_row(plan, rows, gy)
    plan.launch(_gradients, tasks, cost // 4, gx, rows, *per_row, min(gy.ndim, 1), rows.shape[-1])
    return arrays.cast(plan, gx, gy.dtype)

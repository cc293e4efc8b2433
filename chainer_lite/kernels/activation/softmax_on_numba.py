"""Softmax over the rows of a dense matrix. Each row is finished while it is in cache."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.backends.arrays import Shape
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import at, lanes_of, load, store
from chainer_lite.kernels.cpu.native.simd import broadcast, filled_from, lane_max, lane_sum, where
from chainer_lite.kernels.cpu.native.subroutines import inlined
from chainer_lite.kernels.cpu.native.vector_math import exp
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan

_STRETCH = 1024  # so many terms are summed in the rows' dtype, and those sums in float64
_ELEMENT_COST, _ROW_COST = 6, 128


@inlined
def _gap(x: Any, top: Any) -> Any:
    return where(x == top, 0, x - top)  # an infinite top counts as equal to itself


@inlined
def largest(x: Pointer, count: int) -> Any:
    """A NaN is passed over here, and spoils the sum of the exponentials."""
    tops = broadcast(type(x[0])(-math.inf))
    for j in range(0, count, lanes_of(x)):
        values = load(x, j, count - j, 1)
        tops = where(tops < values, values, tops)
    return lane_max(tops)


@inlined
def exponentiate(y: Pointer, x: Pointer, count: int, top: Any) -> float:
    """Write `exp(x - top)`, and return its sum."""
    total = 0.0
    for start in range(0, count, _STRETCH):
        sums = broadcast(type(top)(0))
        for j in range(start, min(start + _STRETCH, count), lanes_of(x)):
            terms = exp(_gap(load(x, j, count - j, 1), top))
            store(y, j, count - j, 1, terms)
            sums += filled_from(terms, count - j, 0)
        total += lane_sum(sums)
    return total


@inlined
def rescale(y: Pointer, x: Pointer, count: int, factor: Any) -> None:
    for j in range(0, count, lanes_of(x)):
        store(y, j, count - j, 1, load(x, j, count - j, 1) * factor)


@native
def _softmax(first: int, last: int, ys: Pointer, xs: Pointer, width: int, is_log: bool) -> None:
    for row in range(first, last):
        x, y = at(xs, row * width), at(ys, row * width)
        top = largest(x, width)
        total = exponentiate(y, x, width, top)
        if is_log:
            log_total = math.log(total)
            for j in range(0, width, lanes_of(x)):
                store(y, j, width - j, 1, _gap(load(x, j, width - j, 1), top) - log_total)
        else:
            rescale(y, y, width, 1 / total)


def tasks_and_cost(rows: MemRef) -> tuple[int, int]:
    """Those of a launch that takes each row along the last axis as a task."""
    count = rows.size // rows.shape[-1]
    return count, rows.size * _ELEMENT_COST + count * _ROW_COST


def as_rows(plan: Plan, x: MemRef, axis: int) -> MemRef:
    """x in its working dtype, if it is dense with the axis last and the others in order."""
    if not x.transpose(*_axis_last(x, axis)).is_contiguous:
        raise Unplannable
    return arrays.dense(plan, x.transpose(*_axis_last(x, axis)))


def new_like_rows(plan: Plan, x: MemRef, rows: MemRef, axis: int) -> MemRef:
    """An array of x's shape that lies in memory as `rows` does."""
    return plan.empty(x.shape, rows.dtype, _axis_last(x, axis))


def _axis_last(x: MemRef, axis: int) -> Shape:
    return *[other for other in range(x.ndim) if other != axis % x.ndim], axis % x.ndim


@planned
def softmax(plan: Plan, x: MemRef, axis: int | Shape, is_log: bool = False) -> MemRef:
    if type(axis) is not int:
        raise Unplannable
    rows = as_rows(plan, x, axis)
    y = new_like_rows(plan, x, rows, axis)
    plan.launch(_softmax, *tasks_and_cost(rows), y, rows, rows.shape[-1], is_log)
    return arrays.cast(plan, y, x.dtype)


def log_softmax(plan: Plan, x: MemRef, axis: int | Shape) -> MemRef:
    return softmax(plan, x, axis, is_log=True)

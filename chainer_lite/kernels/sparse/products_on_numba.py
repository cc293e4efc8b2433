"""Threaded dot products of chosen rows, which NumPy would have to copy first."""

from __future__ import annotations

from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.ids_on_numba import dense_ids
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import at, lanes_of, load, zeros_for
from chainer_lite.kernels.cpu.native.simd import filled_from, lane_sum
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan

Rows = tuple[Pointer, Pointer]  # a dense matrix, and the numbers of some of its rows


@native
def _dots(first: int, last: int, y: Pointer, a: Rows, b: Rows, width: int) -> None:
    for entry in range(first, last):
        u, v, sums = at(a[0], a[1][entry] * width), at(b[0], b[1][entry] * width), zeros_for(y)
        for j in range(0, width, lanes_of(y)):
            sums += filled_from(load(u, j, width - j, 1) * load(v, j, width - j, 1), width - j, 0)
        y[entry] = lane_sum(sums)


@planned
def dots(plan: Plan, a: MemRef, b: MemRef, rows: MemRef, columns: MemRef) -> MemRef:
    if a.dtype != b.dtype or a.shape[1] != b.shape[1]:
        raise Unplannable
    sides = [(arrays.dense(plan, x), dense_ids(plan, ids)) for x, ids in ((a, rows), (b, columns))]
    y = plan.empty(rows.shape, sides[0][0].dtype)
    plan.launch(_dots, y.size, y.size * a.shape[1], y, *sides, a.shape[1])
    return y

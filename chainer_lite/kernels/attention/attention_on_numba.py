"""The planners of attention without dropout. Each block's steps are launches, in its cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.activation.softmax_on_numba import (
    exponentiate,
    largest,
    rescale,
    tasks_and_cost,
)
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.attention.blocks import Block, Settings, are_whole, blocks
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import at, lanes_of, load, store, zeros_for
from chainer_lite.kernels.cpu.native.simd import filled_from, lane_sum
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.elementwise import formula_on_numba as formulas
from chainer_lite.kernels.elementwise.common import plus, scaled
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.linalg.matmul_on_numba import product, product_into

Arrays = tuple[MemRef, ...]
Inputs = tuple[MemRef, MemRef, MemRef, MemRef | None]


@native
def _to_weights(
    first: int, last: int, scores: Pointer, width: int, queries: int, last_key: int
) -> None:
    """The first query sees the keys up to `last_key`, and each next query one more."""
    for row in range(first, last):
        x = at(scores, row * width)
        seen = min(max(last_key + row % queries + 1, 0), width)
        top, rest = largest(x, seen), zeros_for(x)
        if top == -math.inf:  # nothing is visible, though a NaN must still show
            for j in range(seen):
                rest += 0 if x[j] == top else x[j]
            seen = 0
        else:
            rescale(x, x, seen, 1 / exponentiate(x, x, seen, top))
        for j in range(seen, width, lanes_of(x)):
            store(x, j, width - j, 1, rest)


@native
def _to_score_gradient(
    first: int, last: int, gys: Pointer, ys: Pointer, width: int, scale: float
) -> None:
    """Turn the gradient of a softmax into `scale` times that of its logits."""
    for row in range(first, last):
        gy, y, sums = at(gys, row * width), at(ys, row * width), zeros_for(ys)
        for j in range(0, width, lanes_of(y)):
            left = width - j
            sums += filled_from(load(gy, j, left, 1) * load(y, j, left, 1), left, 0)
        mean = lane_sum(sums)
        for j in range(0, width, lanes_of(y)):
            left = width - j
            store(gy, j, left, 1, (load(gy, j, left, 1) - mean) * load(y, j, left, 1) * scale)


@formula
def _hidden(score: Expr, is_visible: Expr) -> Expr:
    return m.where(m.equal(is_visible, 0), -math.inf, score)


def _check(inputs: Inputs, seed: MemRef | None) -> None:
    dtypes = {working_dtype(x.dtype) for x in inputs if x and x.dtype != bool}
    if seed or dtypes not in ({FLOAT32}, {FLOAT64}):
        raise Unplannable


def _scaled_queries(plan: Plan, q: MemRef, settings: Settings) -> MemRef:
    return formulas.evaluate(plan, scaled, [arrays.upcast(plan, q)], [settings.scale])[0]


def _grouped(plan: Plan, block: Block, rows: MemRef) -> MemRef:
    return arrays.reshape(plan, rows, block.grouped(rows))


def _by_query(plan: Plan, block: Block, rows: MemRef, matrices: MemRef) -> MemRef:
    """Multiply the row of each of a block's queries by the matrix of its group."""
    products = product(plan, _grouped(plan, block, rows), matrices)
    return arrays.reshape(plan, products, (*rows.shape[:3], matrices.shape[3]))


def _by_query_into(plan: Plan, block: Block, y: MemRef, rows: MemRef, matrices: MemRef) -> None:
    if target := y.reshaped(block.grouped(y)):
        product_into(plan, target, _grouped(plan, block, rows), matrices)
    else:
        arrays.copy_into(plan, y, _by_query(plan, block, rows, matrices))


def _weights(plan: Plan, block: Block, scaled_q: MemRef, k: MemRef, mask: MemRef | None) -> MemRef:
    scores = _by_query(plan, block, scaled_q[block.queries], k[block.keys].swapped())
    if mask:
        source = (_hidden if mask.dtype == bool else plus).source
        formulas.write(plan, source, scores.dtype, (scores, block.of_scores(mask)), (), [scores])
    queries, keys = scores.shape[2:]
    reach = keys if block.last_key is None else block.last_key
    plan.launch(_to_weights, *tasks_and_cost(scores), scores, keys, queries, reach)
    return scores


def _new_like(plan: Plan, x: MemRef, width: int, is_zero: bool) -> MemRef:
    """In the layout of x, heads that were split by a view are joined by a view."""
    y = plan.empty((*x.shape[:3], width), working_dtype(x.dtype), x.order)
    if is_zero:
        arrays.fill(plan, y)
    return y


def attend(
    plan: Plan, inputs: Inputs, seed: MemRef | None, settings: Settings, keep_weights: bool
) -> tuple[MemRef, Arrays]:
    _check(inputs, seed)
    q, k, v, mask = inputs
    parts, scaled_q = list(blocks(q, k, settings.is_causal)), _scaled_queries(plan, q, settings)
    y, kept = _new_like(plan, q, v.shape[3], not are_whole(parts, q)), []
    for block in parts:
        kept.append(_weights(plan, block, scaled_q, k, mask))
        _by_query_into(plan, block, y[block.queries], kept[-1], v[block.keys])
    return arrays.cast(plan, y, q.dtype), tuple(kept) if keep_weights else ()


def gradients(
    plan: Plan,
    gy: MemRef,
    inputs: Inputs,
    seed: MemRef | None,
    settings: Settings,
    kept: Arrays,
    wanted: Sequence[int],
) -> tuple[MemRef | None, ...]:
    _check(inputs, seed)
    q, k, v, mask = inputs
    if 3 in wanted or gy.dtype != q.dtype or gy.shape != (*q.shape[:3], v.shape[3]):
        raise Unplannable
    gy, scaled_q = arrays.upcast(plan, gy), q if kept else _scaled_queries(plan, q, settings)
    parts = list(blocks(q, k, settings.is_causal))
    is_whole = are_whole(parts, q)
    gq, gk, gv = found = [
        _new_like(plan, x, x.shape[3], not is_whole) if index in wanted else None
        for index, x in enumerate((q, k, v))
    ]

    def collect(block: Block, total: MemRef, weights: MemRef, rows: MemRef) -> None:
        """Give each key the weighted sum of the rows of its group's queries."""
        factors = _grouped(plan, block, weights).swapped(), _grouped(plan, block, rows)
        if is_whole:
            product_into(plan, total[block.keys], *factors)
        else:
            arrays.add_into(plan, total[block.keys], product(plan, *factors))

    if kept and len(kept) != len(parts):
        raise Unplannable
    for position, block in enumerate(parts):
        weights = kept[position] if kept else _weights(plan, block, scaled_q, k, mask)
        gscores = _by_query(plan, block, gy[block.queries], v[block.keys].swapped())
        if weights.identity[2:] != gscores.identity[2:]:
            raise Unplannable
        if gv:
            collect(block, gv, weights, gy[block.queries])
        arguments = gscores, weights, weights.shape[3], float(settings.scale)
        plan.launch(_to_score_gradient, *tasks_and_cost(weights), *arguments)
        if gq:
            _by_query_into(plan, block, gq[block.queries], gscores, k[block.keys])
        if gk:
            collect(block, gk, gscores, q[block.queries])
    return *[
        gx and arrays.cast(plan, gx, x.dtype) for gx, x in zip(found, (q, k, v), strict=True)
    ], None


# For eager calls, whose arrays come first and are not nested.


@planned
def attending(plan: Plan, *arguments: Any) -> Arrays:
    y, kept = attend(plan, arguments[:4], None, *arguments[4:])
    return y, *kept


@planned
def differentiating(plan: Plan, gy: MemRef, *arguments: Any) -> Arrays:
    """It takes gy, the inputs, what was kept, the settings and `wanted`. It omits each None."""
    *kept, settings, wanted = arguments[4:]
    found = gradients(plan, gy, arguments[:4], None, settings, tuple(kept), wanted)
    return tuple(filter(None, found))


@planned
def weigh_scores(plan: Plan, scores: MemRef, last_key: int) -> None:
    """Turn dense scores into their softmax, in place."""
    if not scores.is_contiguous or scores.dtype not in (FLOAT32, FLOAT64):
        raise Unplannable
    plan.launch(_to_weights, *tasks_and_cost(scores), scores, *scores.shape[:-3:-1], last_key)

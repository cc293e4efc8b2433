"""Threaded softmax over the rows of a dense matrix. Each row is finished while it is in cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.checks import check_fit
from chainer_lite.kernels.cpu.native.instructions import inlined
from chainer_lite.kernels.cpu.native.memory import at, elements, lanes_of, load, store
from chainer_lite.kernels.cpu.native.pool import threaded
from chainer_lite.kernels.cpu.native.simd import broadcast, filled_from, lane_max, lane_sum, where
from chainer_lite.kernels.cpu.native.vector_math import exp

_ELEMENTS_PER_TURN = 1 << 12
_STRETCH = 1024  # so many terms are summed in the rows' dtype, and those sums in float64


@inlined
def _gap(x: Any, top: Any) -> Any:
    return where(x == top, 0, x - top)  # an infinite top counts as equal to itself


@inlined
def _top(x: Array, count: int) -> Any:
    """A NaN is passed over here, and spoils the sum of the exponentials."""
    tops = broadcast(type(x[0])(-math.inf))
    for j in range(0, count, lanes_of(x)):
        values = load(x, j, count - j, 1)
        tops = where(tops < values, values, tops)
    return lane_max(tops)


@inlined
def _exponentiate(y: Array, x: Array, count: int, top: Any) -> float:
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
def _scale(y: Array, x: Array, count: int, factor: Any) -> None:
    for j in range(0, count, lanes_of(x)):
        store(y, j, count - j, 1, load(x, j, count - j, 1) * factor)


@threaded
def _softmax(
    first: int,
    last: int,
    zero: Any,
    group: int,
    rows: int,
    width: int,
    is_log: bool,
    x_id: int,
    y_id: int,
) -> None:
    for row in range(first * group, min(last * group, rows)):
        x, y = at(elements(x_id, zero), row * width), at(elements(y_id, zero), row * width)
        top = _top(x, width)
        total = _exponentiate(y, x, width, top)
        if is_log:
            log_total = math.log(total)
            for j in range(0, width, lanes_of(x)):
                store(y, j, width - j, 1, _gap(load(x, j, width - j, 1), top) - log_total)
        else:
            _scale(y, y, width, 1 / total)


@inlined
def _label(t_id: int, is_wide: bool, row: int) -> int:
    if is_wide:
        return int(elements(t_id, 0)[row])
    # To `elements` every integer is an int64.
    return int(np.float32(elements(t_id, np.float32(0))[row]).view(np.int32))


@threaded
def share_equally(
    first: int,
    last: int,
    zero: Any,
    rows: int,
    classes: int,
    is_wide: bool,
    share: float,
    t_id: int,
    weights_id: int,
) -> None:
    """Give each label the same weight, or the first a weight of 0 if some label is no class."""
    weights = elements(weights_id, zero)
    for row in range(rows):
        weights[row] = share
        if not 0 <= _label(t_id, is_wide, row) < classes:
            weights[0] = zero
            return


@threaded
def row_losses(
    first: int,
    last: int,
    zero: Any,
    group: int,
    rows: int,
    width: int,
    is_wide: bool,
    x_id: int,
    t_id: int,
    weights_id: int,
    losses_id: int,
    y_id: int,
) -> None:
    for row in range(first * group, min(last * group, rows)):
        x, y = at(elements(x_id, zero), row * width), at(elements(y_id, zero), row * width)
        top, weight = _top(x, width), elements(weights_id, zero)[row]
        total = _exponentiate(y, x, width, top)
        _scale(y, y, width, 1 / total)
        score = x[min(max(_label(t_id, is_wide, row), 0), width - 1)]
        loss = math.log(total) - (0 if score == top else score - top)
        elements(losses_id, zero)[row] = 0 if weight == 0 else loss * weight


@threaded
def row_gradients(
    first: int,
    last: int,
    zero: Any,
    group: int,
    rows: int,
    width: int,
    is_wide: bool,
    gy_step: int,
    y_id: int,
    t_id: int,
    weights_id: int,
    gy_id: int,
    gx_id: int,
) -> None:
    for row in range(first * group, min(last * group, rows)):
        y, gx = at(elements(y_id, zero), row * width), at(elements(gx_id, zero), row * width)
        weight = elements(weights_id, zero)[row]
        if weight == 0:  # its probabilities may be NaN
            for j in range(width):
                gx[j] = zero
        else:
            label = min(max(_label(t_id, is_wide, row), 0), width - 1)
            scale = weight * elements(gy_id, zero)[row * gy_step]
            _scale(gx, y, width, scale)
            gx[label] = (y[label] - 1) * scale


@threaded
def _attention_weights(
    first: int,
    last: int,
    zero: Any,
    group: int,
    rows: int,
    width: int,
    queries: int,
    last_key: int,
    scores_id: int,
) -> None:
    for row in range(first * group, min(last * group, rows)):
        x = at(elements(scores_id, zero), row * width)
        seen = min(max(last_key + row % queries + 1, 0), width)
        top = _top(x, seen)
        if top == -math.inf:  # nothing is visible, though a NaN must still show
            total = zero
            for j in range(seen):
                total += zero if x[j] == top else x[j]
            seen, rest = 0, total
        else:
            _scale(x, x, seen, 1 / _exponentiate(x, x, seen, top))
            rest = zero
        for j in range(seen, width):
            x[j] = rest


@threaded
def _gradient(
    first: int, last: int, zero: Any, group: int, rows: int, width: int, gy_id: int, y_id: int
) -> None:
    for row in range(first * group, min(last * group, rows)):
        gy, y = at(elements(gy_id, zero), row * width), at(elements(y_id, zero), row * width)
        sums = broadcast(zero)
        for j in range(0, width, lanes_of(y)):
            left = width - j
            sums += filled_from(load(gy, j, left, 1) * load(y, j, left, 1), left, 0)
        mean = lane_sum(sums)
        for j in range(0, width, lanes_of(y)):
            left = width - j
            store(gy, j, left, 1, (load(gy, j, left, 1) - mean) * load(y, j, left, 1))


def _turns(x: Array) -> tuple[DType, int, int]:
    """The first arguments of a kernel."""
    return turns_for(x.shape, x.dtype)


def turns_for(shape: Shape, dtype: DType) -> tuple[DType, int, int]:
    group = _ELEMENTS_PER_TURN // shape[-1] + 1
    return dtype, -(-math.prod(shape[:-1]) // group), group


def _dense(per_row: Array, dtype: Any) -> Array:
    return per_row.astype(dtype, "C", copy=False)


def softmax(x: Array, is_log: bool) -> Array:
    y, width = np.empty(x.shape, x.dtype), x.shape[-1]
    _softmax(*_turns(x), x.size // width, width, is_log, id(x), id(y))
    return y


def cross_entropy(x: Array, t: Array, weights: Array) -> tuple[Array, Array]:
    y, losses = np.empty(x.shape, x.dtype), np.empty(t.shape, x.dtype)
    t, weights = _dense(t, np.int64), _dense(weights, x.dtype)
    row_losses(*_turns(x), t.size, x.shape[-1], True, *map(id, (x, t, weights, losses, y)))
    return losses, y


def cross_entropy_gradient(y: Array, t: Array, weights: Array, gy: Array) -> Array:
    check_fit("softmax_cross_entropy", gy, t.shape if gy.ndim else ())
    gx = np.empty(y.shape, y.dtype)
    arrays = y, _dense(t, np.int64), _dense(weights, y.dtype), _dense(gy, y.dtype), gx
    row_gradients(*_turns(y), t.size, y.shape[-1], True, min(gy.ndim, 1), *map(id, arrays))
    return gx


def to_attention_weights(scores: Array, last_key: int | None) -> None:
    """Turn scores into their softmax, in place.

    With `last_key`, the first query sees the keys up to that one, and each next query one more.
    """
    queries, keys = scores.shape[-2:]
    reach = keys if last_key is None else last_key
    _attention_weights(*_turns(scores), scores.size // keys, keys, queries, reach, id(scores))


def to_score_gradient(gy: Array, y: Array) -> None:
    """Turn the gradient of a softmax into that of its logits, in place."""
    check_fit("attention", gy, y.shape)
    _gradient(*_turns(y), y.size // y.shape[-1], y.shape[-1], id(gy), id(y))

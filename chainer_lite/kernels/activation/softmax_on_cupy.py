"""Launching the kernels of softmax.cu."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.cuda import mapping, summing
from chainer_lite.kernels.cuda.block_reduction import rows_along
from chainer_lite.kernels.cuda.code import Code
from chainer_lite.kernels.cuda.layouts import contiguous, empty
from chainer_lite.kernels.cuda.modules import Module, blocks_for, struct

_MODULE = Module("cuda/rows.cuh", "activation/softmax.cu")
_USUAL_LABELS = np.dtype(np.int32)  # kernels without labels share that compilation
MAX_LABELS_COUNTED_BY_EACH_BLOCK = 1 << 14

_COUNTS = Code("counts", ("t",), ("ignored",), ("W(t) != ignored",))
_HITS = Code("hits", ("t", "y"), ("ignored",), ("W(t) != ignored && W(t) == y", "W(t) != ignored"))
_RATIO = Code("ratio", ("like", "part", "whole"), (), ("whole ? part / whole : 0",))


def softmax(x: Array, axis: int, is_log: bool) -> Array:
    y, kernel = empty(x.shape, x.dtype), _MODULE.kernel("softmax", x.dtype, I=_USUAL_LABELS)
    kernel(*rows_along(x.shape, axis), int(is_log), contiguous(x), y)
    return y


def softmax_gradient(gy: Array, y: Array, axis: int, is_log: bool) -> Array:
    gx, gy = empty(y.shape, y.dtype), contiguous(gy.astype(y.dtype, copy=False))
    kernel = _MODULE.kernel("softmax_gradient", y.dtype, I=_USUAL_LABELS)
    kernel(*rows_along(y.shape, axis), int(is_log), gy, contiguous(y), gx)
    return gx


def label_weights(
    x: Array, t: Array, class_weight: Array | None, ignored: int | None, divide_by: str | None
) -> Array:
    weights, counted = empty(t.shape, working_dtype(x.dtype)), None
    divisor = 1 if divide_by is None else len(t) if divide_by == "batch" else t.size
    if divide_by == "count" and ignored is not None:
        divisor = 0
        if t.size > MAX_LABELS_COUNTED_BY_EACH_BLOCK:
            (counted,) = summing.total(_COUNTS, (t,), (ignored,), tuple(range(t.ndim)))
    if class_weight is not None:
        class_weight = contiguous(class_weight.astype(weights.dtype, copy=False))
    labels = struct(t.size, x.shape[1], ignored is not None, ignored or 0)
    kernel = _MODULE.kernel("label_weights", x.dtype, I=t.dtype)
    kernel(blocks_for(t.size), labels, contiguous(t), class_weight, divisor, counted, weights)
    return weights


def cross_entropy(x: Array, t: Array, weights: Array, summed: bool) -> tuple[Array, Array]:
    wide = working_dtype(x.dtype)
    inputs = map(contiguous, (x, t, weights.astype(wide, copy=False)))
    losses, probabilities = empty(t.shape, wide) if x.size else weights * 1, empty(x.shape, wide)
    kernel = _MODULE.kernel("cross_entropy", x.dtype, I=t.dtype)
    kernel(*rows_along(x.shape, 1), *inputs, losses, probabilities)
    if summed:
        losses = summing.plain_sum(losses, tuple(range(t.ndim)), dtype=x.dtype).reshape(())
    return losses.astype(x.dtype, copy=False), probabilities


def cross_entropy_gradient(probabilities: Array, t: Array, weights: Array, gy: Array) -> Array:
    wide, gx = working_dtype(gy.dtype), empty(probabilities.shape, gy.dtype)
    inputs = probabilities.astype(wide, copy=False), t, weights.astype(wide, copy=False), gy
    kernel = _MODULE.kernel("cross_entropy_gradient", gy.dtype, I=t.dtype)
    kernel(*rows_along(gx.shape, 1), *map(contiguous, inputs), min(gy.ndim, 1), gx)
    return gx


def accuracy(y: Array, t: Array, ignored: int | None, stack_ndim: int) -> Array:
    scalars, axes = (np.nan if ignored is None else ignored,), tuple(range(stack_ndim, t.ndim))
    counts = summing.total(_HITS, (t, y.argmax(stack_ndim + 1)), scalars, axes)
    return mapping.evaluate(_RATIO, (empty((), y.dtype), *counts), ())[0].reshape(
        t.shape[:stack_ndim]
    )

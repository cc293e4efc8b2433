"""The product of strided matrices, or of stacks of them, as a GEMM."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType
from chainer_lite.kernels.common.loops import ArraySpec, Loop, dense_steps, element_steps
from chainer_lite.kernels.cpu.gemm_plan import Gemm, Plan, pack, plan
from chainer_lite.kernels.cpu.native import gemv
from chainer_lite.kernels.cpu.native.gemv import COLUMNS_PER_TURN, DOTS_PER_TURN


def product(a: Array, b: Array, bias: Array | None) -> Array | None:
    """Return None if the kernel cannot take these arrays."""
    bias_spec = None if bias is None else (bias.shape, bias.strides, bias.dtype)
    found = plan_for((a.shape, a.strides, a.dtype), (b.shape, b.strides, b.dtype), bias_spec)
    if found is None:
        return None
    shape, steps = found
    if a.ndim == b.ndim == 2 and 1 in shape:
        c = _of_vector(a, b) if len(a) == 1 else _of_vector(b.T, a.T)
        if c is not None:
            return c.reshape(shape) if bias is None else c.reshape(shape) + bias
    c = np.empty(shape, a.dtype)
    steps.run(a, b, c, bias)
    return c


def product_with(b: Array, bias: Array | None) -> Callable[[Array], Array]:
    """Pack b once, for its products with many matrices of its dtype."""
    panels, (K, columns) = pack(b), b.shape

    def multiply(a: Array) -> Array:
        a, c = np.ascontiguousarray(a, b.dtype), np.empty((len(a), columns), b.dtype)
        _plan_for_packed(len(a), K, columns, b.dtype).run(a, panels, c, bias)
        return c

    return multiply


@functools.lru_cache(maxsize=1024)
def _plan_for_packed(rows: int, K: int, columns: int, dtype: DType) -> Plan:
    loops = [Loop(rows, (K, 0, columns, 0))], [Loop(K, (1, 0, 0, 0))]
    return plan(Gemm([], *loops, Loop(columns, (0, K, 1, 1)), is_packed=True), dtype)


def _of_vector(x: Array, b: Array) -> Array | None:
    (K, columns), (down, across) = b.shape, [stride // b.itemsize for stride in b.strides]
    if down == 1:
        multiply, turns, pitch = gemv.dot_columns, -(-columns // DOTS_PER_TURN), across
    elif across == 1:
        multiply, turns, pitch = gemv.add_rows, -(-columns // COLUMNS_PER_TURN), down
    else:
        return None
    x, y = np.ascontiguousarray(x), np.empty(columns, b.dtype)
    multiply(b.dtype, turns, K, pitch, columns, id(x), id(b), id(y))
    return y


@functools.lru_cache(maxsize=1024)
def plan_for(a: ArraySpec, b: ArraySpec, bias: ArraySpec | None) -> tuple[Shape, Plan] | None:
    dtype, (rows, K), (b_rows, columns) = a[2], a[0][-2:], b[0][-2:]
    stack = np.broadcast_shapes(a[0][:-2], b[0][:-2])
    shape = (*stack, rows, columns)
    operands = []
    for own, strides, own_dtype in (a, b, bias or ((), (), dtype)):
        steps = element_steps(own, strides, dtype.itemsize, len(shape))
        if steps is None or own_dtype != dtype or dtype not in (FLOAT32, FLOAT64):
            return None
        operands.append(steps)
    if 0 in (*shape, K) or b_rows != K or (bias and bias[0] != (columns,)):
        return None

    a_steps, b_steps, _ = operands
    c_steps = dense_steps(shape)
    batch = [Loop(n, (a_steps[i], b_steps[i], c_steps[i], 0)) for i, n in enumerate(stack)]
    shares_b = not any(b_steps[:-2])  # then the stack is only more rows
    row_loop = Loop(rows, (a_steps[-2], 0, c_steps[-2], 0))
    product = Gemm(
        [] if shares_b else batch,
        [*batch, row_loop] if shares_b else [row_loop],
        [Loop(K, (a_steps[-1], b_steps[-2], 0, 0))],
        Loop(columns, (0, b_steps[-1], 1, 1)),
    )
    return shape, plan(product, dtype)

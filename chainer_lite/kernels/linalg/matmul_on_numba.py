"""The product of strided matrices, or of stacks of them, as a GEMM or a GEMV."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, working_dtype
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.loops import Loop, as_nest, turns
from chainer_lite.kernels.cpu import gemm_plan, jit
from chainer_lite.kernels.cpu.gemm_plan import Gemm
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native import gemv
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.elementwise import formula_on_numba as formulas
from chainer_lite.kernels.elementwise.common import plus
from chainer_lite.kernels.reductions.reduction_on_numba import sum_rows

_FEW_VECTORS = 4
_LEAST_DOT = 16  # a shorter one takes longer to finish than to compute
_BLAS_MULTIPLICATIONS = 1 << 16  # where BLAS is preferred, so many repay a return to Python
_LEAST_PART, _MOST_PARTS = 128, 64  # of K
_SUMS_PER_OPERAND = 0.4  # in elements; more partial sums take longer to add than a split saves


def _stack_loops(*operands: MemRef) -> list[Loop]:
    """The loops over the axes before the last two, with a step of 0 for a bias."""
    stack = operands[-1].shape[:-2]
    steps = [x.broadcast_to(stack + x.shape[-2:]).steps for x in operands]
    return [Loop(n, (*[own[axis] for own in steps], 0)) for axis, n in enumerate(stack)]


def _as_vectors(plan: Plan, xs: MemRef, b: MemRef, ys: MemRef) -> bool:
    """Multiply the rows of xs one by one, if they are so few that packing b would not pay."""
    (vectors, K), columns = xs.shape[-2:], b.shape[-1]
    if vectors <= _FEW_VECTORS and b.steps[-2] == 1 and K >= _LEAST_DOT:
        kernel, pitch, per_task = gemv.dot_columns, b.steps[-1], gemv.DOTS_PER_TASK
    elif vectors == 1 and b.steps[-1] == 1:
        kernel, pitch, per_task = gemv.add_rows, b.steps[-2], gemv.COLUMNS_PER_TASK
    else:
        return False
    xs = xs if xs.steps[-1] == 1 and xs.dtype == ys.dtype else arrays.dense(plan, xs)
    loops, steps = _stack_loops(xs, b, ys), (xs.steps[-2], pitch, ys.steps[-2])
    stacks = [(x, steps[n], as_nest(loops, n)) for n, x in enumerate((xs, b, ys))]
    tasks, cost = turns(loops) * -(-columns // per_task), ys.size * K // 2
    plan.launch(kernel, tasks, cost, *stacks, ys.steps[-1], (vectors, K, columns))
    return True


def _loops(a: MemRef, b: MemRef, c: MemRef, bias: MemRef | None) -> Gemm:
    batch, (rows, K), columns = _stack_loops(a, b, c), a.shape[-2:], b.shape[-1]
    row_loop = Loop(rows, (a.steps[-2], 0, c.steps[-2], 0))
    shares_b = not any(b.steps[:-2])  # then the stack is only more rows
    return Gemm(
        [] if shares_b else batch,
        [*batch, row_loop] if shares_b else [row_loop],
        [Loop(K, (a.steps[-1], b.steps[-2], 0, 0))],
        Loop(columns, (0, b.steps[-1], 1, bias.steps[0] if bias else 0)),
    )


def _as_gemm(
    plan: Plan, a: MemRef, b: MemRef, c: MemRef, bias: MemRef | None, panels: MemRef | None = None
) -> None:
    a, bias = arrays.upcast(plan, a), bias and arrays.upcast(plan, bias)
    gemm_plan.multiply(plan, _loops(a, b, c, bias), (a, b, c, bias), panels)


def _room_for(plan: Plan, a: MemRef, b: MemRef) -> MemRef:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return plan.empty((*stack, a.shape[-2], b.shape[-1]), working_dtype(a.dtype))


def _parts(a: MemRef, b: MemRef) -> int:
    """Into how many stretches to split K, if a is transposed as in a weight's gradient.

    Each thread then reads only its own examples. The number is a power of two, to suit most pools.
    """
    if a.ndim != 2 or b.ndim != 2 or a.steps[0] != 1:
        return 1
    affordable = int(_SUMS_PER_OPERAND * (a.size + b.size) / (a.shape[0] * b.shape[1]))
    most = min(a.shape[1] // _LEAST_PART, affordable, _MOST_PARTS)
    return 1 << max(most.bit_length() - 1, 0)


def _new_product(
    plan: Plan, a: MemRef, b: MemRef, bias: MemRef | None, panels: MemRef | None = None
) -> MemRef:
    """`a @ b + bias` by a GEMM, in the working dtype."""
    c = _room_for(plan, a, b)
    if bias or (parts := _parts(a, b)) == 1:
        _as_gemm(plan, a, b, c, bias, panels)
        return c
    a, sums = arrays.upcast(plan, a), plan.empty((parts, *c.shape), c.dtype)
    split = _loops(a, b, sums[0], None)._replace(parts=parts, part_step=c.size)
    gemm_plan.multiply(plan, split, (a, b, sums, None), panels)
    return arrays.cast(plan, sum_rows(plan, sums), c.dtype)


def product_into(plan: Plan, c: MemRef, a: MemRef, b: MemRef) -> None:
    """Write `a @ b` over c, which has the working dtype."""
    if _as_vectors(plan, a, b, c) or _as_vectors(plan, b.swapped(), a.swapped(), c.swapped()):
        return
    if c.steps[-1] == 1 or c.shape[-1] == 1:
        _as_gemm(plan, a, b, c, None)
    else:
        arrays.copy_into(plan, c, product(plan, arrays.upcast(plan, a), b))


@planned
def product(plan: Plan, a: MemRef, b: MemRef, bias: MemRef | None = None) -> MemRef:
    """`a @ b + bias`, in the dtype of a."""
    (rows, K), (b_rows, columns) = a.shape[-2:], b.shape[-2:]
    dtypes = {working_dtype(x.dtype) for x in (a, b, bias) if x}
    if dtypes not in ({FLOAT32}, {FLOAT64}) or b_rows != K or (bias and bias.shape != (columns,)):
        raise Unplannable
    c = _room_for(plan, a, b)
    if jit.PREFERS_BLAS and c.size * K > _BLAS_MULTIPLICATIONS:
        raise Unplannable
    if not any(b.steps[:-2]) and c.size // columns > rows and columns > _FEW_VECTORS:
        _as_gemm(plan, a, b, c, bias)  # a stack of vectors is a matrix
    elif _as_vectors(plan, a, b, c) or _as_vectors(plan, b.swapped(), a.swapped(), c.swapped()):
        c = formulas.evaluate(plan, plus, (c, bias))[0] if bias else c
    else:
        c = _new_product(plan, a, b, bias)
    return arrays.cast(plan, c, a.dtype)


def matmul(plan: Plan, a: MemRef, b: MemRef, transpose_a: bool, transpose_b: bool) -> MemRef:
    return product(plan, a.swapped() if transpose_a else a, b.swapped() if transpose_b else b)


def linear(plan: Plan, x: MemRef, W: MemRef, b: MemRef | None = None) -> MemRef:
    return product(plan, x, W.swapped(), b)


@planned
def _packed(plan: Plan, b: MemRef) -> MemRef:
    (K, columns), (down, across) = b.shape, b.steps
    return gemm_plan.pack(plan, b, (K, down), K, columns, across)


@planned
def _with_panels(plan: Plan, a: MemRef, b: MemRef, bias: MemRef | None, panels: MemRef) -> MemRef:
    if a.shape[1] != b.shape[0] or a.dtype != b.dtype or (bias and bias.dtype != b.dtype):
        raise Unplannable
    return _new_product(plan, a, b, bias, panels)


def product_with(b: Array, bias: Array | None) -> Callable[[Array], Array | None]:
    """Pack b once, for its products with many matrices. A product is None if NumPy must make it."""
    panels = _packed.run((b,))
    return lambda a: None if panels is None else _with_panels.run((a, b, bias, panels))

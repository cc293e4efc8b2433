"""The planners of the kernels that create, copy, view and index arrays."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType, is_float, working_dtype
from chainer_lite.formulas.expressions import operand
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.common.loops import as_nest, turns
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native import transposing
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.elementwise import formula_on_numba as formulas
from chainer_lite.kernels.elementwise.common import plus
from chainer_lite.kernels.elementwise.tiling import loops_for

_COPY = Source("copy", ("x",), (), (operand("x"),))
_FILL = Source("fill", (), ("number",), (operand("number"),))
_FLOATS_OF_SIZE: dict[int, DType] = {4: FLOAT32, 8: FLOAT64}
_LEAST_TRANSPOSED = 8
_LEAST_FRAMED = 4096  # a smaller array is filled sooner than its margins are


def _as_floats(x: MemRef) -> MemRef:
    """Loads and stores keep the bits of any number."""
    if x.dtype.kind not in "iu" or x.dtype.itemsize not in _FLOATS_OF_SIZE:
        return x
    return MemRef(x.buffer, x.shape, x.steps, _FLOATS_OF_SIZE[x.dtype.itemsize], x.offset)


def _transposed_into(plan: Plan, target: MemRef, x: MemRef) -> bool:
    """Copy by squares, if one is dense along an axis and the other along another."""
    nest = loops_for(target.shape, target.order, (target.steps, x.broadcast_to(target.shape).steps))
    across = [loop for loop in nest[:-1] if loop.steps[1] == 1]
    if not across or target.dtype != working_dtype(x.dtype) or nest[-1].steps[0] != 1:
        return False
    rows, columns = nest.pop(), nest.pop(nest.index(across[0]))
    if min(rows.length, columns.length) < _LEAST_TRANSPOSED or rows.steps[1] in (0, 1):
        return False
    blocks = -(-rows.length // transposing.BLOCK) * -(-columns.length // transposing.BLOCK)
    sides = (target, columns.steps[0], as_nest(nest, 0)), (x, rows.steps[1], as_nest(nest, 1))
    sizes = rows.length, columns.length
    plan.launch(transposing.transpose, turns(nest) * blocks, 2 * target.size, *sides, *sizes)
    return True


def copy_into(plan: Plan, target: MemRef, x: MemRef, is_new: bool = False) -> None:
    """`target[...] = x`, for arrays that do not overlap. With `is_new`, nothing has used target."""
    if target.dtype == x.dtype:
        target, x = _as_floats(target), _as_floats(x)
    dtypes = {target.dtype, x.dtype}
    working = FLOAT64 if FLOAT64 in dtypes else FLOAT32
    if not all(map(is_float, dtypes)) or (working is FLOAT64 and not dtypes <= {FLOAT32, FLOAT64}):
        raise Unplannable
    if x.ndim > target.ndim:
        raise Unplannable
    if not _transposed_into(plan, target, x):
        (formulas.compute if is_new else formulas.write)(plan, _COPY, working, [x], (), [target])


def fill(plan: Plan, target: MemRef, number: float = 0.0) -> None:
    if not is_float(target.dtype):
        raise Unplannable
    formulas.write(plan, _FILL, working_dtype(target.dtype), (), [number], [target])


def fill_around(plan: Plan, target: MemRef, inside: tuple[slice, ...]) -> None:
    """Write zeros to all but a box, which is a slice with no step for each of the first axes."""
    for axis, part in enumerate(inside):
        start, stop, _ = part.indices(target.shape[axis])
        for margin in (slice(start), slice(max(start, stop), None)):
            if (zeros := target[(*inside[:axis], margin)]).size:
                fill(plan, zeros)


@planned
def copy(
    plan: Plan, x: MemRef, dtype: DType | None = None, order: Sequence[int] | None = None
) -> MemRef:
    y = plan.empty(x.shape, x.dtype if dtype is None else dtype, order)
    copy_into(plan, y, x, is_new=True)
    return y


def cast(plan: Plan, x: MemRef, dtype: DType) -> MemRef:
    return x if x.dtype == dtype else copy.folded(plan, x, np.dtype(dtype), x.order)


def upcast(plan: Plan, x: MemRef) -> MemRef:
    return cast(plan, x, working_dtype(x.dtype))


def dense(plan: Plan, x: MemRef) -> MemRef:
    """x in C order and in its working dtype, which must be float32 or float64."""
    dtype = working_dtype(x.dtype)
    if dtype not in (FLOAT32, FLOAT64):
        raise Unplannable
    return x if x.is_contiguous and x.dtype == dtype else copy.folded(plan, x, dtype)


def full(plan: Plan, shape: Shape, value: Any, dtype: DType, device: object = None) -> MemRef:
    if not isinstance(value, numbers.Real):
        raise Unplannable
    fill(plan, y := plan.empty(shape, np.dtype(dtype)), float(np.array(value, dtype)))
    return y


def assign(plan: Plan, target: MemRef, value: MemRef) -> None:
    if type(value) is not MemRef:
        raise Unplannable
    copy_into(plan, target, value)


def add_into(plan: Plan, total: MemRef, x: MemRef) -> MemRef:
    formulas.update(plan, plus, (total, x))
    return total


def reshape(plan: Plan, x: MemRef, shape: Shape) -> MemRef:
    if type(shape) is not tuple:
        raise Unplannable
    return x.reshaped(shape) or reshape(plan, copy(plan, x), shape)


def transpose(plan: Plan, x: MemRef, axes: Shape) -> MemRef:
    return x.transpose(*axes)


def broadcast_to(plan: Plan, x: MemRef, shape: Shape) -> MemRef:
    return x.broadcast_to(shape)


def _along(x: MemRef, axis: int, part: int | slice | None) -> MemRef:
    return x[(*[slice(None)] * axis, part)]


def concatenate(plan: Plan, arrays: Sequence[MemRef], axis: int) -> MemRef:
    first, start = arrays[0], 0
    if axis < 0 or any(x.dtype != first.dtype for x in arrays):
        raise Unplannable
    shape = (*first.shape[:axis], sum([x.shape[axis] for x in arrays]), *first.shape[axis + 1 :])
    y = plan.empty(shape, first.dtype, first.order)
    for x in arrays:
        copy_into(plan, _along(y, axis, slice(start, start := start + x.shape[axis])), x)
    return y


def split(plan: Plan, x: MemRef, bounds: Shape, axis: int) -> tuple[MemRef, ...]:
    return tuple([_along(x, axis, part) for part in map(slice, bounds, bounds[1:])])


def stack(plan: Plan, arrays: Sequence[MemRef], axis: int) -> MemRef:
    return concatenate(plan, [_along(x, axis, None) for x in arrays], axis)


def unstack(plan: Plan, x: MemRef, axis: int) -> tuple[MemRef, ...]:
    return tuple([_along(x, axis, position) for position in range(x.shape[axis])])


def gather(plan: Plan, x: MemRef, index: tuple[Any, ...]) -> MemRef:
    return x[index]


def scatter(plan: Plan, values: MemRef, index: tuple[Any, ...], shape: Shape) -> MemRef:
    y = plan.empty(shape, values.dtype)
    part = y[index]
    if y.size >= _LEAST_FRAMED and all(type(x) is slice and x.step is None for x in index):
        fill_around(plan, y, index)
    else:
        fill(plan, y)
    copy_into(plan, part, values)
    return y


def scatter_all(
    plan: Plan, pieces: Sequence[MemRef], indexes: Sequence[tuple[Any, ...]], shape: Shape
) -> MemRef:
    total = full(plan, shape, 0.0, pieces[0].dtype)
    for index, piece in zip(indexes, pieces, strict=True):
        add_into(plan, total[index], piece)
    return total


def array_call(plan: Plan, routine: Any, args: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
    """Of NumPy's calls, only indexing and reshaping have plans."""
    if not keywords and type(x := args[0]) is MemRef:
        if routine is operator.getitem:
            return x[args[1]]
        if routine == "reshape" and all(type(length) is int for length in args[1:]):
            return reshape(plan, x, args[1:])
    raise Unplannable

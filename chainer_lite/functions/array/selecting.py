"""Choosing elements, and adding to chosen elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.constants import stackwise, stop_gradient, without_gradient
from chainer_lite.autograd.batching.rules import all_batched, as_a_stack, moved
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import (
    any_input,
    as_axes,
    as_axis,
    as_integer,
    check_same_dtype,
    common_integer_dtype,
    integer_input,
)
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.indexes import (
    ARRAY,
    Index,
    count_arrays,
    example_numbers,
    filled,
    keeping_last_axis,
    per_example,
    placing,
    split_index,
)
from chainer_lite.autograd.ops.indexing import GetItem, as_index
from chainer_lite.autograd.ops.shaping import SumTo, Transpose, aligned, cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_complex, is_float, is_inexact
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.ordering import TakeAlongAxis
from chainer_lite.functions.array.repeating import broadcast_shape
from chainer_lite.functions.operands import constant_variable
from chainer_lite.kernels.arrays import basic, selection


class Where(LinearOp):
    _retained_inputs = (0,)
    makes_new_gradients = True

    def compute(self, condition: Array, x: Array, y: Array) -> Array:
        return selection.where(condition, x, y)

    def vjp(self, wanted: Wanted, gy: Operand, condition: Operand) -> Gradients:
        results: list[Operand | None] = [None] * 3
        for index, kept in ((1, True), (2, False)):
            if index in wanted:
                gx, shape = Masked(kept).of(gy, condition), self.inputs[index].shape
                results[index] = gx if gx.shape == shape else SumTo(shape).of(gx)
        return results

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Where().apply(aligned(inputs, axes))


class Masked(LinearOp):
    """x where a condition equals `kept`, and 0 elsewhere. The condition broadcasts to x."""

    kept: bool

    _retained_inputs = (1,)
    makes_new_gradients = True

    def compute(self, x: Array, condition: Array) -> Array:
        return selection.masked(x, condition, self.kept)

    def vjp(self, wanted: Wanted, gy: Operand, condition: Operand) -> Gradients:
        return Masked(self.kept).of(gy, condition), None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Masked(self.kept).of(all_batched(inputs, axes)[0], aligned(inputs, axes)[1])


class SelectItem(LinearOp):
    _retained_inputs = (1,)
    makes_new_gradients = True

    def compute(self, x: Array, t: Array) -> Array:
        return selection.take_items(x, t)

    def vjp(self, wanted: Wanted, gy: Operand, t: Operand) -> Gradients:
        return PlaceItem(self.inputs[0].shape[-1]).of(gy, t), None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        x, t = inputs
        if axes[0] == 0:
            return as_a_stack(self, inputs, axes)
        # Broadcasting x would make its gradient a table for each example. This only checks t.
        checked = SelectItem().apply(all_batched((constant_variable(stop_gradient(x)), t), axes))[0]
        items = moved(TakeAlongAxis(x.ndim - 1, False).of(x, moved(t, 0, -1)), -1, 0)
        return where(checked == checked, items, checked) if x.xp is not np else items


class PlaceItem(LinearOp):
    width: int

    _retained_inputs = (1,)
    batch = as_a_stack

    def compute(self, items: Array, t: Array) -> Array:
        return selection.place_items(items, t, self.width)

    def vjp(self, wanted: Wanted, gy: Operand, t: Operand) -> Gradients:
        return SelectItem().of(gy, t), None


class Permutate(LinearOp):
    axis: int
    inverse: bool

    _retained_inputs = (1,)
    makes_new_gradients = True

    def compute(self, x: Array, order: Array) -> Array:
        return selection.permute(x, order, self.axis, self.inverse)

    def vjp(self, wanted: Wanted, gy: Operand, order: Operand) -> Gradients:
        return Permutate(self.axis, not self.inverse).of(gy, order), None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        is_one_order = axes[1] is None and inputs[1].ndim == 1
        operands = inputs if is_one_order else all_batched(inputs, axes)
        return Permutate(self.axis + 1, self.inverse).apply(operands)


class ScatterAdd(LinearOp):
    """A copy of a, with b added at an index. The arrays of the index follow as inputs."""

    index: Index

    def __post_init__(self) -> None:
        self._retained_inputs = tuple(range(2, 2 + count_arrays(self.index)))

    def compute(self, a: Array, b: Array, *arrays: Array) -> Array:
        return basic.scatter_add(a, filled(self.index, arrays), b)

    def vjp(self, wanted: Wanted, gy: Operand, *arrays: Operand) -> Gradients:
        gb = GetItem(self.index).of(gy, *arrays) if 1 in wanted else None
        return gy, gb, *(None,) * len(arrays)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        a, b = all_batched(inputs, axes)[:2]
        if 0 not in axes[2:]:  # the batch axis goes last, where no index moves it
            add = ScatterAdd(keeping_last_axis(self.index))
            return moved(add.of(moved(a, 0, -1), moved(b, 0, -1), *inputs[2:]), -1, 0)
        index, arrays, start, count = per_example(self.index, inputs[2:], axes[2:], a.ndim - 1)
        order = placing(b.ndim, start, count)
        b = Transpose(tuple(map(order.index, range(b.ndim)))).of(b)
        return ScatterAdd((ARRAY, *index)).of(
            a, b, example_numbers(len(a), count, a.device), *arrays
        )


def where(condition: Operand, x: Operand, y: Operand) -> Variable:
    """`x` where the boolean `condition` holds, and `y` elsewhere. The three broadcast together.

    An element that is not chosen gets a gradient of 0, even where the result's is not finite.

    ```python
    x = np.array([-1.0, 2.0], np.float32)
    assert F.where(x > 0, x, np.zeros_like(x)).array.tolist() == [0, 2]
    ```
    """
    condition = any_input("where", "condition", condition)
    x, y = any_input("where", "x", x), any_input("where", "y", y)
    if condition.dtype != bool:
        raise InvalidType(f"where: condition is {condition.dtype}, but must be bool.")
    check_same_dtype("where", x=x, y=y)
    broadcast_shape("where", condition, x, y)
    return Where().apply((condition, x, y))[0]


def select_item(x: Operand, t: Operand) -> Variable:
    """The vector of `x[i, t[i]]`, from x of shape (batch, classes) and t of shape (batch,).

    An index out of range, or negative, raises on the CPU and gives NaN on a GPU.
    """
    x, t = any_input("select_item", "x", x), integer_input("select_item", "t", t)
    if x.ndim != 2 or t.shape != x.shape[:1]:
        raise InvalidType(
            "select_item: x must have shape (batch, classes), and t shape (batch,) "
            f"(x: {x.shape}, t: {t.shape})."
        )
    return SelectItem().apply((x, t))[0]


def permutate(x: Operand, indices: Operand, axis: int = 0, inv: bool = False) -> Variable:
    """Reorder `axis` so that `y[i] = x[indices[i]]`, or with `inv`, `y[indices[i]] = x[i]`.

    `indices` must name each position once. A GPU checks that only in debug mode, and otherwise
    gives NaN for an index out of range.
    """
    x, indices = any_input("permutate", "x", x), integer_input("permutate", "indices", indices)
    axis = as_axis("permutate", axis, x.ndim)
    if indices.shape != (x.shape[axis],):
        raise InvalidType(
            f"permutate: indices must be a vector as long as axis {axis} "
            f"(x: {x.shape}, indices: {indices.shape})."
        )
    with device_context("permutate", (x, indices)):
        without_gradient(selection.check_permutation, indices, lift=stackwise)
    return Permutate(axis, bool(inv)).apply((x, indices))[0]


def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """The elements at `(i, i + offset)` of two axes. They become the last axis of the result."""
    x = any_input("diagonal", "x", x)
    offset = as_integer("diagonal", "offset", offset)
    matrices = moveaxis(x, as_axes("diagonal", (axis1, axis2), x.ndim), (-2, -1))
    *stack, rows, columns = matrices.shape
    row, column = max(-offset, 0), max(offset, 0)
    # It leaves at the last column, unless the matrix ends first.
    start, stop = row * columns + column, (row + max(columns - column, 0)) * columns
    return reshape(matrices, (*stack, rows * columns))[..., start : stop : columns + 1]


def scatter_add(a: Operand, slices: Any, b: Operand) -> Variable:
    """A copy of `a` with `b` added to `a[slices]`. Where an index repeats, each value is added.

    `b` has the shape of `a[slices]`, and is converted to the dtype of a float `a`. Two integer
    dtypes give one that holds both. Index arrays are read as by `get_item`.
    """
    a, b = in_float32(any_input("scatter_add", "a", a)), any_input("scatter_add", "b", b)
    if (is_float(b.dtype) and not is_inexact(a.dtype)) or is_complex(b.dtype) > is_complex(a.dtype):
        check_same_dtype("scatter_add", a=a, b=b)
    if a.dtype.kind in "biu":
        a = cast(a, common_integer_dtype(a.dtype, b.dtype))
    index, arrays = split_index(as_index(a, slices))
    shape = GetItem(index).apply((stop_gradient(a), *arrays))[0].shape
    if b.shape != shape:
        raise InvalidType(f"scatter_add: a[slices] has shape {shape}, but b has shape {b.shape}.")
    return ScatterAdd(index).apply((a, cast(b, a.dtype), *arrays))[0]

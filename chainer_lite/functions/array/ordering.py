"""Sorting, rolling, and taking elements by their positions along an axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import all_batched, along_shifted_axes
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import (
    any_input,
    as_axis,
    as_integer,
    as_integers,
    integer_input,
    real_input,
)
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.shaping import Reshape, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape, ShapeLike
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.functions.array.axes import flatten
from chainer_lite.functions.operands import along, constant_variable, shifting_axes
from chainer_lite.kernels.arrays import ordering as kernels


def _with_a_batch_axis(x: Variable, axis: int | None) -> Variable:
    """A shared input gets one of length 1, along which it broadcasts."""
    return x if axis == 0 else Reshape((1, *x.shape)).of(x)


class TakeAlongAxis(LinearOp):
    """`np.take_along_axis(x, positions, axis)`."""

    axis: int
    distinct: bool  # a promise that no element is taken twice, so that no gradients need adding

    _retained_inputs = (1,)
    makes_new_gradients = True

    def compute(self, x: Array, positions: Array) -> Array:
        return kernels.take_along(x, positions, self.axis)

    def vjp(self, wanted: Wanted, gy: Operand, positions: Operand) -> Gradients:
        place = PlaceAlongAxis(self.axis, self.distinct, self.inputs[0].shape)
        return place.of(gy, positions), None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        distinct = self.distinct and axes[0] == 0  # the examples may take the same of a shared x
        return TakeAlongAxis(self.axis + 1, distinct).apply(map(_with_a_batch_axis, inputs, axes))


class PlaceAlongAxis(LinearOp):
    """Zeros of a shape, with values added at positions. It is the adjoint of TakeAlongAxis."""

    axis: int
    distinct: bool
    shape: Shape

    _retained_inputs = (1,)

    def compute(self, values: Array, positions: Array) -> Array:
        return kernels.place_along(values, positions, self.axis, self.shape, self.distinct)

    def vjp(self, wanted: Wanted, gy: Operand, positions: Operand) -> Gradients:
        return TakeAlongAxis(self.axis, self.distinct).of(gy, positions), None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        values = all_batched(inputs, axes)[0]
        place = PlaceAlongAxis(self.axis + 1, self.distinct, (len(values), *self.shape))
        return place.of(values, _with_a_batch_axis(inputs[1], axes[1]))


def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Variable:
    """The elements of `x` at `indices` along an axis, or with `axis=None` in the flattened `x`.

    Both have the same number of axes, and the other axes broadcast. Negative indices count from
    the end. One out of range raises IndexError on the CPU and gives NaN on a GPU.
    """
    op = "take_along_axis"
    x, indices = any_input(op, "x", x), integer_input(op, "indices", indices)
    shapes = f"x: {x.shape}, indices: {indices.shape}, axis: {axis}"
    x, axis = along(op, x, axis)
    if indices.ndim != x.ndim:
        raise InvalidType(f"{op}: indices must be {x.ndim}-dimensional ({shapes}).")
    for at, lengths in enumerate(zip(x.shape, indices.shape, strict=True)):
        if at != axis and lengths[0] != lengths[1] and 1 not in lengths:
            raise InvalidType(f"{op}: the other axes do not broadcast together ({shapes}).")
    if x.shape[axis] == 0 and indices.size:
        raise IndexError(f"{op}: there is nothing to take from ({shapes}).")
    with device_context(op, (x, indices)):
        without_gradient(kernels.check_positions, indices, x.shape[axis], lift=stackwise)
    return TakeAlongAxis(axis, distinct=False).apply((x, indices))[0]


class Sort(Op):
    axis: int

    _retained_inputs = (0,)
    makes_new_gradients = True
    batch = along_shifted_axes

    def compute(self, x: Array) -> Array:
        return kernels.sort(x, self.axis)

    def order(self, x: Operand) -> Any:
        return without_gradient(kernels.sorting_order, x, self.axis, lift=shifting_axes(1))

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand) -> Gradients:
        return (PlaceAlongAxis(self.axis, True, x.shape).of(gy, self.order(x)),)

    def jvp(self, tangents: Tangents, x: Variable) -> RuleResult:
        return TakeAlongAxis(self.axis, distinct=True).apply((*tangents, self.order(x)))


def sort(x: Operand, axis: int | None = -1) -> Variable:
    """`x` in ascending order along an axis, or with `axis=None` flattened. NaN comes last.

    The sort is stable: equal elements keep their order, and each gets the gradient of its place.
    """
    x, axis = along("sort", any_input("sort", "x", x), axis)
    return Sort(axis).apply((x,))[0]


class TopkResult(NamedTuple):
    """The elements that `topk` chose, and their positions along the axis."""

    values: Variable
    indices: Variable


def topk(x: Operand, k: int, axis: int = -1, largest: bool = True) -> TopkResult:
    """The k largest elements along an axis, largest first, and their int32 indices.

    With `largest=False` they are the smallest, smallest first. Of equal elements the earlier comes
    first. NaN counts as larger than any number.
    """
    x = real_input("topk", "x", x)
    k, axis = as_integer("topk", "k", k), as_axis("topk", axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise InvalidType(
            f"topk: k must be from 0 to {x.shape[axis]}, but is {k} (x: {x.shape}, axis: {axis})."
        )
    with x.device.create_context():
        found = without_gradient(
            kernels.top_positions, x, k, axis, bool(largest), lift=shifting_axes(2)
        )
    indices = constant_variable(found)
    return TopkResult(TakeAlongAxis(axis, distinct=True).apply((x, indices))[0], indices)


class Roll(LinearOp):
    shifts: Shape  # one for each axis

    makes_new_gradients = True

    def compute(self, x: Array) -> Array:
        return kernels.roll(x, self.shifts)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Roll(tuple([-shift for shift in self.shifts])).of(gy),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Roll((0, *self.shifts)).apply(inputs)


def roll(x: Operand, shift: ShapeLike | Array, axis: Axes | None = None) -> Variable:
    """Move the elements `shift` places along an axis. Those that pass the end come in at the start.

    `shift` and `axis` may be tuples, which broadcast together. By default the flattened `x` is
    rolled, and then gets its shape back.
    """
    x = any_input("roll", "x", x)
    if active_tracers:
        active_tracer().concretize(shift, "`roll`")
    shifts = as_integers(
        "roll", "shift", shift.tolist() if isinstance(shift, np.ndarray) else shift
    )
    given = () if axis is None else as_integers("roll", "axis", axis)
    axes = [0] if axis is None else [as_axis("roll", one, x.ndim) for one in given]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise InvalidType(f"roll: shift {shift} and axis {axis} have different lengths.")
    rolled = flatten(x) if axis is None or x.ndim == 0 else x
    totals = [0] * rolled.ndim
    for distance, at in np.broadcast(shifts, axes):
        totals[at] += int(distance)
    (y,) = Roll(tuple(totals)).apply((rolled,))
    return y if rolled is x else reshape(y, x.shape)

"""Sorting, rolling, and taking elements by their positions along an axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import any_input, as_axis, as_integer, as_integers, integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable, as_array, as_variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.functions.array.axes import flatten
from chainer_lite.functions.operands import along
from chainer_lite.kernels.arrays import ordering as kernels


class TakeAlongAxis(Op):
    """`distinct` promises that no element is taken twice, so that no gradients need adding."""

    _retained_inputs = (1,)
    makes_new_gradients = True

    def __init__(self, axis: int, distinct: bool) -> None:
        self.axis = axis
        self.distinct = distinct

    def compute(self, x: Array, positions: Array) -> Array:
        return kernels.take_along(x, positions, self.axis)

    def vjp(self, wanted: Wanted, gy: Operand, positions: Operand) -> Gradients:
        place = PlaceAlongAxis(self.axis, self.distinct, self.inputs[0].shape)
        return place.of(gy, positions), None


class PlaceAlongAxis(Op):
    _retained_inputs = (1,)

    def __init__(self, axis: int, distinct: bool, shape: Shape) -> None:
        self.axis = axis
        self.distinct = distinct
        self.shape = shape

    def compute(self, values: Array, positions: Array) -> Array:
        return kernels.place_along(values, positions, self.axis, self.shape, self.distinct)

    def vjp(self, wanted: Wanted, gy: Operand, positions: Operand) -> Gradients:
        return TakeAlongAxis(self.axis, self.distinct).of(gy, positions), None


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
    with device_context(op, (x.array, indices.array)):
        kernels.check_positions(indices.array, x.shape[axis])
    return TakeAlongAxis(axis, distinct=False).apply((x, indices))[0]


class Sort(Op):
    _retained_inputs = (0,)
    makes_new_gradients = True

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def compute(self, x: Array) -> Array:
        return kernels.sort(x, self.axis)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand) -> Gradients:
        order = kernels.sorting_order(as_array(x), self.axis)
        return (PlaceAlongAxis(self.axis, True, x.shape).of(gy, order),)


def sort(x: Operand, axis: int | None = -1) -> Variable:
    """`x` in ascending order along an axis, or with `axis=None` flattened. NaN comes last.

    The sort is stable: equal elements keep their order, and each gets the gradient of its place.
    """
    x, axis = along("sort", any_input("sort", "x", x), axis)
    return Sort(axis).apply((x,))[0]


class TopkResult(NamedTuple):
    """What `topk` returns."""

    values: Variable
    indices: Variable


def topk(x: Operand, k: int, axis: int = -1, largest: bool = True) -> TopkResult:
    """The k largest elements along an axis, largest first, and their int32 indices.

    With `largest=False` they are the smallest, smallest first. Of equal elements the earlier comes
    first. NaN counts as larger than any number.
    """
    x = any_input("topk", "x", x)
    k, axis = as_integer("topk", "k", k), as_axis("topk", axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise InvalidType(
            f"topk: k must be from 0 to {x.shape[axis]}, but is {k} (x: {x.shape}, axis: {axis})."
        )
    with x.device.create_context():
        indices = as_variable(kernels.top_positions(x.array, k, axis, bool(largest)))
    return TopkResult(TakeAlongAxis(axis, distinct=True).apply((x, indices))[0], indices)


class Roll(Op):
    makes_new_gradients = True

    def __init__(self, shifts: Shape) -> None:
        self.shifts = shifts

    def compute(self, x: Array) -> Array:
        return kernels.roll(x, self.shifts)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Roll(tuple([-shift for shift in self.shifts])).of(gy),)


def roll(x: Operand, shift: Any, axis: Any = None) -> Variable:
    """Move the elements `shift` places along an axis. Those that pass the end come in at the start.

    `shift` and `axis` may be tuples, which broadcast together. By default the flattened `x` is
    rolled, and then gets its shape back.
    """
    x = any_input("roll", "x", x)
    if active_tracers:
        active_tracer().concretize(shift, "`roll`")
    shifts = as_integers(
        "roll", "shift", shift.tolist() if shift.__class__ is np.ndarray else shift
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

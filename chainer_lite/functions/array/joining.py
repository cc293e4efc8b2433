"""Joining arrays along an axis, and its adjoint."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.core.checks import any_input, as_axis, dtype_mismatch
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.op import Gradients, Op, Wanted
from chainer_lite.core.variable import Operand, Variable, as_variable
from chainer_lite.kernels import basic


class Concat(Op):
    def __init__(self, axis: int) -> None:
        self.axis = axis

    def compute(self, *xs: Array) -> Array:
        return basic.concatenate(xs, self.axis)

    def gradients(self, wanted: Wanted, gy: Operand) -> Gradients:
        bounds = (0, *itertools.accumulate([x.shape[self.axis] for x in self.inputs]))
        return Split(bounds, self.axis).all_of(gy)


class Split(Op):
    """The stretches of an axis between consecutive bounds, which run from 0 to its length."""

    def __init__(self, bounds: Shape, axis: int) -> None:
        self.bounds = bounds
        self.axis = axis

    def compute(self, x: Array) -> tuple[Array, ...]:
        return basic.split(x, self.bounds, self.axis)

    def gradients(self, wanted: Wanted, *gys: Operand) -> Gradients:
        given = next(gy for gy in gys if gy is not None)
        pieces = list(gys)
        for index, (start, stop) in enumerate(itertools.pairwise(self.bounds)):
            if pieces[index] is None:
                shape = (*given.shape[: self.axis], stop - start, *given.shape[self.axis + 1 :])
                zeros = basic.full(shape, 0, given.dtype, get_device_from_array(given))
                pieces[index] = as_variable(zeros) if isinstance(given, Variable) else zeros
        return (Concat(self.axis).of(*pieces),)


def concat(xs: Iterable[Operand], axis: int = 1) -> Variable:
    """Join arrays along an existing axis. Their other axes must agree."""
    inputs = tuple([any_input("concat", "an input", x) for x in xs])
    if not inputs:
        raise InvalidType("concat: there are no inputs.")
    shape, dtype = inputs[0].shape, inputs[0].dtype
    axis = as_axis("concat", axis, len(shape))
    for index, x in enumerate(inputs):
        own = x.shape
        if x.dtype != dtype:
            raise dtype_mismatch("concat", f"xs[{index}]", x.dtype, "xs[0]", dtype)
        if (
            len(own) != len(shape)
            or own[:axis] + own[axis + 1 :] != shape[:axis] + shape[axis + 1 :]
        ):
            raise InvalidType(
                f"concat: the shapes may differ only along axis {axis} "
                f"(xs[0]: {shape}, xs[{index}]: {own})."
            )
    return Concat(axis).apply(inputs)[0]

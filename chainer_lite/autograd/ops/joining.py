"""Ops that join arrays along an axis, and their adjoints, which cut them apart."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.kernels.arrays import basic


class Concat(LinearOp):
    axis: int

    batch = along_shifted_axes

    def compute(self, *xs: Array) -> Array:
        return basic.concatenate(xs, self.axis)

    def _compute_all(self, inputs: tuple[Array, ...]) -> tuple[Array, ...]:  # saves a call
        return (basic.concatenate(inputs, self.axis),)

    def _bounds(self) -> Shape:
        bounds = [0]
        for node in self.inputs:
            bounds.append(bounds[-1] + node.shape[self.axis])
        return tuple(bounds)

    def vjp_on_arrays(self, wanted: Wanted, *gys: Array) -> Gradients:
        return basic.split(gys[0], self._bounds(), self.axis)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return Split(self._bounds(), self.axis).all_of(gy)


class Split(LinearOp):
    """The stretches of an axis between consecutive bounds, which run from 0 to its length."""

    bounds: Shape
    axis: int

    batch = along_shifted_axes

    def compute(self, x: Array) -> tuple[Array, ...]:
        return basic.split(x, self.bounds, self.axis)

    def vjp(self, wanted: Wanted, *gys: Operand) -> Gradients:
        given = next(gy for gy in gys if gy is not None)
        before, after = given.shape[: self.axis], given.shape[self.axis + 1 :]
        pieces = [
            zeros((*before, stop - start, *after), given) if gy is None else gy
            for gy, (start, stop) in zip(gys, itertools.pairwise(self.bounds), strict=True)
        ]
        return (Concat(self.axis).of(*pieces),)


class Stack(LinearOp):
    axis: int

    batch = along_shifted_axes

    def compute(self, *xs: Array) -> Array:
        return basic.stack(xs, self.axis)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return Separate(self.axis).all_of(gy)


class Separate(LinearOp):
    axis: int

    batch = along_shifted_axes

    def compute(self, x: Array) -> tuple[Array, ...]:
        return basic.unstack(x, self.axis)

    def vjp(self, wanted: Wanted, *gys: Operand) -> Gradients:
        return (Stack(self.axis).of(*zeros_for_missing(gys)),)


def zeros(shape: Shape, like: Operand) -> Operand:
    """Zeros with the dtype and device of `like`, as a Variable if it is one."""
    array = basic.full(shape, 0, like.dtype, get_device_from_array(like))
    return as_variable(array) if isinstance(like, Variable) else array


def zeros_for_missing(gys: Sequence[Operand | None]) -> list[Operand]:
    """The gradients of outputs that have one shape, with zeros in place of None."""
    given = [gy for gy in gys if gy is not None]
    if len(given) == len(gys):
        return given
    filling = zeros(given[0].shape, given[0])
    return [filling if gy is None else gy for gy in gys]

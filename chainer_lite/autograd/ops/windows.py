"""Ops that read and write a strided window of an array, whose elements count in C order."""

from __future__ import annotations

import math

from chainer_lite.autograd.batching.rules import all_batched
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.arrays import strides as kernels
from chainer_lite.kernels.arrays.strides import ViewGeometry


def _in_each(layout: ViewGeometry, stacked: Variable) -> ViewGeometry:
    return layout.repeated(len(stacked), math.prod(stacked.shape[1:]))


class View(LinearOp):
    """The elements that lie at the positions of a layout."""

    layout: ViewGeometry

    makes_new_gradients = True

    def compute(self, x: Array) -> Array:
        return kernels.view(x, self.layout)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Unview(self.layout, self.inputs[0].shape).of(gy),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return View(_in_each(self.layout, inputs[0])).apply(inputs)


class Unview(LinearOp):
    """Zeros of a shape, with values added at the positions of a layout: the adjoint of View."""

    layout: ViewGeometry
    shape: Shape

    def compute(self, values: Array) -> Array:
        return kernels.unview(values, self.layout, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (View(self.layout).of(gy),)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        size = len(inputs[0])
        layout = self.layout.repeated(size, math.prod(self.shape))
        return Unview(layout, (size, *self.shape)).apply(inputs)


class Overwrite(LinearOp):
    """A copy of the first input, with the second at the positions of a layout, or else zeros."""

    layout: ViewGeometry  # in which no two elements share a position

    def compute(self, x: Array, values: Array | None = None) -> Array:
        return kernels.overwrite(x, values, self.layout)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        gx = Overwrite(self.layout).of(gy) if 0 in wanted else None
        g_values = View(self.layout).of(gy) if 1 in wanted else None
        return (gx, g_values)[: len(self.inputs)]

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        inputs = all_batched(inputs, axes)
        return Overwrite(_in_each(self.layout, inputs[0])).apply(inputs)

"""Running sums, running products, and the product over axes.

No derivative here divides by an input, so all orders are right where inputs are zero.
"""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.autograd.checks import as_axes, float_input
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.averaging import expand_reduced, reduced_shape
from chainer_lite.autograd.ops.shaping import cast, reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.operands import along, apply_widely
from chainer_lite.kernels.reductions import scan


class _AbsorbingProduct(Op):
    """`a * b` for equal shapes, where 0 times infinity is 0."""

    _retained_inputs = (0, 1)

    def compute(self, a: Array, b: Array) -> Array:
        return scan.absorbing_product.evaluate((a, b))[0]

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand) -> Gradients:
        return _times(gy, b), _times(gy, a)


def _times(a: Operand, b: Operand) -> Operand:
    return _AbsorbingProduct().of(a, b)


class _Scan(Op):
    def __init__(self, axis: int, reverse: bool = False) -> None:
        self.along = (axis, reverse)
        self.against = (axis, not reverse)


class _Delay(_Scan):
    def __init__(self, axis: int, reverse: bool, first: float = 0) -> None:
        super().__init__(axis, reverse)
        self.first = first

    def compute(self, x: Array) -> Array:
        return scan.delay(x, *self.along, self.first)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (_Delay(*self.against).of(gy),)


class Cumsum(_Scan):
    def compute(self, x: Array) -> Array:
        return scan.cumulative_sum(x, *self.along)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Cumsum(*self.against).of(gy),)


class _Multiplicative(_Scan):
    """A scan in which `y[i]` is `x[i] * y[i - 1]`, plus perhaps something else."""

    _retained_inputs = _retained_outputs = (0,)

    def carried_back(self, gy: Operand, x: Operand) -> Operand:
        """The gradient of each `y[i]`, including what reaches it through the later ones."""
        return _Recurrence(*self.against).of(_Delay(*self.against).of(x), gy)


class _Recurrence(_Multiplicative):
    def compute(self, x: Array, addend: Array) -> Array:
        return scan.recurrence(x, addend, *self.along)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, y: Operand) -> Gradients:
        total = self.carried_back(gy, x)
        return _times(total, _Delay(*self.along).of(y)), total


class Cumprod(_Multiplicative):
    def compute(self, x: Array) -> Array:
        return scan.cumulative_product(x, *self.along)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, y: Operand) -> Gradients:
        return (_times(self.carried_back(gy, x), _Delay(*self.along, first=1).of(y)),)


class Prod(Op):
    _retained_inputs = (0,)
    makes_new_gradients = True

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def compute(self, x: Array) -> Array:
        return scan.product(x, self.axis)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand) -> Gradients:
        earlier, later = (
            _Delay(self.axis, reverse, first=1).of(Cumprod(self.axis, reverse).of(x))
            for reverse in (False, True)
        )
        return (_times(expand_reduced(gy, x.shape, (self.axis,)), _times(earlier, later)),)


def cumsum(x: Operand, axis: int | None = None) -> Variable:
    """The running sum along `axis`, or of the flattened `x`."""
    x, axis = along("cumsum", float_input("cumsum", "x", x), axis)
    return Cumsum(axis).apply((x,))[0]


def cumprod(x: Operand, axis: int | None = None) -> Variable:
    """The running product along `axis`, or of the flattened `x`."""
    x, axis = along("cumprod", float_input("cumprod", "x", x), axis)
    return apply_widely(Cumprod(axis), x)


def prod(x: Operand, axis: Any = None, keepdims: bool = False) -> Variable:
    """The product over an axis, a tuple of axes, or by default all."""
    x = float_input("prod", "x", x)
    axes = as_axes("prod", axis, x.ndim)
    wide = cast(x, working_dtype(x.dtype))
    if len(axes) == 1:
        y = Prod(axes[0]).of(wide)
    else:
        kept = [one for one in range(x.ndim) if one not in axes]
        merged = (*reduced_shape(x.shape, axes, False), math.prod([x.shape[one] for one in axes]))
        y = Prod(len(kept)).of(reshape(transpose(wide, (*kept, *axes)), merged))
    return cast(reshape(y, reduced_shape(x.shape, axes, True)) if keepdims else y, x.dtype)

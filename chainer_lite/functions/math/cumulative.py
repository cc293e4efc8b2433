"""Running sums, running products, and the product over axes.

No derivative here divides by an input, so all orders are right where inputs are zero.
"""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.rules import along_shifted_axes, as_a_stack
from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.checks import as_axes, inexact_input
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.averaging import Sum, expand_reduced, reduced_shape
from chainer_lite.autograd.ops.shaping import cast, reshape, transpose
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.promotion import Autocast
from chainer_lite.functions.operands import along, apply_widely
from chainer_lite.kernels.reductions import scan


class _AbsorbingProduct(BilinearOp):
    """`a * b` for equal shapes, where 0 times infinity is 0."""

    batch = as_a_stack

    def compute(self, a: Array, b: Array) -> Array:
        return scan.absorbing_product.evaluate((a, b))[0]

    def vjp(self, wanted: Wanted, gy: Operand, a: Operand, b: Operand) -> Gradients:
        return _times(gy, b), _times(gy, a)


def _times(a: Operand, b: Operand) -> Any:
    return _AbsorbingProduct().of(a, b)


class _Scan(Op):
    """An op that runs along an axis, from its start or, with `reverse`, from its end."""

    axis: int
    reverse: bool = False

    _autocast = Autocast.FLOAT32
    batch = along_shifted_axes

    @property
    def along(self) -> tuple[int, bool]:
        return self.axis, self.reverse

    @property
    def against(self) -> tuple[int, bool]:
        return self.axis, not self.reverse


class _Delay(_Scan):
    """`y[i] = x[i - 1]`, and `y[0] = first`."""

    first: float = 0

    def compute(self, x: Array) -> Array:
        return scan.delay(x, *self.along, self.first)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (_Delay(*self.against).of(gy),)

    def jvp(self, tangents: Tangents) -> RuleResult:
        return _Delay(*self.along).apply(tangents)


class Cumsum(_Scan, LinearOp):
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
    """`y[i] = x[i] * y[i - 1] + addend[i]`, starting from 0."""

    def compute(self, x: Array, addend: Array) -> Array:
        return scan.recurrence(x, addend, *self.along)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, y: Operand) -> Gradients:
        total = self.carried_back(gy, x)
        return _times(total, _Delay(*self.along).of(y)), total

    def jvp(self, tangents: Tangents, x: Variable, y: Variable) -> RuleResult:
        tx, t_addend = tangents
        addend = sum_of(None if tx is None else _times(tx, _Delay(*self.along).of(y)), t_addend)
        return None if addend is None else _Recurrence(*self.along).of(x, addend)


class Cumprod(_Multiplicative):
    def compute(self, x: Array) -> Array:
        return scan.cumulative_product(x, *self.along)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand, y: Operand) -> Gradients:
        return (_times(self.carried_back(gy, x), _Delay(*self.along, first=1).of(y)),)

    def jvp(self, tangents: Tangents, x: Variable, y: Variable) -> RuleResult:
        addend = _times(tangents[0], _Delay(*self.along, first=1).of(y))
        return _Recurrence(*self.along).apply((x, addend))


class Prod(Op):
    axis: int

    _retained_inputs = (0,)
    makes_new_gradients = True
    batch = along_shifted_axes

    def compute(self, x: Array) -> Array:
        return scan.product(x, self.axis)

    def others(self, x: Operand) -> Any:
        """For each element, the product of all the others."""
        earlier, later = (
            _Delay(self.axis, reverse, first=1).of(Cumprod(self.axis, reverse).of(x))
            for reverse in (False, True)
        )
        return _times(earlier, later)

    def vjp(self, wanted: Wanted, gy: Operand, x: Operand) -> Gradients:
        return (_times(expand_reduced(gy, x.shape, (self.axis,)), self.others(x)),)

    def jvp(self, tangents: Tangents, x: Variable) -> RuleResult:
        return Sum((self.axis,), keepdims=False).apply((_times(tangents[0], self.others(x)),))


def cumsum(x: Operand, axis: int | None = None) -> Variable:
    """The running sum along `axis`, or of the flattened `x`."""
    x, axis = along("cumsum", inexact_input("cumsum", "x", x), axis)
    return Cumsum(axis).apply((x,))[0]


def cumprod(x: Operand, axis: int | None = None) -> Variable:
    """The running product along `axis`, or of the flattened `x`."""
    x, axis = along("cumprod", inexact_input("cumprod", "x", x), axis)
    return apply_widely(Cumprod(axis), x)


def prod(x: Operand, axis: Axes | None = None, keepdims: bool = False) -> Variable:
    """The product over an axis, a tuple of axes, or by default all."""
    x = in_float32(inexact_input("prod", "x", x))
    axes = as_axes("prod", axis, x.ndim)
    wide = cast(x, working_dtype(x.dtype))
    if len(axes) == 1:
        y = Prod(axes[0]).of(wide)
    else:
        kept = [one for one in range(x.ndim) if one not in axes]
        merged = (*reduced_shape(x.shape, axes, False), math.prod([x.shape[one] for one in axes]))
        y = Prod(len(kept)).of(reshape(transpose(wide, (*kept, *axes)), merged))
    return cast(reshape(y, reduced_shape(x.shape, axes, True)) if keepdims else y, x.dtype)

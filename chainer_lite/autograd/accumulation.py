"""Adding up the gradients that a Variable gets from its uses, and from several backward passes.

A sum in a 16-bit dtype stops growing after a few hundred terms, so those are kept in float32.
"""

from __future__ import annotations

import operator
import weakref

import numpy as np

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.gradient_forms import DeferredGradient, Gradient, RowSparse, densified
from chainer_lite.autograd.ops.arithmetic import Add
from chainer_lite.autograd.ops.shaping import Cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, is_gpu_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import FLOAT32, DType
from chainer_lite.formulas import Expr
from chainer_lite.kernels.arrays import basic, selection
from chainer_lite.kernels.elementwise.formula import formula

# A 16-bit `grad` must have the leaf's dtype, so its exact sum is kept here, by the array's id.
_unrounded: dict[int, Array] = {}


def add_gradients(
    total: Gradient, term: Gradient, in_place: bool, dtype: DType | None = None
) -> Gradient:
    """Add two gradients of any form. `in_place` allows the first to be overwritten.

    Given a 16-bit `dtype`, the sum is deferred, so that it is rounded only once.
    """
    if isinstance(total, DeferredGradient) and total.absorbs(term):
        return total.plus(term)
    if isinstance(term, DeferredGradient) and term.absorbs(total):
        return term.plus(total)
    if dtype is not None and dtype.itemsize == 2:
        return Float32Accumulator(densified(total), densified(term))
    if isinstance(total, Variable) or isinstance(term, Variable):
        return Add().apply((densified(total), densified(term)))[0]
    if in_place or isinstance(total, DeferredGradient):
        return basic.add_into(densified(total), densified(term))
    return Add().of(total, densified(term))


@formula
def _wide_plus_narrow(wide: Expr, narrow: Expr) -> Expr:
    return wide + narrow


class Float32Accumulator(DeferredGradient):
    """A sum of 16-bit terms that is rounded once. The usual two terms need no conversion."""

    priority = 1

    def __init__(self, first: Operand, second: Operand) -> None:
        self._earlier = first
        self._last = second

    def plus(self, term: Gradient) -> Float32Accumulator:
        self._earlier, self._last = self.unrounded(), densified(term)
        return self

    def unrounded(self) -> Operand:
        terms: tuple[Gradient, Gradient] = (self._earlier, self._last)
        if is_gpu_array(self._earlier) and self._earlier.dtype == FLOAT32:
            return _wide_plus_narrow.evaluate(terms)[0]  # one launch in place of two
        return Add().of(*[x if x.dtype == FLOAT32 else Cast(FLOAT32).of(x) for x in terms])

    def dense(self) -> Operand:
        with device_guard(self.any_array()):
            if self._earlier.dtype == self._last.dtype:
                return Add().of(self._earlier, self._last)
            return Cast(self._last.dtype).of(self.unrounded())

    def any_array(self) -> Array:
        return underlying_array(self._last)


def rounds_when_added(total: Gradient, term: Gradient) -> bool:
    """Two sparse gradients are only joined, and a Variable's sum belongs in the graph."""
    are_sparse = isinstance(total, RowSparse) and isinstance(term, RowSparse)
    return not (are_sparse or isinstance(term, Variable))


def add_across_passes(total: Array, term: Array) -> Array:
    """Return a new array with `total + term`, as if no earlier sum had been rounded."""
    wide = basic.cast(total, FLOAT32)
    with np.errstate(over="ignore", invalid="ignore"):
        if (exact := _unrounded.get(id(total))) is not None:  # but the user may have written since
            is_current = basic.compare(operator.eq, basic.cast(exact, total.dtype), total)
            wide = selection.where(is_current, exact, wide)
        wide = Add().of(wide, basic.cast(term, FLOAT32))
        rounded = basic.cast(wide, total.dtype)
    _unrounded[id(rounded)] = wide
    weakref.finalize(rounded, _unrounded.pop, id(rounded), None)
    return rounded

"""A linear filter in two steps: extend the array past its boundary, then slide a window in it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.bilinear import BilinearOp
from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.shaping import aligned, cast, reshape, sum_to
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT64, complex_dtype, is_complex
from chainer_lite.functions.array.axes import flip
from chainer_lite.functions.array.padding import pad
from chainer_lite.functions.array.selecting import scatter_add
from chainer_lite.functions.numpy_adapters.operands import has_variable, in_one_precision, together
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.signal import stencils

Widths = list[tuple[int, int]]  # how far a filter reaches back and ahead, along each axis

# SciPy's names for the boundary modes, and NumPy's.
_PADDING_OF = {
    "reflect": "symmetric",
    "grid-mirror": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
    "constant": "constant",
    "grid-constant": "constant",
}


class Slide(BilinearOp):
    """`y[j] = sum(weights[k] * x[j + k])` along the last `count` axes, with no boundary."""

    count: int
    skips_zeros: bool  # so a weight of 0 hides a NaN

    vjp_takes_variables = True

    def compute(self, x: Array, weights: Array) -> Array:
        return stencils.slide(x, weights, self.count, self.skips_zeros)

    def vjp(self, wanted: Wanted, gy: Variable, x: Variable, weights: Variable) -> Gradients:
        gx = gw = None
        if 0 in wanted:  # a full convolution, in which the smaller factor slides
            small, large = sorted([weights, gy], key=lambda v: np.prod(v.shape[-self.count :]))
            axes = tuple(range(x.ndim - self.count, x.ndim))
            widths = [(k - 1, k - 1) if at in axes else (0, 0) for at, k in enumerate(small.shape)]
            gx = sum_to(self.fresh().of(pad(large, widths, "constant"), flip(small, axes)), x.shape)
        if 1 in wanted:
            gw = sum_to(self.fresh().of(x, gy), weights.shape)
        return gx, gw

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return self.fresh().apply(aligned(inputs, axes))


class RunningMean(LinearOp):
    """The mean of each `size` neighbors along an axis, which is counted from the end."""

    size: int
    axis: int

    vjp_takes_variables = True
    batch = as_a_stack

    def compute(self, x: Array) -> Array:
        return stencils.running_mean(x, self.size, self.axis)

    def vjp(self, wanted: Wanted, gy: Variable) -> Gradients:
        widths = [(0, 0)] * gy.ndim
        widths[self.axis] = (self.size - 1, self.size - 1)
        return (self.fresh().of(pad(gy, widths, "constant")),)


class Boundary:
    """What a filter sees past the ends of an array. `op` names the filter in errors."""

    def __init__(self, op: str, mode: str, cval: Any) -> None:
        check_choice(op, "mode", mode, *_PADDING_OF)
        self._op, self._padding, self._cval = op, _PADDING_OF[mode], cval

    def _widths(self, lengths: Sequence[int], origins: Sequence[int]) -> Widths:
        widths = []
        for k, origin in zip(lengths, origins, strict=True):
            before = k // 2 + operator.index(origin)
            if not 0 <= before < k:
                raise InvalidType(f"{self._op}: `origin` is outside the filter of length {k}.")
            widths.append((before, k - 1 - before))
        return widths

    def _folded(
        self, weights: Variable, axis: int, before: int, n: int
    ) -> tuple[Variable, tuple[int, int]]:
        """A shorter filter for n elements: the weights that always meet the same one are added."""
        offsets = np.arange(weights.shape[axis]) - before
        period = {"symmetric": 2 * n, "reflect": max(2 * n - 2, 1), "wrap": n}.get(self._padding)
        offsets = offsets % period if period else offsets.clip(-n, n)
        before, after = -int(offsets.min()), int(offsets.max())
        shape = (*weights.shape[:axis], before + 1 + after, *weights.shape[axis + 1 :])
        zeros = basic.full(shape, 0, weights.dtype, weights.device)
        index = (*[slice(None)] * axis, offsets + before)
        return scatter_add(zeros, index, weights), (before, after)

    def _extended(self, x: Variable, widths: Widths) -> Variable:
        if self._padding != "constant":
            return pad(x, widths, self._padding)
        is_plain = not has_variable(self._cval)
        fill = self._cval if is_plain else in_one_precision(x, self._cval)[1]
        if np.iscomplexobj(fill) and not is_complex(x.dtype):
            raise InvalidType(f"{self._op}: `cval` is complex, but the input is real.")
        extended: Any = np.pad(x, widths, constant_values=fill)
        return cast(extended, x.dtype)

    def correlate(
        self, x: Variable, weights: Variable, origins: Sequence[int], skips_zeros: bool = False
    ) -> Variable:
        """The weights have as many axes as x, and are not conjugated. The sums are in float64."""
        if not weights.size:
            raise InvalidType(f"{self._op}: the filter is empty.")
        if not x.size:
            return x * 1
        wide, weights = together(_in_double(x), _in_double(weights))
        widths = self._widths(weights.shape, origins)
        for axis, n in enumerate(x.shape):
            if weights.shape[axis] > 2 * n + 1:
                weights, widths[axis] = self._folded(weights, axis, widths[axis][0], n)
        y = Slide(x.ndim, skips_zeros).of(self._extended(wide, widths), weights)
        return cast(y, complex_dtype(x.dtype) if is_complex(y.dtype) else x.dtype)

    def correlate_along(self, x: Variable, weights: Any, axis: int, origin: int = 0) -> Variable:
        weights = in_one_precision(_in_double(x), weights)[1]
        shape = _along(x, axis, weights.size, 1)
        return self.correlate(x, reshape(weights, shape), _along(x, axis, origin, 0))

    def mean_along(self, x: Variable, size: int, axis: int, origin: int) -> Variable:
        if (size := operator.index(size)) < 1:
            raise InvalidType(f"{self._op}: `size` must be at least 1, but is {size}.")
        if not x.size:
            return x * 1
        widths = self._widths(_along(x, axis, size, 1), _along(x, axis, origin, 0))
        return RunningMean(size, axis - x.ndim).of(self._extended(x, widths))


def _in_double(x: Variable) -> Variable:
    return cast(x, np.promote_types(x.dtype, FLOAT64))


def _along(x: Variable, axis: int, value: int, elsewhere: int) -> tuple[int, ...]:
    return tuple([value if at == axis else elsewhere for at in range(x.ndim)])

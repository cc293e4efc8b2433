"""Recursive filters."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal

from chainer_lite.autograd.checks import as_axis
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.shaping import cast, summed_to
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.math.convolving import Convolve, flipped, with_batch_axes
from chainer_lite.functions.math.fourier_transforms import resized
from chainer_lite.functions.numpy_adapters.operands import together, with_ndim
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.signal import filtering
from chainer_lite.kernels.signal.convolution import Window


class Filter(Op):
    """The y with `a * y = b * x`, where `*` convolves along the last axis, from rest."""

    _retained_inputs = (0, 1, 2)
    _retained_outputs = (0,)
    vjp_takes_variables = True

    def compute(self, b: Array, a: Array, x: Array) -> Array:
        return filtering.lfilter(b, a, x)

    def vjp(
        self, wanted: Wanted, gy: Variable, b: Variable, a: Variable, x: Variable, y: Variable
    ) -> Gradients:
        gb = ga = gx = None
        backward = flipped(gy, 1)  # a filter's transpose is that filter, backward in time
        if 0 in wanted or 1 in wanted:
            adjoint = flipped(_recursion(a, backward), 1)
            gb = _causal(y).transposed(adjoint, x, b.shape) if 0 in wanted else None
            ga = -_causal(y).transposed(adjoint, y, a.shape) if 1 in wanted else None
        if 2 in wanted:
            gx = summed_to(flipped(Filter().of(b, a, backward), 1), x.shape)
        return gb, ga, gx

    def jvp(
        self, tangents: Tangents, b: Variable, a: Variable, x: Variable, y: Variable
    ) -> RuleResult:
        tb, ta, tx = tangents
        return sum_of(
            None if tb is None else Filter().of(tb, a, x),
            None if ta is None else -Filter().of(ta, a, y),
            None if tx is None else Filter().of(b, a, tx),
        )

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return Filter().apply(with_batch_axes(inputs, axes))


def _causal(y: Variable) -> Convolve:
    return Convolve(Window((0,), y.shape[-1:]), "direct")


def _recursion(a: Variable, x: Variable) -> Variable:
    return Filter().of(as_variable(basic.full((1,) * a.ndim, 1, a.dtype, a.device)), a, x)


def _from_state(b: Variable, a: Variable, x: Variable, zi: Variable) -> tuple[Variable, Variable]:
    """The state is what earlier samples still add to each coming `a * y / a[0]`."""
    last, length, order = x.ndim - 1, x.shape[-1], zi.shape[-1]
    y = Filter().of(b, a, x) + Filter().of(a[..., :1], a, resized(zi, last, length))
    if not order:
        return y, x[..., :0] * 1
    tail = Convolve(Window((length,), (order,)), "direct")
    pending = tail.fresh().of(x, b) - tail.fresh().of(y, a)
    return y, pending / a[..., :1] + resized(zi[..., length:], last, order)


@implements(scipy.signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    b, a = ([c] if isinstance(c, int | float | complex) else c for c in (b, a))  # they promote too
    operands = together(b, a, x, *([] if zi is None else [zi]))
    b, a, x, *state = [cast(v, working_dtype(v.dtype)) for v in operands]
    if x.xp is not np:
        raise NotImplementedError("scipy.signal.lfilter has no derivative on a GPU.")
    if b.ndim > 1 or a.ndim > 1 or not (b.size and a.size and x.size):
        raise InvalidType(
            "lfilter: b and a must be vectors, and nothing may be empty "
            f"(b: {b.shape}, a: {a.shape}, x: {x.shape})."
        )
    axis = as_axis("lfilter", axis, x.ndim)
    b, a, rows = with_ndim(b, x.ndim), with_ndim(a, x.ndim), moveaxis(x, axis, -1)
    if not state:
        return moveaxis(Filter().of(b, a, rows), -1, axis)
    (zi,), expected = state, (*x.shape[:axis], max(b.size, a.size) - 1, *x.shape[axis + 1 :])
    fits = zi.ndim == x.ndim and zi.shape[axis] == expected[axis]
    if not fits or any(n not in (1, full) for n, full in zip(zi.shape, expected, strict=True)):
        raise InvalidType(f"lfilter: zi must have shape {expected}, but has shape {zi.shape}.")
    return tuple([moveaxis(v, -1, axis) for v in _from_state(b, a, rows, moveaxis(zi, axis, -1))])

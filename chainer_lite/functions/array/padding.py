"""Padding in each of NumPy's modes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.checks import any_input, check_choice, inexact_input, real_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.averaging import average
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.autograd.ops.shaping import broadcast_to, cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, MaskedArrayError, as_ndarray
from chainer_lite.backends.dtypes import is_float, working_dtype
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.functions.array.axes import flip
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.math import extremes
from chainer_lite.functions.operands import at, check_fill
from chainer_lite.kernels.arrays import basic, padding
from chainer_lite.kernels.arrays.padding import Pairs
from chainer_lite.kernels.reductions import reduction


class PadConstant(Op):
    widths: Pairs
    values: Pairs

    def compute(self, x: Array) -> Array:
        return padding.pad_constant(x, self.widths, self.values)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (GetItem(padding.interior(gy.shape, self.widths)).of(gy),)

    def jvp(self, tangents: Tangents) -> RuleResult:
        return PadConstant(self.widths, ((0, 0),) * len(self.widths)).apply(tangents)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return PadConstant(((0, 0), *self.widths), ((0, 0), *self.values)).apply(inputs)


class _Margins(LinearOp):
    """Padding with copies of the array's own elements (Extend), or its adjoint (Fold)."""

    widths: Pairs
    mode: str
    is_odd: bool

    makes_new_gradients = True

    @property
    def layout(self) -> tuple[Pairs, str, bool]:
        return self.widths, self.mode, self.is_odd

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return self.fresh(widths=((0, 0), *self.widths)).apply(inputs)


class Extend(_Margins):
    def compute(self, x: Array) -> Array:
        return padding.extend(x, *self.layout)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Fold(*self.layout).of(gy),)


class Fold(_Margins):
    def compute(self, y: Array) -> Array:
        return padding.fold(y, *self.layout)

    def vjp(self, wanted: Wanted, gx: Operand) -> Gradients:
        return (Extend(*self.layout).of(gx),)


class OrderStatistic(extremes.Max):
    """The element of a given rank along an axis. As for a maximum, ties share the gradient."""

    sorted_position: int

    def compute(self, x: Array) -> Array:
        return reduction.order_statistic(x, self.axes[0], self.sorted_position)


def _median(x: Variable, axis: int) -> Variable:
    length = real_input("pad", "x", x).shape[axis]
    (upper,) = OrderStatistic((axis,), True, length // 2).apply((x,))
    if length % 2:
        return upper
    return upper / 2 + OrderStatistic((axis,), True, length // 2 - 1).apply((x,))[0] / 2


_STATISTICS: dict[str, Callable[[Variable, int], Variable]] = {
    "maximum": functools.partial(extremes.max, keepdims=True),
    "minimum": functools.partial(extremes.min, keepdims=True),
    "mean": functools.partial(average, keepdims=True),
    "median": _median,
}
_KEYWORD_OF_MODE = {
    "constant": "constant_values",
    "empty": None,
    "edge": None,
    "wrap": None,
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def _pairs(name: str, value: Any, x: Variable, minimum: int | None = None) -> Pairs:
    """A pair of numbers for each axis of x. With a `minimum`, they must be integers."""
    ndim = x.ndim
    if active_tracers:
        active_tracer().concretize(value, "`pad`")
    try:
        table = np.broadcast_to(as_ndarray(value), (max(ndim, 1), 2))
    except MaskedArrayError:
        raise
    except ValueError:
        raise InvalidType(
            f"pad: {name} must be a number, a pair (before, after), or a pair for each of the "
            f"{ndim} axes, but is {value!r}."
        ) from None
    if minimum is None:
        kinds = "biuc" if x.dtype.kind == "c" else "biu"
        if table.dtype.kind not in kinds and not is_float(table.dtype):
            raise InvalidType(f"pad: {name} must be real numbers, but is {value!r}.")
    elif table.dtype.kind not in "iu" or table.min() < minimum:
        raise InvalidType(f"pad: {name} must be integers of at least {minimum}, but is {value!r}.")
    return tuple(map(tuple, table[:ndim].tolist()))


def _margin(x: Variable, axis: int, is_after: bool, width: int, mode: str, option: Any) -> Variable:
    """One margin of a ramp or a statistic. `option` is its end value, or its stat_length."""
    count = 1 if mode == "linear_ramp" else option
    nearest = at(x, axis, slice(-count, None) if is_after else slice(count))
    if mode != "linear_ramp":
        shape = (*x.shape[:axis], width, *x.shape[axis + 1 :])
        return broadcast_to(_STATISTICS[mode](nearest, axis), shape)
    with x.device.create_context():
        steps = padding.ramp(underlying_array(x), width)
        steps = basic.reshape(steps, (width, *[1] * (x.ndim - axis - 1)))
    margin = (nearest - option) * steps + option
    return flip(margin, axis) if is_after else margin


def _with_computed_margins(x: Variable, widths: Pairs, mode: str, options: Pairs) -> Variable:
    y = cast(x, working_dtype(x.dtype))
    for axis in range(x.ndim):
        before, after = (
            [_margin(y, axis, is_after, width, mode, option)] if width else []
            for is_after, width, option in zip(
                (False, True), widths[axis], options[axis], strict=True
            )
        )
        y = concat([*before, y, *after], axis) if before or after else y
    return cast(y, x.dtype)


def pad(
    x: Operand,
    pad_width: ArrayLike,
    mode: str,
    *,
    constant_values: ArrayLike | None = None,
    reflect_type: str | None = None,
    end_values: ArrayLike | None = None,
    stat_length: ArrayLike | None = None,
    **unknown: Any,
) -> Variable:
    """Add margins to `x`, as `np.pad` does. Their gradient goes to the elements they came from.

    `pad_width` is a number, a pair (before, after), or a pair for each axis. So are the keywords
    that take numbers. The modes, and the keyword that each takes, are:

    - 'constant': `constant_values`, by default 0. 'empty' gives zeros too.
    - 'edge' and 'wrap'.
    - 'reflect' and 'symmetric': `reflect_type`, 'even' (the default) or 'odd'.
    - 'linear_ramp': `end_values`, by default 0.
    - 'maximum', 'minimum', 'mean' and 'median': `stat_length`, by default the whole axis.
    """
    x = any_input("pad", "x", x)
    if callable(mode):
        raise InvalidType(
            "pad: mode cannot be a function, since what it writes has no known gradient. "
            "Compute the margins as Variables, and join them with concat."
        )
    check_choice("pad", "mode", mode, *_KEYWORD_OF_MODE)
    keywords = {
        "constant_values": constant_values,
        "reflect_type": reflect_type,
        "end_values": end_values,
        "stat_length": stat_length,
    }
    option = keywords.pop(_KEYWORD_OF_MODE[mode] or "", None)
    if unused := [*(name for name, value in keywords.items() if value is not None), *unknown]:
        raise InvalidType(f"pad: mode {mode!r} takes no {' or '.join(unused)}.")
    widths = _pairs("pad_width", pad_width, x, minimum=0)

    if mode in ("constant", "empty"):
        values = _pairs("constant_values", 0 if option is None else option, x)
        for value in set(sum(values, ())):
            check_fill("pad", "constant_values", value, x)
        return PadConstant(widths, values).apply((x,))[0]
    if any(length == 0 and any(pair) for length, pair in zip(x.shape, widths, strict=True)):
        raise InvalidType(f"pad: mode {mode!r} cannot extend an empty axis (x: {x.shape}).")
    if mode == "linear_ramp":
        options = _pairs("end_values", 0 if option is None else option, x)
    elif mode in _STATISTICS:
        options = _pairs("stat_length", sys.maxsize if option is None else option, x, 1)
    else:
        check_choice("pad", "reflect_type", option or "even", "even", "odd")
        return Extend(widths, mode, option == "odd").apply((x,))[0]
    return _with_computed_margins(inexact_input("pad", "x", x), widths, mode, options)

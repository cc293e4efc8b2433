"""The planners of convolution, which choose among the depthwise, Winograd and direct methods."""

from __future__ import annotations

import math

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, working_dtype
from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.common.windows import Window
from chainer_lite.kernels.convolution import depthwise_on_numba as depthwise
from chainer_lite.kernels.convolution import direct_on_numba as direct
from chainer_lite.kernels.convolution import winograd_on_numba as winograd
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.planned import planned
from chainer_lite.kernels.cpu.plans import Plan
from chainer_lite.kernels.reductions.reduction_on_numba import wide_sum

_MOST_WORK_PER_USEFUL_WORK = 3


def _check_dtypes(*operands: MemRef | None) -> None:
    if {working_dtype(x.dtype) for x in operands if x} not in ({FLOAT32}, {FLOAT64}):
        raise Unplannable


def _is_mostly_padding(window: Window) -> bool:
    """The direct adjoint runs each tap at each input position, even where no window puts it."""
    useful = math.prod(window.stride) * math.prod(window.out_size)
    return math.prod(window.in_size) > _MOST_WORK_PER_USEFUL_WORK * useful


@planned
def convolve(
    plan: Plan, x: MemRef, W: MemRef, b: MemRef | None, window: Window, groups: int
) -> MemRef:
    _check_dtypes(x, W, b)
    if 1 < groups == x.shape[1] == W.shape[0]:
        y = depthwise.convolve(plan, x, W, b, window, is_adjoint=False)
    elif winograd.suits(x, W.shape[0], window, groups, W.is_constant):
        y = winograd.convolve(plan, x, W, b, window, is_adjoint=False)
    else:
        y = direct.convolve(plan, x, W, b, window, groups)
    return arrays.cast(plan, y, x.dtype)


@planned
def deconvolve(
    plan: Plan, y: MemRef, W: MemRef, b: MemRef | None, window: Window, groups: int
) -> MemRef:
    _check_dtypes(y, W, b)
    if 1 < groups == y.shape[1] and W.shape[1] == 1:
        x = depthwise.convolve(plan, y, W, b, window, is_adjoint=True)
    elif _is_mostly_padding(window):
        raise Unplannable
    elif winograd.suits(y, W.shape[1], window, groups, W.is_constant):
        x = winograd.convolve(plan, y, W, b, window, is_adjoint=True)
    else:
        x = direct.deconvolve(plan, y, W, b, window, groups)
    return arrays.cast(plan, x, y.dtype)


@planned
def weight_gradient(plan: Plan, x: MemRef, y: MemRef, window: Window, groups: int) -> MemRef:
    _check_dtypes(x, y)
    shape = y.shape[1], x.shape[1] // groups, *window.ksize
    if 1 < groups == x.shape[1] == y.shape[1]:
        by_filter = depthwise.weight_gradient(plan, x, y, window)
    else:
        if winograd.suits(x, y.shape[1], window, groups):
            sums = winograd.weight_sums(plan, x, y, window)
        else:
            sums = direct.weight_sums(plan, x, y, window, groups)
        total = sums if sums.shape[0] == 1 else wide_sum(plan, sums, (0,))
        by_filter = arrays.reshape(plan, total, (-1, shape[0])).swapped()
    return arrays.reshape(plan, arrays.copy(plan, by_filter, x.dtype), shape)

"""Max pooling. Its derivatives move values to and from the winning tap of each window."""

from __future__ import annotations

from typing import Literal, overload

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import as_a_larger_batch
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted, residual
from chainer_lite.autograd.variable import Operand, Variable, new_variable
from chainer_lite.backends.arrays import Array, WindowSize
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.windows import sliding_window, spatial_input
from chainer_lite.kernels import pooling
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common.windows import Window


class MaxPooling(FusedOp):
    """The maximum of each window. Its derivatives need only the winning taps, so x is not kept.

    Those are a residual, because a node with one output is the faster in both passes.
    """

    window: Window
    indexes: Array = residual(init=False)

    def compute(self, x: Array) -> Array:
        y, self.indexes = pooling.max_pool(x, self.window)
        return y

    def decomposition(self, x: Variable) -> Variable:
        return MaxPoolingWithTaps(self.window).of(x)

    def vjp(self, wanted: Wanted, gy: Array) -> Gradients:
        return (pooling.place(gy, self.indexes, self.window),)

    def vjp_on_variables(self, wanted: Wanted, *gys: Variable | None) -> Gradients:
        taps = new_variable(self.indexes, False)
        return [None if gy is None else Place(self.window).of(gy, taps) for gy in gys]

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        return Pick(self.window).apply((tangents[0], new_variable(self.indexes, False)))

    def scratch_size(self) -> int:
        return 0


class MaxPoolingWithTaps(Op):
    """The maximum of each window, and as a second output the tap that holds it."""

    window: Window

    _retained_outputs = (1,)
    makes_new_gradients = True
    batch = as_a_larger_batch

    def compute(self, x: Array) -> tuple[Array, Array]:
        return pooling.max_pool(x, self.window)

    def vjp(self, wanted: Wanted, gy: Operand, _: None, taps: Operand) -> Gradients:
        return (Place(self.window).of(gy, taps),)

    def jvp(self, tangents: Tangents, taps: Variable) -> RuleResult:
        return Pick(self.window).of(tangents[0], taps), None


class _AtTaps(LinearOp):
    window: Window

    _retained_inputs = (1,)
    makes_new_gradients = True
    batch = as_a_larger_batch


class Place(_AtTaps):
    """Zeros, with each value added at the given tap of its window."""

    def compute(self, y: Array, taps: Array) -> Array:
        return pooling.place(y, taps, self.window)

    def vjp(self, wanted: Wanted, gx: Operand, taps: Operand) -> Gradients:
        return Pick(self.window).of(gx, taps), None


class Pick(_AtTaps):
    """The value at the given tap of each window."""

    def compute(self, x: Array, taps: Array) -> Array:
        return pooling.pick(x, taps, self.window)

    def vjp(self, wanted: Wanted, gy: Operand, taps: Operand) -> Gradients:
        return Place(self.window).of(gy, taps), None


def _max_pooling(
    op: str,
    ndim: int | None,
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None,
    pad: WindowSize,
    cover_all: bool,
    return_indices: bool,
) -> Variable | tuple[Variable, Array]:
    x = spatial_input(op, x, ndim)
    stride = ksize if stride is None else stride
    window = sliding_window(op, x.shape[2:], ksize, stride, pad, 1, cover_all)
    if not return_indices:
        return MaxPooling(window).apply((x,))[0]
    y, taps = MaxPoolingWithTaps(window).apply((x,))
    dtype = np.dtype(np.int64 if x.xp is np else np.int32)
    indices = without_gradient(basic.cast, taps, dtype, lift=stackwise)
    return y, indices if is_batched(indices) else active_tracer().expose(indices)


@overload
def max_pooling_2d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = ...,
    pad: WindowSize = ...,
    cover_all: bool = ...,
    return_indices: Literal[False] = ...,
) -> Variable: ...
@overload
def max_pooling_2d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = ...,
    pad: WindowSize = ...,
    cover_all: bool = ...,
    return_indices: bool = ...,
) -> Variable | tuple[Variable, Array]: ...
def max_pooling_2d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Variable | tuple[Variable, Array]:
    """The maximum of each window of x, (batch, channels, height, width).

    `stride` defaults to `ksize`. With `cover_all`, windows may overhang at the end so that every
    pixel is used. The first maximum in a window gets the gradient. `return_indices` also returns
    an array of its row-major positions within the windows.

    ```python
    x = np.arange(8, dtype=np.float32).reshape(1, 1, 2, 4)
    assert F.max_pooling_2d(x, 2).array.tolist() == [[[[5, 7]]]]
    ```
    """
    return _max_pooling("max_pooling_2d", 2, x, ksize, stride, pad, cover_all, return_indices)


@overload
def max_pooling_1d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = ...,
    pad: WindowSize = ...,
    cover_all: bool = ...,
    return_indices: Literal[False] = ...,
) -> Variable: ...
@overload
def max_pooling_1d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = ...,
    pad: WindowSize = ...,
    cover_all: bool = ...,
    return_indices: bool = ...,
) -> Variable | tuple[Variable, Array]: ...
def max_pooling_1d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Variable | tuple[Variable, Array]:
    """`max_pooling_2d` for sequences, (batch, channels, length)."""
    return _max_pooling("max_pooling_1d", 1, x, ksize, stride, pad, cover_all, return_indices)


@overload
def max_pooling_3d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = ...,
    pad: WindowSize = ...,
    cover_all: bool = ...,
    return_indices: Literal[False] = ...,
) -> Variable: ...
@overload
def max_pooling_3d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = ...,
    pad: WindowSize = ...,
    cover_all: bool = ...,
    return_indices: bool = ...,
) -> Variable | tuple[Variable, Array]: ...
def max_pooling_3d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Variable | tuple[Variable, Array]:
    """`max_pooling_2d` for volumes, (batch, channels, depth, height, width)."""
    return _max_pooling("max_pooling_3d", 3, x, ksize, stride, pad, cover_all, return_indices)


@overload
def max_pooling_nd(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = ...,
    pad: WindowSize = ...,
    cover_all: bool = ...,
    return_indices: Literal[False] = ...,
) -> Variable: ...
@overload
def max_pooling_nd(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = ...,
    pad: WindowSize = ...,
    cover_all: bool = ...,
    return_indices: bool = ...,
) -> Variable | tuple[Variable, Array]: ...
def max_pooling_nd(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Variable | tuple[Variable, Array]:
    """`max_pooling_2d` for any number of spatial axes, (batch, channels, *spatial)."""
    return _max_pooling("max_pooling_nd", None, x, ksize, stride, pad, cover_all, return_indices)

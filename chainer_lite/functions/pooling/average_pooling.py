"""Average pooling, and its adjoint."""

from __future__ import annotations

from chainer_lite.autograd.batching.rules import as_a_larger_batch
from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, WindowSize
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.windows import sliding_window, spatial_input
from chainer_lite.kernels import pooling
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common.windows import Window


class _Scaled(LinearOp):
    window: Window
    scale: float

    makes_new_gradients = True
    batch = as_a_larger_batch


class AveragePooling(_Scaled):
    def compute(self, x: Array) -> Array:
        return pooling.sum_pool(x, self.window, self.scale)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Unpooling(self.window, self.scale).of(gy),)


class Unpooling(_Scaled):
    def compute(self, y: Array) -> Array:
        return pooling.spread(y, self.window, self.scale)

    def vjp(self, wanted: Wanted, gx: Operand) -> Gradients:
        return (AveragePooling(self.window, self.scale).of(gx),)


def _average_pooling(
    op: str,
    ndim: int | None,
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None,
    pad: WindowSize,
    pad_value: int | None,
) -> Variable:
    x = spatial_input(op, x, ndim)
    check_choice(op, "pad_value", pad_value, 0, None)
    stride = ksize if stride is None else stride
    window = sliding_window(op, x.shape[2:], ksize, stride, pad, 1, cover_all=False)
    if pad_value is not None or not any(window.pad):
        return AveragePooling(window, 1 / window.taps).apply((x,))[0]
    wide = working_dtype(x.dtype)
    ones = basic.full((1, 1, *window.in_size), 1, wide, x.device)
    (sums,), (counts,) = (AveragePooling(window, 1).apply((a,)) for a in (cast(x, wide), ones))
    return cast(sums / counts, x.dtype)


def average_pooling_2d(
    x: Operand, ksize: WindowSize, stride: WindowSize | None = None, pad: WindowSize = 0
) -> Variable:
    """The mean of each window of x, (batch, channels, height, width).

    `stride` defaults to `ksize`. Padding counts as zeros. A length n becomes
    `(n + 2 * pad - ksize) // stride + 1`.

    ```python
    x = np.arange(8, dtype=np.float32).reshape(1, 1, 2, 4)
    assert F.average_pooling_2d(x, 2).array.tolist() == [[[[2.5, 4.5]]]]
    ```
    """
    return _average_pooling("average_pooling_2d", 2, x, ksize, stride, pad, 0)


def average_pooling_1d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    pad_value: int | None = 0,
) -> Variable:
    """`average_pooling_nd` for sequences, (batch, channels, length)."""
    return _average_pooling("average_pooling_1d", 1, x, ksize, stride, pad, pad_value)


def average_pooling_3d(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    pad_value: int | None = 0,
) -> Variable:
    """`average_pooling_nd` for volumes, (batch, channels, depth, height, width)."""
    return _average_pooling("average_pooling_3d", 3, x, ksize, stride, pad, pad_value)


def average_pooling_nd(
    x: Operand,
    ksize: WindowSize,
    stride: WindowSize | None = None,
    pad: WindowSize = 0,
    pad_value: int | None = 0,
) -> Variable:
    """The mean of each window of x, (batch, channels, *spatial).

    `stride` defaults to `ksize`. Padding counts as zeros, or is left out of the mean if
    `pad_value` is None. A window that holds only padding then gives NaN.
    """
    return _average_pooling("average_pooling_nd", None, x, ksize, stride, pad, pad_value)

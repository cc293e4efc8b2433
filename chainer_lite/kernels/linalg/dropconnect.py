"""Products with a weight matrix of which a mask keeps some elements.

`scale * sum(y[e, o] * W[o, i] * x[e, i] * mask[e, o, i])` is linear in each of y, W and x. Its
gradient in y is the layer's output, and those in x and W are the layer's gradients. A mask that
all examples share lacks the axis e. All arrays may have the same further axes in front, as a stack.
"""

from __future__ import annotations

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.kernels.linalg.matmul import product
from chainer_lite.kernels.registry import PURE, RANDOM, kernel

X, WEIGHTS, Y = "ei", "oi", "eo"  # each operand's axes
_DRAWS_AT_ONCE = 1 << 22


@kernel(RANDOM, "numpy cupy")
def draw_mask(x: Array, shape: Shape, ratio: float) -> Array:
    """Booleans on the device of x, each false with probability `ratio`."""
    xp = array_module(x)
    mask = xp.empty(shape, bool)
    for start in range(0, mask.size, _DRAWS_AT_ONCE):  # the draws are larger than the mask
        part = mask.reshape(-1)[start : start + _DRAWS_AT_ONCE]
        draws = xp.random.random_sample(part.size, *([] if xp is np else ["f"]))
        xp.greater_equal(draws, ratio, out=part)
    return mask


def others(operand: str) -> tuple[str, ...]:
    return tuple([other for other in (X, WEIGHTS, Y) if other != operand])


@kernel(PURE, "numpy numba cupy")
def masked_product(result: str, a: Array, b: Array, mask: Array, scale: float) -> Array:
    """The gradient in the operand `result`, given `others(result)` as a and b."""
    total = (_shared if mask.ndim == a.ndim else _by_example)(result, a, b, mask)
    total *= scale
    return total.astype(a.dtype, copy=False)


def _shared(result: str, a: Array, b: Array, mask: Array) -> Array:
    a, b = upcast(a), upcast(b)
    if result == WEIGHTS:
        return product(b.swapaxes(-1, -2), a) * mask
    return product(a, (b * mask).swapaxes(-1, -2)) if result == Y else product(b, a * mask)


def _by_example(result: str, a: Array, b: Array, mask: Array) -> Array:
    """Neither backend makes an array as large as the mask."""
    of_a, of_b = others(result)
    if isinstance(a, np.ndarray):
        subscripts = f"...{of_a},...{of_b},...eoi->...{result}"
        return np.einsum(subscripts, upcast(a), upcast(b), upcast(mask))
    xp = array_module(a)
    lacks = {Y: mask.ndim - 1, X: mask.ndim - 2, WEIGHTS: mask.ndim - 3}
    a_lacks, b_lacks, summed = lacks[of_a], lacks[of_b], lacks[result]
    total = xp.empty(mask.shape[:summed] + mask.shape[summed + 1 :], working_dtype(a.dtype))
    multiply_and_sum = cuda.reduce(
        "T u, T v, M mask", "W y", "W(u) * W(v) * W(mask)", "a + b", "y = a", "0", "masked_product"
    )
    operands = (xp.expand_dims(a, a_lacks), xp.expand_dims(b, b_lacks), mask)
    return multiply_and_sum(*operands, total, axis=summed)

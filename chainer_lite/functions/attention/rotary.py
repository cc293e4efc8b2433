"""Rotary position embedding (Su et al. 2021)."""

from __future__ import annotations

import numpy as np

from chainer_lite.autograd.batched import is_batched, underlying_array
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import as_integer, float_input, integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.ops.shaping import aligned, batch_size, reshape, spread_to
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.promotion import Autocast
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.attention import rotary as kernels

_OP = "rotary_embedding"


class RotaryEmbedding(LinearOp):
    """Turns pairs of features of x by angles, given their cosines and sines, which broadcast."""

    interleaved: bool
    backwards: bool = False

    _autocast = Autocast.NOTHING
    _retained_inputs = (1, 2)
    makes_new_gradients = True

    def compute(self, x: Array, cos: Array, sin: Array) -> Array:
        return kernels.rotate(x, cos, sin, self.interleaved, self.backwards)

    def vjp(self, wanted: Wanted, gy: Operand, cos: Operand, sin: Operand) -> Gradients:
        return RotaryEmbedding(self.interleaved, not self.backwards).of(gy, cos, sin), None, None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        x, cos, sin = aligned(inputs, axes)
        if axes[0] is None:
            x = spread_to(x, (batch_size(inputs, axes), *x.shape))
        return self.fresh().apply((x, cos, sin))


def _checked_positions(value: Operand, x: Variable) -> Variable:
    """The positions, shaped to broadcast to x without its last axis."""
    positions, length = integer_input(_OP, "positions", value), x.shape[-2]
    by_example = [(1, length), (len(x), length)] if x.ndim > 2 else []
    if positions.shape not in [(length,), *by_example]:
        raise InvalidType(
            f"{_OP}: positions must have shape (length,), or (batch, length) if x has a batch "
            f"(x: {x.shape}, positions: {positions.shape})."
        )
    if positions.ndim == 1:
        return positions
    return reshape(positions, (len(positions), *[1] * (x.ndim - 3), length))


def rotary_embedding(
    x: Operand,
    positions: Operand | None = None,
    *,
    offset: int | Array = 0,
    base: float = 10000.0,
    interleaved: bool = False,
) -> Variable:
    """Turn pair i of the features of x, (..., length, size), by `position * base ** (-2i / size)`.

    The product of a query and a key so turned depends only on the distance between them.
    `positions` are integers, (length,) or (batch, length), and count from 0 by default. `offset` is
    added to them: give it the length of a cache. Pair i is the features i and `i + size // 2`, as
    in GPT-NeoX, or 2i and 2i + 1 if `interleaved`, as in the paper.
    """
    x, base = float_input(_OP, "x", x), as_number(_OP, "base", base)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise InvalidType(
            f"{_OP}: x must have shape (..., length, size) with an even size, but has {x.shape}."
        )
    if not base > 0:
        raise InvalidType(f"{_OP}: base must be positive, but is {base}.")
    is_on_host = isinstance(offset, np.ndarray) and offset.ndim == 0 and offset.dtype.kind in "iu"
    if not is_on_host:  # which stays an array, so that a replay can follow it
        offset = as_integer(_OP, "offset", offset)
    if positions is not None:
        positions = _checked_positions(positions, x)
    # The kernel reads no numbers of x, so the examples of a vmap can share the angles.
    like = underlying_array(x) if is_batched(x) else x.array
    with device_context(_OP, (like, positions)):
        cos, sin = without_gradient(
            kernels.cosines_and_sines, like, positions, offset, base, lift=stackwise
        )
    return RotaryEmbedding(bool(interleaved)).apply((x, cos, sin))[0]

"""Rotary position embedding (Su et al. 2021)."""

from __future__ import annotations

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import as_integer, float_input, integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.attention import rotary as kernels

_OP = "rotary_embedding"


class RotaryEmbedding(Op):
    makes_new_gradients = True

    def __init__(self, cos: Array, sin: Array, interleaved: bool, backwards: bool = False) -> None:
        self.cos = cos
        self.sin = sin
        self.interleaved = interleaved
        self.backwards = backwards

    def compute(self, x: Array) -> Array:
        return kernels.rotate(x, self.cos, self.sin, self.interleaved, self.backwards)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (RotaryEmbedding(self.cos, self.sin, self.interleaved, not self.backwards).of(gy),)


def _checked_positions(value: Operand, x: Variable) -> Array:
    positions, length = integer_input(_OP, "positions", value), x.shape[-2]
    by_example = [(1, length), (len(x), length)] if x.ndim > 2 else []
    if positions.shape not in [(length,), *by_example]:
        raise InvalidType(
            f"{_OP}: positions must have shape (length,), or (batch, length) if x has a batch "
            f"(x: {x.shape}, positions: {positions.shape})."
        )
    return positions.array


def rotary_embedding(
    x: Operand,
    positions: Operand = None,
    *,
    offset: int = 0,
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
    offset = as_integer(_OP, "offset", offset)
    if positions is not None:
        positions = _checked_positions(positions, x)
    with device_context(_OP, (x.array, positions)):
        cos, sin = kernels.cosines_and_sines(x.array, positions, offset, base)
    return RotaryEmbedding(cos, sin, bool(interleaved)).apply((x,))[0]

"""Moving each group of channels in a direction of its own."""

from __future__ import annotations

import itertools

from chainer_lite.autograd.batching.rules import as_a_larger_batch
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, WindowSize
from chainer_lite.functions.windows import per_axis, spatial_input
from chainer_lite.kernels.convolution.shift import Moves, shift_groups


class Shift(LinearOp):
    moves: Moves

    makes_new_gradients = True
    batch = as_a_larger_batch

    def compute(self, x: Array) -> Array:
        return shift_groups(x, self.moves)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Shift(tuple([(-down, -right) for down, right in self.moves])).of(gy),)


def shift(x: Operand, ksize: WindowSize = 3, dilate: WindowSize = 1) -> Variable:
    """Move groups of channels of x, (batch, channels, height, width), and fill in zeros.

    There is an equal group for each tap of a window of odd size `ksize`. It moves by that tap's
    offset from the centre, times `dilate`. The taps go in row-major order, except that the centre
    trades places with the last. So the last group stays put, as do any channels left over.
    """
    x = spatial_input("shift", x, 2)
    ksize, dilate = per_axis("shift", "ksize", ksize, 2), per_axis("shift", "dilate", dilate, 2)
    if not all(k % 2 for k in ksize):
        raise InvalidType(f"shift: ksize must be odd, but is {ksize}.")
    if x.shape[1] < ksize[0] * ksize[1]:
        raise InvalidType(f"shift: x needs a channel for each tap (x: {x.shape}, ksize: {ksize}).")
    down, right = ([(i - k // 2) * d for i in range(k)] for k, d in zip(ksize, dilate, strict=True))
    moves = list(itertools.product(down, right))
    centre = len(moves) // 2
    moves[centre], moves[-1] = moves[-1], moves[centre]
    return Shift(tuple(moves)).apply((x,))[0]

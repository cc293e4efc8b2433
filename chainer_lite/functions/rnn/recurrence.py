"""One layer of a recurrent network, in one direction, as a single op over all time steps."""

from __future__ import annotations

from typing import ClassVar

from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import Gradients, Wanted, residual
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.functions.activation.pointwise import relu, sigmoid, tanh
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.connection.linear import linear
from chainer_lite.functions.rnn.gates import remember, side_by_side
from chainer_lite.functions.sequences import first_rows, unpack, with_rest
from chainer_lite.kernels.recurrent import cells, sequence

States = tuple[Variable, ...]


class Recurrence(FusedOp):
    """One layer in one direction, over time steps whose batches have the given `sizes`.

    It takes the packed and projected input, the W and b that project h, and the initial states.
    It returns every step's h, packed, and then the final states.
    """

    sizes: Shape
    reverse: bool
    history: tuple[tuple[Array, ...], ...] = residual()  # each step's states and gates

    cell: ClassVar[cells.Cell]
    _retained_inputs = tuple(range(4))

    def step(self, x: Variable, lateral: Variable, states: States) -> States:
        """`cell.step`, on Variables."""
        raise NotImplementedError

    def compute(self, x: Array, W: Array, b: Array, *states: Array) -> tuple[Array, ...]:
        outputs, self.history = sequence.run(self.cell, self.sizes, self.reverse, x, W, b, states)
        return outputs

    def vjp(self, wanted: Wanted, *operands: Array) -> Gradients:
        count = len(self.outputs)
        x, W, _, *states = operands[count:]
        shapes = [(len(x), W.shape[1]), *(state.shape for state in states)]
        ghs, *gstates = [
            zeros(shape, x) if given is None else given
            for given, shape in zip(operands[:count], shapes, strict=True)
        ]
        return sequence.run_back(
            self.cell, self.sizes, self.reverse, W, self.history, ghs, tuple(gstates)
        )

    def decomposition(self, x: Variable, W: Variable, b: Variable, *states: Variable) -> States:
        order, hs = -1 if self.reverse else 1, []
        for step in unpack(x, self.sizes)[::order]:
            active = tuple([first_rows(state, len(step)) for state in states])
            new = self.step(step, linear(active[0], W, b), active)
            hs.append(new[0])
            states = tuple(map(with_rest, new, states))
        return concat(hs[::order], 0), *states


class NStepRNNTanh(Recurrence):
    cell = cells.TANH

    def step(self, x: Variable, lateral: Variable, states: States) -> States:
        return (tanh(x + lateral),)


class NStepRNNReLU(Recurrence):
    cell = cells.RELU

    def step(self, x: Variable, lateral: Variable, states: States) -> States:
        return (relu(x + lateral),)


class NStepGRU(Recurrence):
    cell = cells.GRU

    def step(self, x: Variable, lateral: Variable, states: States) -> States:
        (xr, xz, xn), (hr, hz, hn) = side_by_side(x, 3), side_by_side(lateral, 3)
        r, z = sigmoid(xr + hr), sigmoid(xz + hz)
        return ((1 - z) * tanh(xn + r * hn) + z * states[0],)


class NStepLSTM(Recurrence):
    cell = cells.LSTM
    _retained_inputs = (0, 1, 2, 3, 4)

    def step(self, x: Variable, lateral: Variable, states: States) -> States:
        i, f, a, o = side_by_side(x + lateral, 4)
        c, h = remember(a, i, o, [(states[1], f)])
        return h, c

"""LSTMs with peepholes and with zoneout."""

from __future__ import annotations

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.activation.pointwise import sigmoid, tanh
from chainer_lite.functions.array.joining import separate
from chainer_lite.functions.noise.zoneout import zoneout
from chainer_lite.functions.rnn.lstm import lstm
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.rnn.lstm import LSTMCell
from chainer_lite.links.rnn.state import Stateful


class _StatefulLSTM(LSTMCell, Stateful):
    _state_names = ("c", "h")
    c: Variable | None

    def __init__(self, in_size: int | None, out_size: int) -> None:
        super().__init__(out_size)
        with self.init_scope():
            self.upward = Linear(in_size, 4 * out_size)
            self.lateral = Linear(out_size, 4 * out_size, nobias=True)


class StatefulPeepholeLSTM(_StatefulLSTM):
    """An `LSTM` whose gates also see the cell (Gers and Schmidhuber 2000).

    The input and forget gates add `peep_i` and `peep_f` of the old cell, and the output gate adds
    `peep_o` of the new one. All biases start at zero, and the batch cannot shrink.
    """

    def __init__(self, in_size: int | None, out_size: int) -> None:
        super().__init__(in_size, out_size)
        with self.init_scope():
            self.peep_i = Linear(out_size, out_size, nobias=True)
            self.peep_f = Linear(out_size, out_size, nobias=True)
            self.peep_o = Linear(out_size, out_size, nobias=True)

    def forward(self, x: Operand) -> Variable:
        """Take a step, and return the new `h`."""
        x = self._input("x", x)
        gates = self._gates(self.h, x)
        a, i, f, o = separate(reshape(gates, (len(gates), self.state_size, 4)), 2)
        c = self._state_or_zeros("c", self.c, x)
        c = tanh(a) * sigmoid(i + self.peep_i(c)) + c * sigmoid(f + self.peep_f(c))
        h = tanh(c) * sigmoid(o + self.peep_o(c))
        self.c, self.h = c, h
        return h


class StatefulZoneoutLSTM(_StatefulLSTM):
    """An `LSTM` in which, during training, units keep their old values (Krueger et al. 2017).

    `c_ratio` and `h_ratio` are the chances of that for `c` and for `h`. All biases start at zero,
    and the batch cannot shrink.
    """

    def __init__(
        self, in_size: int | None, out_size: int, c_ratio: float = 0.5, h_ratio: float = 0.5
    ) -> None:
        if not (0 <= c_ratio <= 1 and 0 <= h_ratio <= 1):
            raise InvalidType(
                "StatefulZoneoutLSTM: c_ratio and h_ratio must be from 0 to 1, "
                f"but are {c_ratio} and {h_ratio}."
            )
        super().__init__(in_size, out_size)
        self.c_ratio = c_ratio
        self.h_ratio = h_ratio

    def set_state(self, c: Operand | None, h: Operand | None) -> None:
        """Go on from these states, each (batch, out_size). Gradients flow back into them."""
        self._set_states(c=c, h=h)

    def forward(self, x: Operand) -> Variable:
        """Take a step, and return the new `h`."""
        x = self._input("x", x)
        old_c, old_h = self._state_or_zeros("c", self.c, x), self._state_or_zeros("h", self.h, x)
        c, h = lstm(old_c, self._gates(self.h, x))
        self.c, self.h = zoneout(old_c, c, self.c_ratio), zoneout(old_h, h, self.h_ratio)
        return self.h

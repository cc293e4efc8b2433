"""Long short-term memory, one step at a time."""

from __future__ import annotations

from typing import Any, cast

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.functions.connection.linear import count_features
from chainer_lite.functions.rnn.lstm import lstm
from chainer_lite.functions.sequences import first_rows, with_rest
from chainer_lite.initializers.base import Initializer, generate_array
from chainer_lite.initializers.fixed import One, Zero, as_initializer
from chainer_lite.initializers.random import LeCunNormal
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.rnn.state import Cell, Stateful, zero_state
from chainer_lite.model.parameter import Parameter


class _ByQuarters(Initializer):
    """Fills each quarter of a matrix's rows on its own."""

    def __init__(self, initializer: Any) -> None:
        super().__init__()
        self._initializer = as_initializer(initializer, LeCunNormal())

    def fill_quarter(self, W: Array, quarter: int) -> None:
        rows = len(W) // 4
        self._initializer(W[quarter * rows : (quarter + 1) * rows])

    def __call__(self, array: Array) -> None:
        for quarter in range(4):
            self.fill_quarter(array, quarter)


class _GateBiases(Initializer):
    """Fills the interleaved biases of the gates a, i, f and o, each as shape (1, units, 1)."""

    def __init__(self, bias: Any, forget_bias: Any) -> None:
        super().__init__()
        bias, forget_bias = (b.reshape(1, -1, 1) if is_array(b) else b for b in (bias, forget_bias))
        usual = as_initializer(bias, Zero())
        self._initializers = (usual, usual, as_initializer(forget_bias, One()), usual)

    def __call__(self, array: Array) -> None:
        gates = array.reshape(1, -1, 4)
        for gate, initializer in enumerate(self._initializers):
            initializer(gates[:, :, gate : gate + 1])


class LSTMCell(Cell):
    """The part that all LSTMs along a chain share."""

    upward: Linear
    lateral: Linear

    def _gates(self, h: Operand | None, x: Variable) -> Variable:
        """The inputs of the four gates, interleaved."""
        gates: Variable = self.upward(x)
        if h is not None:
            gates = gates + self.lateral(self._state("h", h, x))
        return gates


class LSTMBase(LSTMCell):
    """The parameters of `LSTM` and `StatelessLSTM`."""

    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        lateral_init: Any = None,
        upward_init: Any = None,
        bias_init: Any = None,
        forget_bias_init: Any = None,
    ) -> None:
        if out_size is None:
            in_size, out_size = None, in_size
        if out_size is None:
            raise TypeError(f"{type(self).__name__} needs an out_size.")
        super().__init__(out_size)
        with self.init_scope():
            self.upward = Linear(None, 4 * out_size)
            self.lateral = Linear(out_size, 4 * out_size, nobias=True, initialW=0)
        self.upward.in_size = in_size
        self.upward.W.initializer = _ByQuarters(upward_init)
        self.lateral.W.initializer = _ByQuarters(lateral_init)
        self._bias.initializer = _GateBiases(bias_init, forget_bias_init)
        if in_size is not None:
            self._initialize_params(in_size)

    @property
    def _bias(self) -> Parameter:
        return cast(Parameter, self.upward.b)

    def _initialize_params(self, in_size: int) -> None:
        """Fill what is still zero, in the order that gives Chainer's values for a seed."""
        upward, b = self.upward.W, self._bias
        shape = (4 * self.state_size, in_size)
        with self.device.create_context():
            upward.array = generate_array(Zero(), shape, self.xp, b.dtype, self.device)
            matrices = [W for W in (self.lateral.W, upward) if not W.array.any()]
            for quarter in range(4):
                for W in matrices:
                    W.initializer.fill_quarter(W.array, quarter)
            if not b.array.any():
                b.initializer(b.array)

    def _step(self, c: Operand | None, h: Operand | None, x: Variable) -> tuple[Variable, Variable]:
        W = vars(self.upward).get("W")  # an adapter hides the attribute
        if isinstance(W, Parameter) and not W.is_initialized:
            self._initialize_params(count_features(x, 1))
        gates = self._gates(h, x)
        return lstm(zero_state(x, len(x), self.state_size) if c is None else c, gates)


class StatelessLSTM(LSTMBase):
    """`functions.lstm(c, upward(x) + lateral(h))`. The parameters are as for `LSTM`."""

    def forward(
        self, c: Operand | None, h: Operand | None, x: Operand
    ) -> tuple[Variable, Variable]:
        """Return the next c and h. A state that is None counts as zero."""
        return self._step(c, h, self._input("x", x))


class LSTM(LSTMBase, Stateful):
    """An LSTM that keeps its cell `c` and output `h` from call to call, until `reset_state`.

    `LSTM(out_size)` and `LSTM(None, out_size)` take `in_size` from the first input, and are all
    zeros until then. `upward_init` and `lateral_init` fill each of the four blocks of `out_size`
    rows, by default with LeCunNormal. The forget gate's bias starts at one, and the others at zero.
    """

    _state_names = ("c", "h")
    c: Variable | None

    def set_state(self, c: Operand | None, h: Operand | None) -> None:
        """Go on from these states, each (batch, out_size). Gradients flow back into them."""
        self._set_states(c=c, h=h)

    def forward(self, x: Operand) -> Variable:
        """Take a step and return h.

        The batch may shrink as sequences end, if they are sorted longest first. The states of the
        ended ones stay in the last rows of `c` and `h`.
        """
        x = self._input("x", x)
        if self.h is None:
            self.c, self.h = self._step(self.c, None, x)
            return self.h
        previous = self._state("h", self.h)
        if len(x) > len(previous):
            raise self._batch_mismatch("h", previous, x)
        self.c, h = self._step(self.c, first_rows(previous, len(x)), x)
        self.h = with_rest(h, previous)
        return h

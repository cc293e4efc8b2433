"""Stacked recurrent networks that run over whole sequences."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.rnn import n_step
from chainer_lite.links.rnn.stacked import NStepRNNBase


class _WithOneState(NStepRNNBase):
    n_cells = 1

    def forward(self, hx: Operand | None, xs: Iterable[Operand]) -> tuple[Variable, list[Variable]]:
        """Return hy and ys. The shapes are as in `NStepLSTM.forward`."""
        hy, ys = self._run(xs, hx=hx)
        return hy, ys


class _WithTwoStates(NStepRNNBase):
    n_cells = 2

    def forward(
        self, hx: Operand | None, cx: Operand | None, xs: Iterable[Operand]
    ) -> tuple[Variable, Variable, list[Variable]]:
        """Return hy and cy, the states after each sequence, and ys, the last layer's outputs.

        `xs[i]` is a sequence of shape (steps, in_size). They may differ in length, in any order.
        `ys[i]` is (steps, directions * out_size). A state is (n_layers * directions, len(xs),
        out_size), and None counts as zero. Of a state for more sequences, the first are used.
        """
        hy, cy, ys = self._run(xs, hx=hx, cx=cx)
        return hy, cy, ys


class NStepLSTM(_WithTwoStates):
    """Layers of LSTMs, as in `functions.n_step_lstm`, over a list of sequences.

    `dropout` applies between the layers, in training. If `in_size` is None it comes from the first
    input. `initialW` fills each gate's matrix, by default with LeCunNormal. Biases start at zero.
    """

    n_weights = 8

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        return n_step.n_step_lstm(*args)


class NStepBiLSTM(_WithTwoStates):
    """`NStepLSTM` in both directions of time."""

    n_weights = 8
    use_bi_direction = True

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        return n_step.n_step_bilstm(*args)


class NStepGRU(_WithOneState):
    """Like `NStepLSTM`, with the units of `functions.n_step_gru`."""

    n_weights = 6

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        return n_step.n_step_gru(*args)


class NStepBiGRU(_WithOneState):
    """`NStepGRU` in both directions of time."""

    n_weights = 6
    use_bi_direction = True

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        return n_step.n_step_bigru(*args)


class NStepRNNTanh(_WithOneState):
    """Like `NStepLSTM`, with the units `h = tanh(w0 x + b0 + w1 h + b1)`."""

    n_weights = 2

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        return n_step.n_step_rnn(*args)


class NStepBiRNNTanh(_WithOneState):
    """`NStepRNNTanh` in both directions of time."""

    n_weights = 2
    use_bi_direction = True

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        return n_step.n_step_birnn(*args)


class NStepRNNReLU(_WithOneState):
    """Like `NStepLSTM`, with the units `h = relu(w0 x + b0 + w1 h + b1)`."""

    n_weights = 2

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        return n_step.n_step_rnn(*args, activation="relu")  # type: ignore[misc]


class NStepBiRNNReLU(_WithOneState):
    """`NStepRNNReLU` in both directions of time."""

    n_weights = 2
    use_bi_direction = True

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        return n_step.n_step_birnn(*args, activation="relu")  # type: ignore[misc]

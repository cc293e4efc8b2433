"""Stacked recurrent networks that run over whole sequences."""

from __future__ import annotations

from collections.abc import Sequence

from chainer_lite.autograd.checks import check_choice
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.rnn.layers import Parameters, run_layers
from chainer_lite.functions.rnn.recurrence import (
    NStepGRU,
    NStepLSTM,
    NStepRNNReLU,
    NStepRNNTanh,
    Recurrence,
)

_Outputs = tuple[Variable, ...]  # one for each time step


def _plain(op: str, activation: str) -> type[Recurrence]:
    check_choice(op, "activation", activation, "tanh", "relu")
    return NStepRNNTanh if activation == "tanh" else NStepRNNReLU


def n_step_rnn(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    ws: Parameters,
    bs: Parameters,
    xs: Sequence[Operand],
    activation: str = "tanh",
) -> tuple[Variable, _Outputs]:
    """Layers of `h = activation(W0 x + b0 + W1 h + b1)`, with 'tanh' or 'relu'. Returns hy and ys.

    `xs[t]` is (batch, features), and `ys[t]` is the last layer's h for it. Sequences of different
    lengths go longest first, so that the batch shrinks as they end. hx is (n_layers, batch, units),
    and hy holds each sequence's last h in that shape. `ws[layer]` lists the matrices, (units,
    features) for x and (units, units) for h, and `bs[layer]` their biases, of which any may be
    None. Further axes of a step count as features. In training, dropout applies to the input of
    each layer but the first.
    """
    op = "n_step_rnn"
    return run_layers(
        op, _plain(op, activation), 1, n_layers, dropout_ratio, {"hx": hx}, ws, bs, xs
    )


def n_step_birnn(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    ws: Parameters,
    bs: Parameters,
    xs: Sequence[Operand],
    activation: str = "tanh",
) -> tuple[Variable, _Outputs]:
    """`n_step_rnn` in both directions of time.

    hx, ws and bs have two entries for each layer: forward, then backward. A layer's output joins
    the two h, so it has `2 * units` features.
    """
    op = "n_step_birnn"
    return run_layers(
        op, _plain(op, activation), 2, n_layers, dropout_ratio, {"hx": hx}, ws, bs, xs
    )


def n_step_gru(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    ws: Parameters,
    bs: Parameters,
    xs: Sequence[Operand],
) -> tuple[Variable, _Outputs]:
    """`n_step_rnn` with gated recurrent units (Cho et al. 2014), which have six W and six b.

    r = sigmoid(W0 x + b0 + W3 h + b3)
    z = sigmoid(W1 x + b1 + W4 h + b4)
    h = (1 - z) * tanh(W2 x + b2 + r * (W5 h + b5)) + z * h
    """
    return run_layers("n_step_gru", NStepGRU, 1, n_layers, dropout_ratio, {"hx": hx}, ws, bs, xs)


def n_step_bigru(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    ws: Parameters,
    bs: Parameters,
    xs: Sequence[Operand],
) -> tuple[Variable, _Outputs]:
    """`n_step_gru` in both directions of time, laid out as in `n_step_birnn`."""
    return run_layers("n_step_bigru", NStepGRU, 2, n_layers, dropout_ratio, {"hx": hx}, ws, bs, xs)


def n_step_lstm(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    cx: Operand,
    ws: Parameters,
    bs: Parameters,
    xs: Sequence[Operand],
) -> tuple[Variable, Variable, _Outputs]:
    """`n_step_rnn` with the units of `lstm`. Returns hy, cy and ys; cx and cy are shaped like hx.

    A layer has eight W and eight b. The first four project x to the gates i, f, a and o, in that
    order, and the other four project h.
    """
    states = {"hx": hx, "cx": cx}
    return run_layers("n_step_lstm", NStepLSTM, 1, n_layers, dropout_ratio, states, ws, bs, xs)


def n_step_bilstm(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    cx: Operand,
    ws: Parameters,
    bs: Parameters,
    xs: Sequence[Operand],
) -> tuple[Variable, Variable, _Outputs]:
    """`n_step_lstm` in both directions of time, laid out as in `n_step_birnn`."""
    states = {"hx": hx, "cx": cx}
    return run_layers("n_step_bilstm", NStepLSTM, 2, n_layers, dropout_ratio, states, ws, bs, xs)

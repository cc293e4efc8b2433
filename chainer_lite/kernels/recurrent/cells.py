"""The cells that the loop over time can run. Their gates lie side by side along axis 1."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.elementwise.formula import Formula
from chainer_lite.kernels.recurrent import gates

Arrays = tuple[Array, ...]
# The gradient that reaches h directly, if any, and those of the other states.
StateGradients = tuple[Array | None, *tuple[Array, ...]]


class Cell:
    """One step of a recurrent network, and its gradient.

    The states are h and maybe more. `x` and `lateral` are the input and h, each projected.
    """

    gate_count = 1
    sums_projections = True  # if so, `lateral` includes x, and the two have the same gradient

    def step(self, x: Array, lateral: Array, states: Arrays) -> tuple[Arrays, Arrays]:
        """Return the new states, and what `step_back` needs. `lateral` may be overwritten."""
        raise NotImplementedError

    def step_back(
        self, gx: Array, glateral: Array, gstates: Arrays, saved: Arrays
    ) -> StateGradients:
        """Fill in gx and glateral, and return the old states' gradients but for lateral's part."""
        raise NotImplementedError

    def split(self, x: Array) -> list[Array]:
        units = x.shape[1] // self.gate_count
        return [x[:, gate * units : (gate + 1) * units] for gate in range(self.gate_count)]


class PlainCell(Cell):
    def __init__(self, activation: Formula, gradient: Formula) -> None:
        self._activation = activation
        self._gradient = gradient

    def step(self, x: Array, lateral: Array, states: Arrays) -> tuple[Arrays, Arrays]:
        states = self._activation.evaluate((lateral,))
        return states, states

    def step_back(
        self, gx: Array, glateral: Array, gstates: Arrays, saved: Arrays
    ) -> StateGradients:
        self._gradient.update((gx, *gstates, *saved), ())
        return (None,)


class GRUCell(Cell):
    """The gates are reset, update and candidate."""

    gate_count = 3
    sums_projections = False

    @np.errstate(over="ignore")
    def step(self, x: Array, lateral: Array, states: Arrays) -> tuple[Arrays, Arrays]:
        hr, hz, hn = self.split(lateral)
        h, *saved = gates.gru_step.evaluate((*states, *self.split(x), hr, hz, hn))
        return (h,), (*states, hn, *saved)

    def step_back(
        self, gx: Array, glateral: Array, gstates: Arrays, saved: Arrays
    ) -> StateGradients:
        gh = array_module(gx).empty_like(gstates[0])
        results = (gh, *self.split(gx), *self.split(glateral))
        gates.gru_gradient.update((*results, *gstates, *saved), ())
        return (gh,)


class LSTMCell(Cell):
    """The gates are input, forget, candidate and output. The states are h and c."""

    gate_count = 4

    @np.errstate(over="ignore")
    def step(self, x: Array, lateral: Array, states: Arrays) -> tuple[Arrays, Arrays]:
        i, f, a, o = self.split(lateral)
        h, c, *saved = gates.lstm_step.evaluate((states[1], a, i, f, o))
        return (h, c), (states[1], *saved)

    def step_back(
        self, gx: Array, glateral: Array, gstates: Arrays, saved: Arrays
    ) -> StateGradients:
        gc = array_module(gx).empty_like(gstates[1])
        gi, gf, ga, go = self.split(gx)
        gates.lstm_gradient.update((gc, ga, gi, gf, go, *gstates, *saved), ())
        return None, gc


TANH = PlainCell(gates.tanh_step, gates.tanh_gradient)
RELU = PlainCell(gates.relu_step, gates.relu_gradient)
GRU = GRUCell()
LSTM = LSTMCell()

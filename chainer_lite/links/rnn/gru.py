"""Gated recurrent units, and the minimal ones that have a single gate."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.activation.pointwise import sigmoid, tanh
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.math.arithmetic import linear_interpolate
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.rnn.state import Cell, Stateful


class _KeepsOutput(Stateful):
    """A cell whose only state is its last output."""

    def _step(self, h: Operand | None, x: Variable) -> Variable:
        raise NotImplementedError

    def set_state(self, h: Operand | None) -> None:
        """Go on from this state of shape (batch, out_size). Gradients flow back into it."""
        self._set_states(h=h)

    def forward(self, x: Operand) -> Variable:
        """Take a step, and return the new `h`."""
        self.h = self._step(self.h, self._input("x", x))
        return self.h


class GRUBase(Cell):
    """The parameters of `StatelessGRU` and `StatefulGRU`."""

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        init: Any = None,
        inner_init: Any = None,
        bias_init: Any = None,
    ) -> None:
        def project(size: int | None, initialW: Any) -> Linear:
            return Linear(size, out_size, initialW=initialW, initial_bias=bias_init)

        super().__init__(out_size)
        with self.init_scope():
            self.W_r, self.U_r = project(in_size, init), project(out_size, inner_init)
            self.W_z, self.U_z = project(in_size, init), project(out_size, inner_init)
            self.W, self.U = project(in_size, init), project(out_size, inner_init)

    def _step(self, h: Operand | None, x: Variable) -> Variable:
        if h is None:
            return sigmoid(self.W_z(x)) * tanh(self.W(x))
        h = self._state("h", h, x)
        r = sigmoid(self.W_r(x) + self.U_r(h))
        z = sigmoid(self.W_z(x) + self.U_z(h))
        return linear_interpolate(z, tanh(self.W(x) + self.U(r * h)), h)


class StatelessGRU(GRUBase):
    """A gated recurrent unit (Cho et al. 2014), made of six Linear links:

    r = sigmoid(W_r(x) + U_r(h))
    z = sigmoid(W_z(x) + U_z(h))
    h = z * tanh(W(x) + U(r * h)) + (1 - z) * h

    `init` initializes the W links, `inner_init` the U links, and `bias_init` all six biases.
    """

    def forward(self, h: Operand | None, x: Operand) -> Variable:
        """Return the next h. If h is None the U links are left out, and so are their biases."""
        return self._step(h, self._input("x", x))


class StatefulGRU(GRUBase, _KeepsOutput):
    """A `StatelessGRU` that keeps `h` from call to call, until `reset_state` makes it None."""

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        init: Any = None,
        inner_init: Any = None,
        bias_init: Any = 0,
    ) -> None:
        super().__init__(in_size, out_size, init, inner_init, bias_init)


class GRU(StatefulGRU):
    """Another name for `StatefulGRU`."""


class MGUBase(Cell):
    """The parameters of `StatelessMGU` and `StatefulMGU`."""

    def __init__(self, n_inputs: int | None, n_units: int) -> None:
        super().__init__(n_units)
        joined = None if n_inputs is None else n_units + n_inputs
        with self.init_scope():
            self.W_f = Linear(joined, n_units)
            self.W_h = Linear(joined, n_units)

    def _step(self, h: Operand | None, x: Variable) -> Variable:
        h = self._state_or_zeros("h", h, x)
        f = sigmoid(self.W_f(concat([h, x])))
        return linear_interpolate(f, tanh(self.W_h(concat([f * h, x]))), h)


class StatelessMGU(MGUBase):
    """A minimal gated unit (Zhou et al. 2016), made of two Linear links:

    f = sigmoid(W_f(concat([h, x])))
    h = f * tanh(W_h(concat([f * h, x]))) + (1 - f) * h
    """

    def forward(self, h: Operand | None, x: Operand) -> Variable:
        """Return the next h. None counts as zero."""
        return self._step(h, self._input("x", x))


class StatefulMGU(MGUBase, _KeepsOutput):
    """A `StatelessMGU` that keeps `h` from call to call, until `reset_state` makes it None."""

    def __init__(self, in_size: int | None, out_size: int) -> None:
        super().__init__(in_size, out_size)

"""LSTMs that join the states of a node's children (Tai et al. 2015)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import broadcast_to
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.array.joining import concat, split_axis
from chainer_lite.functions.rnn.lstm import tree_lstm
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.rnn.state import Cell, zero_state

_Outputs = Sequence[Variable | None]  # the h of each child


class _TreeLSTM(Cell):
    def __init__(self, in_size: int | None, out_size: int, gates: int) -> None:
        super().__init__(out_size)
        self.in_size = in_size
        with self.init_scope():
            self.W_x = Linear(in_size, gates * out_size)

    def _add_children(self, from_x: Variable, hs: _Outputs) -> Variable:
        """The inputs of the gates, laid out for `tree_lstm`."""
        raise NotImplementedError

    def _step(
        self, cs: Sequence[Operand | None], hs: Sequence[Operand | None], x: Operand | None
    ) -> tuple[Variable, Variable]:
        cells, outputs = self._states("c", cs), self._states("h", hs)
        if x is not None:
            from_x = self.W_x(self._input("x", x))
        elif given := [state for state in cells + outputs if state is not None]:
            from_x = broadcast_to(cast(Variable, self.W_x.b), (len(given[0]), self.W_x.out_size))
        else:
            raise InvalidType(f"{type(self).__name__}: x and all the children's states are None.")
        gates = self._add_children(from_x, outputs)
        zeros = zero_state(gates, len(gates), self.state_size)
        return tree_lstm(*[zeros if c is None else c for c in cells], gates)

    def _states(self, letter: str, values: Sequence[Operand | None]) -> list[Variable | None]:
        return [
            None if value is None else self._state(f"{letter}{number}", value)
            for number, value in enumerate(values, 1)
        ]


class ChildSumTreeLSTM(_TreeLSTM):
    """An LSTM unit for a node with any number of children, whose order does not matter.

    The gates a, i and o see the sum of the children's h, through `W_h_aio`. Each child's forget
    gate sees that child's h, through `W_h_f`.
    """

    def __init__(self, in_size: int | None, out_size: int) -> None:
        super().__init__(in_size, out_size, gates=4)
        with self.init_scope():
            self.W_h_aio = Linear(out_size, 3 * out_size, nobias=True)
            self.W_h_f = Linear(out_size, out_size, nobias=True)

    def _add_children(self, from_x: Variable, hs: _Outputs) -> Variable:
        aio, f = split_axis(from_x, [3 * self.state_size], 1)
        if given := [h for h in hs if h is not None]:
            aio = aio + self.W_h_aio(sum(given[1:], given[0]))
        return concat([aio, *(f if h is None else f + self.W_h_f(h) for h in hs)])

    def forward(self, *cshsx: Operand) -> tuple[Variable, Variable]:
        """Take `c1, ..., cn, h1, ..., hn, x`, and return the node's c and h. None is zero."""
        if len(cshsx) % 2 == 0:
            raise InvalidType(
                "ChildSumTreeLSTM: it takes a c for each child, an h for each, and then x, "
                f"but got {len(cshsx)} inputs."
            )
        states = cshsx[:-1] or (None, None)  # a leaf is like a node with one empty child
        count = len(states) // 2
        return self._step(states[:count], states[count:], cshsx[-1])


class NaryTreeLSTM(_TreeLSTM):
    """An LSTM unit for a node with `n_ary` ordered children (as in Bowman et al. 2016).

    Every gate sees x through `W_x`, and the children's h through `W_h1`, `W_h2` and so on.
    """

    def __init__(self, in_size: int | None, out_size: int, n_ary: int = 2) -> None:
        if n_ary < 1:
            raise InvalidType(f"NaryTreeLSTM: n_ary must be at least 1, but is {n_ary}.")
        super().__init__(in_size, out_size, gates=3 + n_ary)
        self.n_ary = n_ary
        for number in range(1, n_ary + 1):
            self.add_link(f"W_h{number}", Linear(out_size, (3 + n_ary) * out_size, nobias=True))

    def _add_children(self, from_x: Variable, hs: _Outputs) -> Variable:
        terms = [self[f"W_h{number}"](h) for number, h in enumerate(hs, 1) if h is not None]
        return sum(terms, from_x)

    def forward(self, *cshsx: Operand) -> tuple[Variable, Variable]:
        """Take `c1, ..., cn, h1, ..., hn, x`, and return the node's c and h. None is zero."""
        if len(cshsx) != 2 * self.n_ary + 1:
            raise InvalidType(
                f"NaryTreeLSTM: with n_ary={self.n_ary} it takes a c for each child, an h for "
                f"each, and then x: {2 * self.n_ary + 1} inputs, not {len(cshsx)}."
            )
        return self._step(cshsx[: self.n_ary], cshsx[self.n_ary : -1], cshsx[-1])

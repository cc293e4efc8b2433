"""The gates of recurrent cells, as ops that can be differentiated to any order."""

from __future__ import annotations

from collections.abc import Iterable

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.ops.joining import Split
from chainer_lite.autograd.variable import Variable
from chainer_lite.formulas import Expr, m


class GatedTanh(Elementwise):
    @staticmethod
    def value(x: Expr, gate: Expr) -> Expr:
        return m.tanh(x) * m.sigmoid(gate)


class AddGated(Elementwise):
    @staticmethod
    def value(total: Expr, x: Expr, gate: Expr) -> Expr:
        return total + x * m.sigmoid(gate)


def remember(
    a: Variable, i: Variable, o: Variable, memories: Iterable[tuple[Variable, Variable]]
) -> tuple[Variable, Variable]:
    """The c and h of an LSTM unit. Each memory is a further term of c, with its gate."""
    (c,) = GatedTanh().apply((a, i))
    for memory, gate in memories:
        (c,) = AddGated().apply((c, memory, gate))
    return c, GatedTanh().apply((c, o))[0]


def side_by_side(x: Variable, count: int) -> tuple[Variable, ...]:
    """The gates of x, each of which is one stretch of axis 1."""
    units = x.shape[1] // count
    return Split(tuple([gate * units for gate in range(count + 1)]), 1).apply((x,))

"""The layer of neural tensor networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.connection.bilinear import bilinear
from chainer_lite.initializers.fixed import Zero, as_initializer
from chainer_lite.initializers.random import _get_initializer
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


class Bilinear(Link):
    """`functions.bilinear`, with W of shape (left_size, right_size, out_size).

    `initial_bias` has the initial values of V1, V2 and b, which `nobias` leaves out. By default b
    is zero and the others are LeCunNormal.
    """

    def __init__(
        self,
        left_size: int,
        right_size: int,
        out_size: int,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Sequence[Any] | None = None,
    ) -> None:
        super().__init__()
        self.in_sizes = (left_size, right_size)
        self.nobias = nobias
        with self.init_scope():
            self.W = Parameter(_get_initializer(initialW), (left_size, right_size, out_size))
        if nobias:
            return
        initial = (None, None, None) if initial_bias is None else initial_bias
        if not isinstance(initial, tuple | list) or len(initial) != 3:
            raise ValueError("Bilinear: initial_bias must be None, or a tuple for V1, V2 and b.")
        with self.init_scope():
            self.V1 = Parameter(_get_initializer(initial[0]), (left_size, out_size))
            self.V2 = Parameter(_get_initializer(initial[1]), (right_size, out_size))
            self.b = Parameter(as_initializer(initial[2], Zero()), out_size)

    def forward(self, e1: Operand, e2: Operand) -> Variable:
        """From (batch, left_size) and (batch, right_size) to (batch, out_size)."""
        linear_terms = () if self.nobias else (self.V1, self.V2, self.b)
        return bilinear(e1, e2, self.W, *linear_terms)

    def zero_grads(self) -> None:
        """An older name of `zerograds`."""
        self.zerograds()

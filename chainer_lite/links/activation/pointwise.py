"""Activations whose shape is learned."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import ShapeLike
from chainer_lite.functions.activation.pointwise import swish
from chainer_lite.functions.activation.rectifiers import prelu
from chainer_lite.initializers.fixed import One, as_initializer
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


class PReLU(Link):
    """`functions.prelu`, with the slopes W. By default all elements share one."""

    def __init__(self, shape: ShapeLike = (), init: Any = 0.25) -> None:
        super().__init__()
        with self.init_scope():
            self.W = Parameter(init, shape)

    def forward(self, x: Operand) -> Variable:
        """The axes of W line up with those of x after the first."""
        return prelu(x, self.W)


class Swish(Link):
    """`functions.swish`. If `beta_shape` is None, it is that of one example of the first input."""

    def __init__(self, beta_shape: ShapeLike | None, beta_init: Any = 1.0) -> None:
        super().__init__()
        with self.init_scope():
            self.beta = Parameter(as_initializer(beta_init, One()))
        if beta_shape is not None:
            self._initialize_params(beta_shape)

    def _initialize_params(self, beta_shape: ShapeLike) -> None:
        self.beta.initialize(beta_shape)

    def forward(self, x: Operand) -> Variable:
        """The axes of beta line up with those of x after the first."""
        if self.beta._array is None:
            self._initialize_params(float_input("swish", "x", x).shape[1:])
        return swish(x, self.beta)

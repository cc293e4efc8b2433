"""Layers that scale or shift each element."""

from __future__ import annotations

from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import ShapeLike
from chainer_lite.functions.math.arithmetic import bias, scale
from chainer_lite.model.chain import Chain
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


def _operands(link: Link, name: str, xs: tuple[Operand, ...]) -> tuple[Operand, Operand]:
    """x, and the link's parameter `name` or else the second input."""
    own = (getattr(link, name),) if hasattr(link, name) else ()
    if len(xs) + len(own) != 2:
        takes = f"has its own {name}, so it takes only x" if own else f"takes x and {name}"
        raise InvalidType(f"{type(link).__name__}: this link {takes}, but got {len(xs)} input(s).")
    x, other = xs + own
    return x, other


class Bias(Link):
    """`functions.bias` with b of this shape, which starts at zero.

    Without `shape` there is no attribute b, and the bias is the second input.
    """

    def __init__(self, axis: int = 1, shape: ShapeLike | None = None) -> None:
        super().__init__()
        self.axis = axis
        if shape is not None:
            with self.init_scope():
                self.b = Parameter(0, shape)

    def forward(self, *xs: Operand) -> Variable:
        """Take x, and then the bias if the link has no b."""
        return bias(*_operands(self, "b", xs), self.axis)


class Scale(Chain):
    """`functions.scale` with W, which starts at 1, and then with `bias_term` the link `bias`.

    Without `W_shape` there is no attribute W, and the scale is the second input. Only then is
    `bias_shape` used: otherwise the bias has the shape of W.
    """

    def __init__(
        self,
        axis: int = 1,
        W_shape: ShapeLike | None = None,
        bias_term: bool = False,
        bias_shape: ShapeLike | None = None,
    ) -> None:
        if bias_term and W_shape is None and bias_shape is None:
            raise ValueError("Scale: bias_term needs a W_shape or a bias_shape.")
        super().__init__()
        self.axis = axis
        with self.init_scope():
            if W_shape is not None:
                self.W = Parameter(1, W_shape)
            if bias_term:
                self.bias = Bias(axis, bias_shape if W_shape is None else W_shape)

    def forward(self, *xs: Operand) -> Variable:
        """Take x, and then the scale if the link has no W."""
        y = scale(*_operands(self, "W", xs), self.axis)
        return self.bias(y) if hasattr(self, "bias") else y

"""A link around one parameter."""

from __future__ import annotations

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.functions.array.axes import identity
from chainer_lite.model import parameter
from chainer_lite.model.link import Link


class Parameter(Link):
    """Makes `array` itself the parameter W, and returns that when called."""

    def __init__(self, array: Array) -> None:
        if not is_array(array):
            raise TypeError(f"The link Parameter needs an array, not a {type(array).__name__}.")
        super().__init__()
        with self.init_scope():
            self.W = parameter.Parameter(array)
        self.to_device(self.W.device)

    def forward(self, volatile: object = "off") -> Variable:
        """`volatile` is inert."""
        y: Variable = identity(self.W)
        return y

"""What the links with a weight `W` and a bias `b` share."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import as_integers, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand
from chainer_lite.initializers.fixed import Zero, as_initializer
from chainer_lite.initializers.random import _get_initializer
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


def group_size(op: str, noun: str, count: int, groups: int) -> int:
    count, groups = as_integers(op, f"the numbers of {noun} and groups", (count, groups))
    if groups < 1 or count % groups:
        raise InvalidType(f"{op}: {count} {noun} cannot be divided into {groups} groups.")
    return count // groups


class Layer(Link):
    """A link with a weight W and a bias b, which start out uninitialized. `nobias` makes b None.

    A subclass that knows both shapes initializes W first, so that a seed gives Chainer's values.
    """

    W: Parameter
    b: Parameter | None

    def __init__(self, nobias: bool, initialW: Any, initial_bias: Any) -> None:
        super().__init__()
        with self.init_scope():
            self.W = Parameter(_get_initializer(initialW))
            self.b = None if nobias else Parameter(as_initializer(initial_bias, Zero()))

    def _initialize_bias(self, shape: Any) -> None:
        if self.b is not None:
            self.b.initialize(shape)

    def _adopt(self, W: Operand, b: Operand | None) -> None:
        """Take copies of given arrays as the parameters, and move to their device."""
        op = f"{type(self).__name__}.from_params"
        weight = float_input(op, "W", W)
        self.to_device(weight.device)
        self.W.array = weight.array.copy()
        if self.b is None:
            if b is not None:
                raise InvalidType(f"{op}: b was given together with nobias=True.")
            return
        bias = self.b.array if b is None else float_input(op, "b", b).array
        if bias.shape != self.b.shape:
            raise InvalidType(f"{op}: b must have shape {self.b.shape}, not {bias.shape}.")
        self.b.array = self.device.send(bias).astype(weight.dtype)

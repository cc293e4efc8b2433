"""The maxout layer (Goodfellow et al. 2013)."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Shape, is_array
from chainer_lite.functions.activation.rectifiers import maxout
from chainer_lite.links.connection.linear import Linear
from chainer_lite.model.chain import Chain


def _with_pools_joined(name: str, initial: Any, pools: Shape, ndim: int) -> Any:
    if not is_array(initial) or initial.ndim == 0:
        return initial
    if initial.ndim != ndim or initial.shape[:2] != pools:
        raise ValueError(
            f"Maxout: {name} must have {ndim} axes and start with (out_size, pool_size), which is "
            f"{pools}, but has shape {initial.shape}."
        )
    return initial.reshape(pools[0] * pools[1], *initial.shape[2:])


class Maxout(Chain):
    """Each output is the largest of `pool_size` neighbouring outputs of the link `linear`.

    As arrays, `initialW` is (out_size, pool_size, in_size) and `initial_bias` is
    (out_size, pool_size). If `initial_bias` is None there is no bias.
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        pool_size: int,
        initialW: Any = None,
        initial_bias: Any = 0,
    ) -> None:
        super().__init__()
        self.out_size = out_size
        self.pool_size = pool_size
        W = _with_pools_joined("initialW", initialW, (out_size, pool_size), 3)
        b = _with_pools_joined("initial_bias", initial_bias, (out_size, pool_size), 2)
        with self.init_scope():
            self.linear = Linear(in_size, out_size * pool_size, b is None, W, b)

    def forward(self, x: Operand) -> Variable:
        """From x, (batch, in_size), to (batch, out_size)."""
        return maxout(self.linear(x), self.pool_size)

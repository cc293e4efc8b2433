"""A fully connected layer that drops weights at random."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.connection.dropconnect import simplified_dropconnect
from chainer_lite.functions.operands import as_rows
from chainer_lite.links.connection.layer import Layer


class SimplifiedDropconnect(Layer):
    """`functions.simplified_dropconnect`, with the parameters of a `Linear`.

    If `in_size` is None it comes from the first input.
    """

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        ratio: float = 0.5,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__(nobias, initialW, initial_bias)
        self.out_size = out_size
        self.ratio = ratio
        if in_size is not None:
            self._initialize_params(in_size)
        self._initialize_bias(out_size)

    def _initialize_params(self, in_size: int) -> None:
        self.W.initialize((self.out_size, in_size))

    def forward(
        self,
        x: Operand,
        train: bool = True,
        mask: Operand | None = None,
        use_batchwise_mask: bool = True,
    ) -> Variable:
        """Only `train=False` stops the dropping: `config.train` is not consulted."""
        if self.W._array is None:
            self._initialize_params(as_rows("simplified_dropconnect", "x", x).shape[1])
        return simplified_dropconnect(
            x, self.W, self.b, self.ratio, train, mask, use_batchwise_mask
        )

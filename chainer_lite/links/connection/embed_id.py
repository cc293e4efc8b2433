"""A table of embeddings."""

from __future__ import annotations

from typing import Any, Self

from chainer_lite.autograd.checks import check_ndim, float_input
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.connection.embed_id import embed_id
from chainer_lite.initializers.fixed import Constant, as_initializer
from chainer_lite.initializers.random import Normal
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


class EmbedID(Link):
    """`functions.embed_id`, with W of shape (in_size, out_size): by default standard normal."""

    ignore_label: int | None = None

    def __init__(
        self, in_size: int, out_size: int, initialW: Any = None, ignore_label: int | None = None
    ) -> None:
        super().__init__()
        self.ignore_label = ignore_label
        with self.init_scope():
            self.W = Parameter(as_initializer(initialW, Normal(1.0)), (in_size, out_size))

    @classmethod
    def from_params(cls, W: Operand, ignore_label: int | None = None) -> Self:
        """Make the link from a copy of this table."""
        table = float_input("EmbedID.from_params", "W", W)
        check_ndim("EmbedID.from_params", "W", table, 2, "(in_size, out_size)")
        link = cls(len(table), table.shape[1], Constant(table.array, table.dtype), ignore_label)
        return link.to_device(table.device)

    def forward(self, x: Operand) -> Variable:
        """The row of W for each integer in x: (*x.shape, out_size)."""
        return embed_id(x, self.W, self.ignore_label)

"""The highway layer (Srivastava et al. 2015)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.checks import check_ndim, float_input
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.activation.pointwise import relu, sigmoid
from chainer_lite.functions.math.arithmetic import linear_interpolate
from chainer_lite.links.connection.linear import Linear
from chainer_lite.model.chain import Chain


class Highway(Chain):
    """`t * activate(plain(x)) + (1 - t) * x`, where the gate t is `sigmoid(transform(x))`.

    Both are `Linear` links. The gate's bias starts at -1, so that at first most of x passes.
    """

    def __init__(
        self,
        in_out_size: int,
        nobias: bool = False,
        activate: Callable[[Variable], Variable] = relu,
        init_Wh: Any = None,
        init_Wt: Any = None,
        init_bh: Any = None,
        init_bt: Any = -1,
    ) -> None:
        super().__init__()
        self.activate = activate
        with self.init_scope():
            self.plain = Linear(in_out_size, in_out_size, nobias, init_Wh, init_bh)
            self.transform = Linear(in_out_size, in_out_size, nobias, init_Wt, init_bt)

    def forward(self, x: Operand) -> Variable:
        """x and the result are (batch, in_out_size)."""
        x = float_input("Highway", "x", x)
        check_ndim("Highway", "x", x, 2, "(batch, in_out_size)")
        activated = self.activate(self.plain(x))
        return linear_interpolate(sigmoid(self.transform(x)), activated, x)

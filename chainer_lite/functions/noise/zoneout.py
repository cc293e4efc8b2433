"""Zoneout (Krueger et al. 2017)."""

from __future__ import annotations

from chainer_lite.autograd.batching.constants import drawn, stackwise
from chainer_lite.autograd.checks import any_input, float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.configuration import config
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.operands import as_number, spread_over
from chainer_lite.kernels.random.draws import keep_mask


class Zoneout(Elementwise):
    @staticmethod
    def value(x: Expr, h: Expr, keep: Expr) -> Expr:
        return m.where(keep > 0, x, h)


def zoneout(h: Operand, x: Operand, ratio: float = 0.5) -> Variable:
    """Replace each element of x, with probability `ratio`, by that of the previous state h.

    When `config.train` is false, x passes unchanged.
    """
    ratio = as_number("zoneout", "ratio", ratio)
    if not 0 <= ratio <= 1:
        raise InvalidType(f"zoneout: ratio must be from 0 to 1, but is {ratio}.")
    if not config.train:
        return any_input("zoneout", "x", x)
    x = float_input("zoneout", "x", x)
    h = spread_over("zoneout", x, "h", h)
    with x.device.create_context():
        keep = drawn(keep_mask, x, ratio, lift=stackwise)
    return Zoneout().apply((x, h, keep))[0]

"""Hooks that add the gradient of a penalty on the weights."""

from __future__ import annotations

from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.optimizer_hooks.base import FormulaHook


@formula
def _weight_decay(grad: Expr, param: Expr, *, rate: Expr) -> Expr:
    return grad + rate * param


class WeightDecay(FormulaHook):
    """L2 regularization: adds `rate * param` to the gradient."""

    name = "WeightDecay"
    _formula = _weight_decay

    def __init__(self, rate: float) -> None:
        self.rate = rate


@formula
def _lasso(grad: Expr, param: Expr, *, rate: Expr) -> Expr:
    return grad + rate * m.sign(param)


class Lasso(FormulaHook):
    """L1 regularization: adds `rate * sign(param)` to the gradient."""

    name = "Lasso"
    _formula = _lasso

    def __init__(self, rate: float) -> None:
        self.rate = rate

"""Hooks that add the gradient of a penalty on the weights."""

from __future__ import annotations

from typing import Any

from chainer_lite.core.variable import Variable
from chainer_lite.kernels.formulas import Term, formula, m
from chainer_lite.optimizer_hooks.base import ParameterHook


@formula
def _weight_decay(grad: Term, param: Term, *, rate: Term) -> Term:
    return grad + rate * param


class WeightDecay(ParameterHook):
    """L2 regularization: adds `rate * param` to the gradient."""

    name = "WeightDecay"

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def _change(self, rule: Any, param: Variable) -> None:
        self._apply(_weight_decay, param.grad, param.array)


@formula
def _lasso(grad: Term, param: Term, *, rate: Term) -> Term:
    return grad + rate * m.sign(param)


class Lasso(ParameterHook):
    """L1 regularization: adds `rate * sign(param)` to the gradient."""

    name = "Lasso"

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def _change(self, rule: Any, param: Variable) -> None:
        self._apply(_lasso, param.grad, param.array)

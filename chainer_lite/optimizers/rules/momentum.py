"""Stochastic gradient descent with momentum."""

from __future__ import annotations

from chainer_lite.formulas import Expr
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.optimizers.hyperparameter import Hyperparameter
from chainer_lite.optimizers.rules.formula_method import FormulaMethod
from chainer_lite.optimizers.rules.formula_rule import FormulaRule


class _MomentumRule(FormulaRule):
    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, momentum=momentum)


@formula
def _momentum_sgd(
    param: Expr, v: Expr, grad: Expr, *, lr: Expr, momentum: Expr
) -> tuple[Expr, ...]:
    v = momentum * v - lr * grad
    return param + v, v


class MomentumSGDRule(_MomentumRule):
    """The update rule of `MomentumSGD`. Its state is the velocity `v`."""

    _formula = _momentum_sgd


class MomentumSGD(FormulaMethod, rule=MomentumSGDRule):
    """Stochastic gradient descent with classical momentum.

        v = momentum * v - lr * grad
        param += v

    The state starts at zero.
    """

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum


@formula
def _corrected_momentum_sgd(
    param: Expr, v: Expr, grad: Expr, *, lr: Expr, momentum: Expr
) -> tuple[Expr, ...]:
    v = momentum * v - grad
    return param + lr * v, v


class CorrectedMomentumSGDRule(_MomentumRule):
    """The update rule of `CorrectedMomentumSGD`. Its state is the velocity `v`."""

    _formula = _corrected_momentum_sgd


class CorrectedMomentumSGD(FormulaMethod, rule=CorrectedMomentumSGDRule):
    """Momentum whose velocity leaves out `lr`, so a new `lr` acts at once (Goyal et al. 2017).

        v = momentum * v - grad
        param += lr * v

    The state starts at zero.
    """

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum


@formula
def _nesterov_ag(param: Expr, v: Expr, grad: Expr, *, lr: Expr, momentum: Expr) -> tuple[Expr, ...]:
    v = momentum * v - lr * grad
    return param + momentum * momentum * v - (1 + momentum) * lr * grad, v


class NesterovAGRule(_MomentumRule):
    """The update rule of `NesterovAG`. Its state is the velocity `v`."""

    _formula = _nesterov_ag


class NesterovAG(FormulaMethod, rule=NesterovAGRule):
    """Nesterov's accelerated gradient, in the form of Bengio et al. 2012.

        v = momentum * v - lr * grad
        param += momentum**2 * v - (1 + momentum) * lr * grad

    The state starts at zero.
    """

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum

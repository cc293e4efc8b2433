"""Stochastic gradient descent with momentum."""

from __future__ import annotations

from chainer_lite.kernels.formulas import Term, formula
from chainer_lite.optimizers.formula_rule import FormulaRule
from chainer_lite.optimizers.hyperparameter import (
    Hyperparameter,
    HyperparameterProxy,
    hyperparameter,
)
from chainer_lite.optimizers.optimizer import GradientMethod


@formula
def _momentum_sgd(
    param: Term, v: Term, grad: Term, *, lr: Term, momentum: Term
) -> tuple[Term, ...]:
    v = momentum * v - lr * grad
    return param + v, v


class MomentumSGDRule(FormulaRule):
    """The update rule of `MomentumSGD`. Its state is the velocity `v`."""

    _formula = _momentum_sgd
    _defaults = hyperparameter(lr=0.01, momentum=0.9)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, momentum=momentum)


class MomentumSGD(GradientMethod):
    """`v = momentum * v - lr * grad`, then `param += v`."""

    lr = HyperparameterProxy("lr")
    momentum = HyperparameterProxy("momentum")

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr = lr
        self.momentum = momentum

    def create_update_rule(self) -> MomentumSGDRule:
        return MomentumSGDRule(self.hyperparam)


@formula
def _corrected_momentum_sgd(
    param: Term, v: Term, grad: Term, *, lr: Term, momentum: Term
) -> tuple[Term, ...]:
    v = momentum * v - grad
    return param + lr * v, v


class CorrectedMomentumSGDRule(FormulaRule):
    """The update rule of `CorrectedMomentumSGD`. Its state is the velocity `v`."""

    _formula = _corrected_momentum_sgd
    _defaults = hyperparameter(lr=0.01, momentum=0.9)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, momentum=momentum)


class CorrectedMomentumSGD(GradientMethod):
    """Momentum whose velocity leaves out `lr`, so a new `lr` acts at once (Goyal et al. 2017)."""

    lr = HyperparameterProxy("lr")
    momentum = HyperparameterProxy("momentum")

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum

    def create_update_rule(self) -> CorrectedMomentumSGDRule:
        return CorrectedMomentumSGDRule(self.hyperparam)


@formula
def _nesterov_ag(param: Term, v: Term, grad: Term, *, lr: Term, momentum: Term) -> tuple[Term, ...]:
    v = momentum * v - lr * grad
    return param + momentum * momentum * v - (1 + momentum) * lr * grad, v


class NesterovAGRule(FormulaRule):
    """The update rule of `NesterovAG`. Its state is the velocity `v`."""

    _formula = _nesterov_ag
    _defaults = hyperparameter(lr=0.01, momentum=0.9)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, momentum=momentum)


class NesterovAG(GradientMethod):
    """Nesterov's accelerated gradient, in the form of Bengio et al. 2012."""

    lr = HyperparameterProxy("lr")
    momentum = HyperparameterProxy("momentum")

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        self.lr, self.momentum = lr, momentum

    def create_update_rule(self) -> NesterovAGRule:
        return NesterovAGRule(self.hyperparam)

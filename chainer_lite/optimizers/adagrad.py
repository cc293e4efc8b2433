"""AdaGrad and AdaDelta."""

from __future__ import annotations

from chainer_lite.kernels.formulas import Term, formula
from chainer_lite.kernels.formulas import m as maths
from chainer_lite.optimizers.formula_rule import FormulaRule
from chainer_lite.optimizers.hyperparameter import (
    Hyperparameter,
    HyperparameterProxy,
    hyperparameter,
)
from chainer_lite.optimizers.optimizer import GradientMethod


@formula
def _ada_grad(param: Term, h: Term, grad: Term, *, lr: Term, eps: Term) -> tuple[Term, ...]:
    h += grad * grad
    return param - lr * grad / (maths.sqrt(h) + eps), h


class AdaGradRule(FormulaRule):
    """The update rule of `AdaGrad`. Its state is the sum of squared gradients, `h`."""

    _formula = _ada_grad
    _defaults = hyperparameter(lr=0.001, eps=1e-08)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, eps=eps)


class AdaGrad(GradientMethod):
    """Divides each step by the root of the sum of all squared gradients (Duchi et al. 2011)."""

    lr = HyperparameterProxy("lr")
    eps = HyperparameterProxy("eps")

    def __init__(self, lr: float = 0.001, eps: float = 1e-08) -> None:
        super().__init__()
        self.lr, self.eps = lr, eps

    def create_update_rule(self) -> AdaGradRule:
        return AdaGradRule(self.hyperparam)


@formula
def _ada_delta(
    param: Term, msg: Term, msdx: Term, grad: Term, *, rho: Term, eps: Term
) -> tuple[Term, ...]:
    msg = rho * msg + (1 - rho) * grad * grad
    step = maths.sqrt((msdx + eps) / (msg + eps)) * grad
    return param - step, msg, rho * msdx + (1 - rho) * step * step


class AdaDeltaRule(FormulaRule):
    """The update rule of `AdaDelta`. Its state is the mean squares `msg` and `msdx`."""

    _formula = _ada_delta
    _defaults = hyperparameter(rho=0.95, eps=1e-06)

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        rho: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, rho=rho, eps=eps)


class AdaDelta(GradientMethod):
    """Scales the gradient by the ratio of recent steps to recent gradients (Zeiler 2012)."""

    rho = HyperparameterProxy("rho")
    eps = HyperparameterProxy("eps")

    def __init__(self, rho: float = 0.95, eps: float = 1e-06) -> None:
        super().__init__()
        self.rho, self.eps = rho, eps

    def create_update_rule(self) -> AdaDeltaRule:
        return AdaDeltaRule(self.hyperparam)

"""AdaGrad and AdaDelta."""

from __future__ import annotations

from chainer_lite.formulas import Expr
from chainer_lite.formulas import m as maths
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.optimizers.hyperparameter import Hyperparameter
from chainer_lite.optimizers.rules.formula_method import FormulaMethod
from chainer_lite.optimizers.rules.formula_rule import FormulaRule


@formula
def _ada_grad(param: Expr, h: Expr, grad: Expr, *, lr: Expr, eps: Expr) -> tuple[Expr, ...]:
    h += grad * grad
    return param - lr * grad / (maths.sqrt(h) + eps), h


class AdaGradRule(FormulaRule):
    """The update rule of `AdaGrad`. Its state is the sum of squared gradients, `h`."""

    _formula = _ada_grad

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, eps=eps)


class AdaGrad(FormulaMethod, rule=AdaGradRule):
    """Divides each step by the root of the sum of all squared gradients (Duchi et al. 2011).

        h += grad**2
        param -= lr * grad / (sqrt(h) + eps)

    The state starts at zero.
    """

    def __init__(self, lr: float = 0.001, eps: float = 1e-08) -> None:
        super().__init__()
        self.lr, self.eps = lr, eps


@formula
def _ada_delta(
    param: Expr, msg: Expr, msdx: Expr, grad: Expr, *, rho: Expr, eps: Expr
) -> tuple[Expr, ...]:
    msg = rho * msg + (1 - rho) * grad * grad
    step = maths.sqrt((msdx + eps) / (msg + eps)) * grad
    return param - step, msg, rho * msdx + (1 - rho) * step * step


class AdaDeltaRule(FormulaRule):
    """The update rule of `AdaDelta`. Its state is the mean squares `msg` and `msdx`."""

    _formula = _ada_delta

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        rho: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, rho=rho, eps=eps)


class AdaDelta(FormulaMethod, rule=AdaDeltaRule):
    """Scales the gradient by the ratio of recent steps to recent gradients (Zeiler 2012).

        msg = rho * msg + (1 - rho) * grad**2
        step = sqrt((msdx + eps) / (msg + eps)) * grad
        msdx = rho * msdx + (1 - rho) * step**2
        param -= step

    The state starts at zero.
    """

    def __init__(self, rho: float = 0.95, eps: float = 1e-06) -> None:
        super().__init__()
        self.rho, self.eps = rho, eps

"""M-SVAG (Balles and Hennig 2018)."""

from __future__ import annotations

from chainer_lite.formulas import Expr
from chainer_lite.formulas import m as maths
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.optimizers.hyperparameter import Hyperparameter, nearest
from chainer_lite.optimizers.rules.formula_method import FormulaMethod
from chainer_lite.optimizers.rules.formula_rule import FormulaRule


@formula
def _msvag(
    param: Expr,
    m: Expr,
    v: Expr,
    grad: Expr,
    *,
    lr: Expr,
    beta: Expr,
    rate: Expr,
    debias: Expr,
    noise_share: Expr,
    eta: Expr,
    weight_decay_rate: Expr,
) -> tuple[Expr, ...]:
    m = beta * m + rate * grad
    v = beta * v + rate * grad * grad
    mean = debias * m
    signal = mean * mean
    power = signal + noise_share * maths.maximum(debias * v - signal, 0)
    step = lr * mean * signal / maths.where(power > 0, power, 1)
    return param - eta * (step + weight_decay_rate * param), m, v


class MSVAGRule(FormulaRule):
    """The update rule of `MSVAG`. Its state is the moments `m` and `v`."""

    _formula = _msvag

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        beta: float | None = None,
        eta: float | None = None,
        weight_decay_rate: float | None = None,
    ) -> None:
        super().__init__(
            parent_hyperparam, lr=lr, beta=beta, eta=eta, weight_decay_rate=weight_decay_rate
        )

    def _scalars(self) -> list[float]:
        hp = nearest(self.hyperparam)
        forgotten = hp.beta**self.t
        # The variance of the mean, relative to that of one gradient. It is 1 at the first step.
        rho = min((1 - hp.beta) * (1 + forgotten) / ((1 + hp.beta) * (1 - forgotten)), 0.9999)
        corrections = [1 / (1 - forgotten), rho / (1 - rho)]
        return [hp.lr, hp.beta, 1 - hp.beta, *corrections, hp.eta, hp.weight_decay_rate]


class MSVAG(FormulaMethod, rule=MSVAGRule):
    """Momentum that is shortened where the gradient is noisy (Balles and Hennig 2018).

        m = beta * m + (1 - beta) * grad
        v = beta * v + (1 - beta) * grad**2
        mean, square = m / (1 - beta**t), v / (1 - beta**t)
        rho = min((1 - beta) * (1 + beta**t) / ((1 + beta) * (1 - beta**t)), 0.9999)
        noise = rho / (1 - rho) * max(square - mean**2, 0)
        param -= eta * (lr * mean**3 / (mean**2 + noise) + weight_decay_rate * param)

    The state starts at zero. `t` counts the steps from 1, and the quotient 0 / 0 counts as 0.
    """

    def __init__(
        self, lr: float = 0.1, beta: float = 0.9, eta: float = 1.0, weight_decay_rate: float = 0
    ) -> None:
        super().__init__()
        self.lr, self.beta, self.eta, self.weight_decay_rate = lr, beta, eta, weight_decay_rate

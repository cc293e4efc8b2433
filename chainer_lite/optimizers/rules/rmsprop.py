"""RMSprop and its descendants."""

from __future__ import annotations

from chainer_lite.autograd.variable import Variable
from chainer_lite.formulas import Expr
from chainer_lite.formulas import m as maths
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.optimizers.hyperparameter import Hyperparameter, nearest
from chainer_lite.optimizers.rules.formula_method import FormulaMethod
from chainer_lite.optimizers.rules.formula_rule import FormulaRule


@formula
def _rmsprop(
    param: Expr, ms: Expr, grad: Expr, *, lr: Expr, alpha: Expr, inner_eps: Expr, outer_eps: Expr
) -> tuple[Expr, ...]:
    ms = alpha * ms + (1 - alpha) * grad * grad
    return param - lr * grad / (maths.sqrt(ms + inner_eps) + outer_eps), ms


class RMSpropRule(FormulaRule):
    """The update rule of `RMSprop`. Its state is the mean square `ms`."""

    _formula = _rmsprop

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        eps_inside_sqrt: bool | None = None,
    ) -> None:
        super().__init__(
            parent_hyperparam, lr=lr, alpha=alpha, eps=eps, eps_inside_sqrt=eps_inside_sqrt
        )

    def _scalars(self) -> list[float]:
        hp = nearest(self.hyperparam)
        return [hp.lr, hp.alpha, *((hp.eps, 0) if hp.eps_inside_sqrt else (0, hp.eps))]


class RMSprop(FormulaMethod, rule=RMSpropRule):
    """Divides each step by the root of a running mean of the squared gradient.

        ms = alpha * ms + (1 - alpha) * grad**2
        param -= lr * grad / (sqrt(ms) + eps)

    The state starts at zero. With `eps_inside_sqrt`, the divisor is `sqrt(ms + eps)`.
    """

    def __init__(
        self,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-08,
        eps_inside_sqrt: bool = False,
    ) -> None:
        super().__init__()
        self.lr, self.alpha, self.eps, self.eps_inside_sqrt = lr, alpha, eps, eps_inside_sqrt


@formula
def _rmsprop_graves(
    param: Expr,
    n: Expr,
    g: Expr,
    delta: Expr,
    grad: Expr,
    *,
    lr: Expr,
    alpha: Expr,
    momentum: Expr,
    eps: Expr,
) -> tuple[Expr, ...]:
    n = alpha * n + (1 - alpha) * grad * grad
    g = alpha * g + (1 - alpha) * grad
    variance = maths.maximum(n - g * g, 0)  # rounding can make it negative
    delta = momentum * delta - lr * grad / maths.sqrt(variance + eps)
    return param + delta, n, g, delta


class RMSpropGravesRule(FormulaRule):
    """The update rule of `RMSpropGraves`. Its state is the moments `n` and `g`, and `delta`."""

    _formula = _rmsprop_graves

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        alpha: float | None = None,
        momentum: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, alpha=alpha, momentum=momentum, eps=eps)


class RMSpropGraves(FormulaMethod, rule=RMSpropGravesRule):
    """RMSprop by the gradient's variance, with momentum (Graves 2013).

        n = alpha * n + (1 - alpha) * grad**2
        g = alpha * g + (1 - alpha) * grad
        delta = momentum * delta - lr * grad / sqrt(max(n - g**2, 0) + eps)
        param += delta

    The state starts at zero.
    """

    def __init__(
        self, lr: float = 0.0001, alpha: float = 0.95, momentum: float = 0.9, eps: float = 0.0001
    ) -> None:
        super().__init__()
        self.lr, self.alpha, self.momentum, self.eps = lr, alpha, momentum, eps


@formula
def _smorms3(
    param: Expr, mem: Expr, g: Expr, g2: Expr, grad: Expr, *, lr: Expr, eps: Expr
) -> tuple[Expr, ...]:
    rate = 1 / (mem + 1)
    g = (1 - rate) * g + rate * grad
    g2 = (1 - rate) * g2 + rate * grad * grad
    steadiness = g * g / (g2 + eps)
    step = grad * maths.minimum(steadiness, lr) / (maths.sqrt(g2) + eps)
    return param - step, 1 + mem * (1 - steadiness), g, g2


class SMORMS3Rule(FormulaRule):
    """The update rule of `SMORMS3`. Its state is the memory `mem` and the moments `g` and `g2`."""

    _formula = _smorms3

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        eps: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam, lr=lr, eps=eps)

    def init_state(self, param: Variable) -> None:
        super().init_state(param)
        self.state["mem"].fill(1)


class SMORMS3(FormulaMethod, rule=SMORMS3Rule):
    """RMSprop whose memory shortens, and whose step grows, as gradients agree (Funk 2015).

        r = 1 / (mem + 1)
        g = (1 - r) * g + r * grad
        g2 = (1 - r) * g2 + r * grad**2
        x = g**2 / (g2 + eps)
        param -= grad * min(x, lr) / (sqrt(g2) + eps)
        mem = 1 + mem * (1 - x)

    `mem` starts at 1, and `g` and `g2` at zero.
    """

    def __init__(self, lr: float = 0.001, eps: float = 1e-16) -> None:
        super().__init__()
        self.lr, self.eps = lr, eps

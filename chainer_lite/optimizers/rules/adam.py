"""Adam (Kingma and Ba 2015) and its variants."""

from __future__ import annotations

import functools
import math
from typing import Any

from chainer_lite.formulas import m as maths
from chainer_lite.formulas.expressions import operand
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.elementwise.formula import Formula
from chainer_lite.optimizers.hyperparameter import Hyperparameter, nearest
from chainer_lite.optimizers.rules.formula_method import FormulaMethod
from chainer_lite.optimizers.rules.formula_rule import FormulaRule


@functools.cache
def _adam(amsgrad: bool, adabound: bool) -> Formula:
    arrays = ("param", "m", "v", *["vhat"] * amsgrad, "grad")
    scalars = ("alpha_t", "rate1", "rate2", "eps", "eta", "kept", *["lower", "upper"] * adabound)
    param, m, v, *_, grad = map(operand, arrays)
    alpha_t, rate1, rate2, eps, eta, kept, *bounds = map(operand, scalars)

    m += rate1 * (grad - m)
    v += rate2 * (grad * grad - v)
    vhat = maths.maximum(operand("vhat"), v) if amsgrad else v
    spread = maths.sqrt(vhat) + eps
    step = eta * maths.clip(alpha_t / spread, *bounds) if adabound else eta * alpha_t / spread
    results = (kept * param - step * m, m, v, *[vhat] * amsgrad)
    return Formula(Source("adam", arrays, scalars, results))


def _corrected_alpha(hp: Hyperparameter, t: int) -> float:
    if t == 0:
        raise RuntimeError("Adam has no step size yet, because it has not taken a step.")
    return float(hp.alpha * math.sqrt(1 - hp.beta2**t) / (1 - hp.beta1**t))


class AdamRule(FormulaRule):
    """The update rule of `Adam`. Its state is the moments `m` and `v`, and `vhat` for AMSGrad."""

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        alpha: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        eps: float | None = None,
        eta: float | None = None,
        weight_decay_rate: float | None = None,
        amsgrad: bool | None = None,
        adabound: bool | None = None,
        final_lr: float | None = None,
        gamma: float | None = None,
    ) -> None:
        super().__init__(
            parent_hyperparam,
            alpha=alpha,
            beta1=beta1,
            beta2=beta2,
            eps=eps,
            eta=eta,
            weight_decay_rate=weight_decay_rate,
            amsgrad=amsgrad,
            adabound=adabound,
            final_lr=final_lr,
            gamma=gamma,
        )
        self.initial_alpha = self.hyperparam.alpha

    @property
    def _formula(self) -> Formula:
        hp = nearest(self.hyperparam)
        return _adam(bool(hp.amsgrad), bool(hp.adabound))

    @property
    def alpha_t(self) -> float:
        """`alpha`, corrected for the moments' bias at this step."""
        return _corrected_alpha(nearest(self.hyperparam), self.t)

    lr = alpha_t

    @property
    def bounds(self) -> tuple[float, float]:
        """AdaBound's limits on the step size. They close in on `final_lr`, scaled as `alpha` is."""
        hp = self.hyperparam
        final_lr, progress = hp.final_lr * hp.alpha / self.initial_alpha, hp.gamma * self.t
        return final_lr * (1 - 1 / (progress + 1)), final_lr * (1 + 1 / progress)

    def _group_key(self) -> tuple[object, ...]:
        return type(self), nearest(self.hyperparam), self.t, self.initial_alpha

    def _decay(self, hp: Any) -> Any:
        """The part of a weight that a step takes away, before `eta`."""
        return hp.weight_decay_rate

    def _scalars(self) -> list[float]:
        hp = nearest(self.hyperparam)
        kept = 1 - hp.eta * self._decay(hp)
        common = [self.alpha_t, 1 - hp.beta1, 1 - hp.beta2, hp.eps, hp.eta, kept]
        return [*common, *self.bounds] if hp.adabound else common


class Adam(FormulaMethod, rule=AdamRule):
    """Steps of about `alpha`, by running averages of the gradient and its square.

        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad**2
        alpha_t = alpha * sqrt(1 - beta2**t) / (1 - beta1**t)
        rate = alpha_t / (sqrt(v) + eps)
        param -= eta * (rate * m + weight_decay_rate * param)

    The state starts at zero. `t` counts the steps from 1. `alpha` is the learning rate, and `lr` is
    `alpha_t`, which cannot be set. `amsgrad` and `adabound` change `rate` as `AMSGrad` and
    `AdaBound` do.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        amsgrad: bool = False,
        adabound: bool = False,
        final_lr: float = 0.1,
        gamma: float = 0.001,
    ) -> None:
        super().__init__()
        self.alpha, self.beta1, self.beta2, self.eps = alpha, beta1, beta2, eps
        self.eta, self.weight_decay_rate = eta, weight_decay_rate
        self.amsgrad, self.adabound, self.final_lr, self.gamma = amsgrad, adabound, final_lr, gamma

    @property
    def alpha_t(self) -> float:
        """`alpha`, corrected for the moments' bias at the latest step."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = alpha_t


def _check_one_decay(hp: Hyperparameter) -> None:
    """Refuse both decays at once, and also a 0 for one that would leave the other in force."""
    if not (hp.weight_decay or hp.weight_decay_rate):
        return
    if not 0 <= hp.weight_decay < math.inf:
        raise ValueError(f"weight_decay must be finite and at least 0, but is {hp.weight_decay}.")
    decays = {"weight_decay", "weight_decay_rate"}
    in_force = {name for name in decays if getattr(hp, name)}
    named = decays.intersection(hp.own_values())
    if in_force == decays or (named and not in_force <= named):
        raise ValueError(
            f"AdamW takes weight_decay or weight_decay_rate, but has both: {hp.weight_decay} and "
            f"{hp.weight_decay_rate}. Use one name for the optimizer, its groups and its rules. "
            "weight_decay is multiplied by the learning rate, as in PyTorch, and the other is not."
        )


class AdamWRule(AdamRule):
    """The update rule of `AdamW`."""

    def _decay(self, hp: Any) -> Any:
        _check_one_decay(hp)
        return hp.alpha * hp.weight_decay + hp.weight_decay_rate


class AdamW(Adam, rule=AdamWRule):
    """Adam with weight decay apart from the gradient (Loshchilov and Hutter 2019).

        decay = alpha * weight_decay + weight_decay_rate
        param -= eta * (alpha_t * m / (sqrt(v) + eps) + decay * param)

    `m`, `v` and `alpha_t` are `Adam`'s. `weight_decay` is that of PyTorch's AdamW, but is 0 by
    default. `weight_decay_rate` is Chainer's. Using both is an error.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        *,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, weight_decay_rate)
        self.weight_decay = weight_decay
        _check_one_decay(self.hyperparam)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "weight_decay" not in vars(self.hyperparam):  # a pickle of an earlier release
            vars(self.hyperparam)["weight_decay"] = 0
            for _, _, rule in () if self.target is None else self._named_rules():
                if type(rule) is AdamRule and rule.hyperparam.parent is self.hyperparam:
                    rule.__class__ = AdamWRule

    def _check_hyperparameters(self) -> None:
        for hp in self._groups.distinct_parents if self._groups else [self.hyperparam]:
            _check_one_decay(hp)


class AMSGrad(Adam):
    """Adam by the largest second moment so far (Reddi et al. 2018).

        vhat = max(vhat, v)
        param -= eta * alpha_t * m / (sqrt(vhat) + eps)

    `m`, `v` and `alpha_t` are `Adam`'s.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, amsgrad=True)


class AdaBound(Adam):
    """Adam whose step size closes in on `final_lr` (Luo et al. 2019).

        lower = final_lr * (1 - 1 / (gamma * t + 1))
        upper = final_lr * (1 + 1 / (gamma * t))
        param -= eta * clip(alpha_t / (sqrt(v) + eps), lower, upper) * m

    `m`, `v`, `alpha_t` and `t` are `Adam`'s. If `alpha` changes after `setup`, both bounds change
    by the same factor.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, adabound=True)
        self.final_lr, self.gamma = final_lr, gamma


class AMSBound(Adam):
    """AMSGrad and AdaBound together (Luo et al. 2019).

        vhat = max(vhat, v)
        param -= eta * clip(alpha_t / (sqrt(vhat) + eps), lower, upper) * m

    `m`, `v` and `alpha_t` are `Adam`'s, and the bounds are `AdaBound`'s.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, amsgrad=True, adabound=True)
        self.final_lr, self.gamma = final_lr, gamma

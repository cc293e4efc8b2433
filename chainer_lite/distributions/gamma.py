"""The gamma distribution, its special cases, and the exponential of an exponential variable."""

from __future__ import annotations

from math import inf

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.distributions.distribution import Value
from chainer_lite.distributions.edges import (
    constant,
    is_outside,
    log_complement,
    log_probability,
    replace,
    supported,
    weighted,
)
from chainer_lite.distributions.family import Family
from chainer_lite.functions.math.exponential import exp, expm1, log
from chainer_lite.functions.special.gamma import digamma, lgamma
from chainer_lite.kernels.random.sampling import POSITIVE


class _GammaLike(Family):
    _needs_float64 = True
    _support = "positive"

    def _mean(self, k: Variable, theta: Variable) -> Variable:
        return k * theta

    def _variance(self, k: Variable, theta: Variable) -> Variable:
        return k * theta**2

    def _entropy(self, k: Variable, theta: Variable) -> Variable:
        return k + log(theta) + lgamma(k) + (1 - k) * digamma(k)

    def _log_prob(self, x: Variable, k: Variable, theta: Variable) -> Variable:
        def inside(x: Variable) -> Variable:
            return weighted(k - 1, log_probability(x)) - x / theta - k * log(theta) - lgamma(k)

        return supported(x, is_outside(x, 0), inside)


class Gamma(_GammaLike):
    """The density `x ** (k - 1) * exp(-x / theta)`, normalized.

    Samples pass a gradient to the scale `theta`, and none to the shape `k`.
    """

    _param_names = ("k", "theta")

    def __init__(self, k: Value, theta: Value) -> None:
        self.k, self.theta = self._adopt(k=k, theta=theta)

    def _sample(self, shape: Shape, k: Variable, theta: Variable) -> Variable:
        return theta * self._draw("standard_gamma", POSITIVE, shape, k=k)

    def _kl(self, other: Gamma) -> Variable:
        (k1, theta1), (k2, theta2) = self._operands(), other._operands()
        ratio = theta1 / theta2
        of_shapes = (k1 - k2) * digamma(k1) - lgamma(k1) + lgamma(k2)
        return of_shapes - k2 * log(ratio) + k1 * (ratio - 1)


class Chisquare(_GammaLike):
    """The sum of the squares of `k` standard normal variables. Samples pass no gradient."""

    _param_names = ("k",)

    def __init__(self, k: Value) -> None:
        (self.k,) = self._adopt(k=k)

    def _operands(self) -> tuple[Variable, ...]:
        k = self._wide("k")
        return k / 2, constant(2, k)

    def _sample(self, shape: Shape, *_: Variable) -> Variable:
        return self._draw("chisquare", POSITIVE, shape, k=self._wide("k"))


class Exponential(Family):
    """The density `lam * exp(-lam * x)`. Samples pass a gradient to the rate `lam`."""

    _param_names = ("lam",)
    _support = "positive"

    def __init__(self, lam: Value) -> None:
        (self.lam,) = self._adopt(lam=lam)

    def _mean(self, lam: Variable) -> Variable:
        return 1 / lam

    def _variance(self, lam: Variable) -> Variable:
        return (1 / lam) ** 2

    def _entropy(self, lam: Variable) -> Variable:
        return 1 - log(lam)

    def _log_prob(self, x: Variable, lam: Variable) -> Variable:
        return supported(x, is_outside(x, 0), lambda x: log(lam) - lam * x)

    def _cdf(self, x: Variable, lam: Variable) -> Variable:
        return replace(x == inf, 1, -expm1(-lam * replace(is_outside(x, 0), 0, x)))

    def _icdf(self, x: Variable, lam: Variable) -> Variable:
        return -log_complement(x) / lam

    def _sample(self, shape: Shape, lam: Variable) -> Variable:
        return self._noise("standard_exponential", shape) / lam

    def _kl(self, other: Exponential) -> Variable:
        ratio = other._wide("lam") / self._wide("lam")
        return ratio - 1 - log(ratio)


def _excess(alpha: Variable, bound: float) -> Variable:
    """`alpha - bound`, or 1 where the moment that divides by it is infinite anyway."""
    return replace(alpha <= bound, 1, alpha - bound)


class Pareto(Family):
    """The density `alpha * scale ** alpha / x ** (alpha + 1)`, from `scale` up.

    Samples pass gradients to both parameters.
    """

    _param_names = ("scale", "alpha")
    _support = "[scale, inf]"

    def __init__(self, scale: Value, alpha: Value) -> None:
        self.scale, self.alpha = self._adopt(scale=scale, alpha=alpha)

    def _mean(self, scale: Variable, alpha: Variable) -> Variable:
        return replace(alpha <= 1, inf, scale * alpha / _excess(alpha, 1))

    def _stddev(self, *operands: Variable) -> Variable:
        scale, alpha = operands
        finite = scale / _excess(alpha, 1) * (alpha / _excess(alpha, 2)) ** 0.5
        return replace(alpha <= 2, inf, finite)

    def _variance(self, scale: Variable, alpha: Variable) -> Variable:
        finite = (scale / _excess(alpha, 1)) ** 2 * alpha / _excess(alpha, 2)
        return replace(alpha <= 2, inf, finite)

    def _entropy(self, scale: Variable, alpha: Variable) -> Variable:
        return log(scale / alpha) + 1 / alpha + 1

    def _log_prob(self, x: Variable, scale: Variable, alpha: Variable) -> Variable:
        return supported(
            x, is_outside(x, scale), lambda x: log(alpha) - log(x) - alpha * log(x / scale)
        )

    def _sample(self, shape: Shape, scale: Variable, alpha: Variable) -> Variable:
        return scale * exp(self._noise("standard_exponential", shape) / alpha)

    def _kl(self, other: Pareto) -> Variable:
        (scale1, alpha1), (scale2, alpha2) = self._operands(), other._operands()
        ratio = alpha2 / alpha1
        finite = alpha2 * log(scale1 / scale2) + ratio - 1 - log(ratio)
        return replace(scale1 < scale2, inf, finite)

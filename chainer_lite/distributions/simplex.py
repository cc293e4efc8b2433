"""Distributions of probabilities."""

from __future__ import annotations

from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.distributions.distribution import Value
from chainer_lite.distributions.edges import (
    is_outside,
    log_complement,
    log_probability,
    supported,
    weighted,
)
from chainer_lite.distributions.family import Family, as_constant
from chainer_lite.functions.activation.softmax import softmax
from chainer_lite.functions.math.exponential import log
from chainer_lite.functions.special.gamma import digamma, lgamma
from chainer_lite.kernels.random.sampling import POSITIVE


def _log_beta(a: Variable, b: Variable) -> Variable:
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def _mean_log_monomial(a: Variable, b: Variable, i: Variable, j: Variable) -> Variable:
    """The mean of `log(x ** i * (1 - x) ** j)` under Beta(a, b)."""
    return i * digamma(a) + j * digamma(b) - (i + j) * digamma(a + b)


class Beta(Family):
    """The density `x ** (a - 1) * (1 - x) ** (b - 1)`, normalized. Samples pass no gradient."""

    _needs_float64 = True
    _param_names = ("a", "b")
    _support = "[0, 1]"

    def __init__(self, a: Value, b: Value) -> None:
        self.a, self.b = self._adopt(a=a, b=b)

    def _mean(self, a: Variable, b: Variable) -> Variable:
        return a / (a + b)

    def _variance(self, a: Variable, b: Variable) -> Variable:
        return a * b / ((a + b) ** 2 * (a + b + 1))

    def _entropy(self, a: Variable, b: Variable) -> Variable:
        return _log_beta(a, b) - _mean_log_monomial(a, b, a - 1, b - 1)

    def _log_prob(self, x: Variable, a: Variable, b: Variable) -> Variable:
        def inside(x: Variable) -> Variable:
            powers = weighted(a - 1, log_probability(x)) + weighted(b - 1, log_complement(x))
            return powers - _log_beta(a, b)

        return supported(x, is_outside(x, 0, 1), inside)

    def _sample(self, shape: Shape, a: Variable, b: Variable) -> Variable:
        return self._draw("beta", POSITIVE, shape, a=a, b=b)

    def _kl(self, other: Beta) -> Variable:
        (a1, b1), (a2, b2) = self._operands(), other._operands()
        return _log_beta(a2, b2) - _log_beta(a1, b1) + _mean_log_monomial(a1, b1, a1 - a2, b1 - b2)


def _log_normalizer(alpha: Variable) -> Variable:
    return sum(lgamma(alpha), -1) - lgamma(sum(alpha, -1))


def _mean_logs(alpha: Variable) -> Variable:
    return digamma(alpha) - digamma(sum(alpha, -1, keepdims=True))


class Dirichlet(Family):
    """The density `prod(x ** (alpha - 1))`, normalized, of probabilities along the last axis.

    Points are taken to sum to 1, which is not checked. Samples pass no gradient.
    """

    _needs_float64 = True
    _param_names = ("alpha",)
    _support = "[0, 1]"

    def __init__(self, alpha: Operand) -> None:
        (self.alpha,) = self._adopt((1,), alpha=alpha)

    @property
    def alpha0(self) -> Variable:
        """The sum of `alpha` over its last axis."""
        return sum(self.alpha, -1)

    @property
    def event_shape(self) -> Shape:
        return self.alpha.shape[-1:]

    def _mean(self, alpha: Variable) -> Variable:
        return alpha / sum(alpha, -1, keepdims=True)

    def _variance(self, alpha: Variable) -> Variable:
        mean = self._mean(alpha)
        return mean * (1 - mean) / (sum(alpha, -1, keepdims=True) + 1)

    def _entropy(self, alpha: Variable) -> Variable:
        return _log_normalizer(alpha) - sum((alpha - 1) * _mean_logs(alpha), -1)

    def _log_prob(self, x: Variable, alpha: Variable) -> Variable:
        powers = supported(
            x, is_outside(x, 0, 1), lambda x: weighted(alpha - 1, log_probability(x))
        )
        return sum(powers, -1) - _log_normalizer(alpha)

    def _sample(self, shape: Shape, alpha: Variable) -> Variable:
        # A gamma variable of small shape underflows. Its logarithm, drawn this way, does not.
        alpha = as_constant(alpha)
        raised = self._draw("standard_gamma", POSITIVE, shape, alpha=alpha + (alpha > 0))
        return softmax(log(raised) - self._noise("standard_exponential", shape) / alpha, -1)

    def _kl(self, other: Dirichlet) -> Variable:
        alpha1, alpha2 = self._wide("alpha"), other._wide("alpha")
        powers = sum((alpha1 - alpha2) * _mean_logs(alpha1), -1)
        return _log_normalizer(alpha2) - _log_normalizer(alpha1) + powers

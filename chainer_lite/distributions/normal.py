"""The normal distribution, and that of its exponential."""

from __future__ import annotations

import math

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.distributions.distribution import Value
from chainer_lite.distributions.edges import either, elementwise, standardized, supported
from chainer_lite.distributions.family import Family
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.math.exponential import exp, expm1, log
from chainer_lite.functions.special.error_functions import log_ndtr, ndtr, ndtri

LOG_SQRT_2PI = math.log(2 * math.pi) / 2


@elementwise
def normal_log_prob(z: Expr, log_scale: Expr) -> Expr:
    is_infinite = m.is_infinite(z)
    z = m.where(is_infinite, 0, z)
    return m.where(is_infinite, -math.inf, -0.5 * z * z - log_scale - LOG_SQRT_2PI)


@elementwise
def normal_kl(shift: Expr, log_ratio: Expr) -> Expr:
    """From the distance of the means in units of the second scale, and the scales' ratio."""
    return 0.5 * (shift * shift + m.expm1(2 * log_ratio)) - log_ratio


class Normal(Family):
    """The Gaussian with mean `loc`. Give its standard deviation as `scale` or `log_scale`.

    Samples pass gradients to both parameters.
    """

    _param_names = ("loc", "scale")
    _support = "real"

    def __init__(
        self, loc: Value, scale: Value | None = None, *, log_scale: Value | None = None
    ) -> None:
        self.loc, _ = self._adopt(loc=loc, **self._one_of(scale=scale, log_scale=log_scale))

    @property
    def scale(self) -> Variable:
        return self._parameter("scale", self._wide_scale)

    @property
    def log_scale(self) -> Variable:
        return self._parameter("log_scale", self._wide_log_scale)

    def _wide_scale(self) -> Variable:
        return self._wide("scale") if "scale" in self._given else exp(self._wide("log_scale"))

    def _wide_log_scale(self) -> Variable:
        return log(self._wide("scale")) if "scale" in self._given else self._wide("log_scale")

    def _operands(self) -> tuple[Variable, ...]:
        return (self._wide("loc"),)

    def _z(self, x: Variable, loc: Variable) -> Variable:
        return standardized(x, loc, self._wide_scale())

    def _mean(self, loc: Variable) -> Variable:
        return loc

    def _stddev(self, *_: Variable) -> Variable:
        return self._wide_scale()

    def _variance(self, _: Variable) -> Variable:
        return self._wide_scale() ** 2

    def _entropy(self, _: Variable) -> Variable:
        return self._wide_log_scale() + (LOG_SQRT_2PI + 0.5)

    def _log_prob(self, x: Variable, loc: Variable) -> Variable:
        return normal_log_prob(self._z(x, loc), self._wide_log_scale())

    def _cdf(self, x: Variable, loc: Variable) -> Variable:
        return ndtr(self._z(x, loc))

    def _log_cdf(self, x: Variable, loc: Variable) -> Variable:
        return log_ndtr(self._z(x, loc))

    def _survival_function(self, x: Variable, loc: Variable) -> Variable:
        return ndtr(-self._z(x, loc))

    def _log_survival_function(self, x: Variable, loc: Variable) -> Variable:
        return log_ndtr(-self._z(x, loc))

    def _icdf(self, x: Variable, loc: Variable) -> Variable:
        return loc + self._wide_scale() * ndtri(x)

    def _sample(self, shape: Shape, loc: Variable) -> Variable:
        return loc + self._wide_scale() * self._noise("standard_normal", shape)

    def _kl(self, other: Normal) -> Variable:
        shift = other._z(self._wide("loc"), other._wide("loc"))
        return normal_kl(shift, self._wide_log_scale() - other._wide_log_scale())


class LogNormal(Family):
    """The distribution of `exp(y)`, where y is normal with mean `mu` and deviation `sigma`.

    Samples pass gradients to both parameters.
    """

    _param_names = ("mu", "sigma")
    _support = "positive"

    def __init__(self, mu: Value, sigma: Value) -> None:
        self.mu, self.sigma = self._adopt(mu=mu, sigma=sigma)

    def _mean(self, mu: Variable, sigma: Variable) -> Variable:
        return exp(mu + sigma**2 / 2)

    def _variance(self, mu: Variable, sigma: Variable) -> Variable:
        return expm1(sigma**2) * exp(2 * mu + sigma**2)

    def _entropy(self, mu: Variable, sigma: Variable) -> Variable:
        return Normal(mu, sigma).entropy + mu

    def _log_prob(self, x: Variable, mu: Variable, sigma: Variable) -> Variable:
        def inside(x: Variable) -> Variable:
            y = log(x)
            return Normal(mu, sigma).log_prob(y) - y

        return supported(x, either(x <= 0, x == math.inf), inside)

    def _sample(self, shape: Shape, mu: Variable, sigma: Variable) -> Variable:
        return exp(Normal(mu, sigma).sample_n(shape[0]))

    def _kl(self, other: LogNormal) -> Variable:
        return Normal(*self._operands())._kl(Normal(*other._operands()))

"""Distributions of extreme values, whose tails are `exp(-z)` and `1 - exp(-z)` for some z."""

from __future__ import annotations

from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy.special.pointwise import choose, exp, log, log1p, of_scipy
from chainer_lite.scipy.stats.continuous import Continuous
from chainer_lite.scipy.stats.family import Family, log_power

_expm1 = of_scipy("expm1", lambda y, x: exp(x))


def _capped(log_z: Variable) -> Variable:
    """Beyond this, `exp(-z)` and its derivatives are 0, and z must not overflow."""
    return choose(log_z > 10, 10, log_z)


def _log_of_rest(log_z: Variable) -> Variable:
    """`log(1 - exp(-z))`, also where z underflows."""
    is_small, z = log_z < -20, exp(_capped(log_z))
    return choose(is_small, log_z - z / 2, log(-_expm1(-choose(is_small, 1, z))))


class Gumbel(Continuous):
    def logpdf(self, u: Variable) -> Variable:
        return -u - exp(-u)

    def pdf(self, u: Variable, *shapes: Variable) -> Variable:
        return exp(self.logpdf(-_capped(-u)))

    def cdf(self, u: Variable) -> Variable:
        return exp(-exp(_capped(-u)))

    def logcdf(self, u: Variable) -> Variable:
        return -exp(-u)

    def sf(self, u: Variable) -> Variable:
        return -self.cdf(u)

    def logsf(self, u: Variable) -> Variable:
        return _log_of_rest(-u)

    def ppf(self, q: Variable) -> Variable:
        return -log(-log(q))

    def isf(self, q: Variable) -> Variable:
        return -log(-log1p(-q))


def _log_z(u: Variable, c: Variable) -> Variable:
    return c * log(choose(u == 0, 1, u))


def _power_at_edge(u: Variable, power: Variable) -> Variable:
    """`u ** power` where u is 0. Elsewhere it is harmless."""
    return choose(u == 0, u, 1) ** power


def _power(u: Variable, c: Variable) -> Variable:
    return choose(u == 0, _power_at_edge(u, c), exp(_log_z(u, c)))


class Weibull(Continuous):
    shapes = ("c",)
    low = 0

    def logpdf(self, u: Variable, c: Variable) -> Variable:
        return log(c) + log_power(c - 1, u) - _power(u, c)

    def pdf(self, u: Variable, *shapes: Variable) -> Variable:
        (c,), inside = shapes, choose(u == 0, 1, u)
        factor = choose(u == 0, _power_at_edge(u, c - 1), exp(_capped(_log_z(u, c))) / inside)
        return c * factor * self.sf(u, c)

    def cdf(self, u: Variable, c: Variable) -> Variable:
        return -self.sf(u, c)

    def logcdf(self, u: Variable, c: Variable) -> Variable:
        return _log_of_rest(log_power(c, u))

    def sf(self, u: Variable, c: Variable) -> Variable:
        return exp(-choose(u == 0, _power_at_edge(u, c), exp(_capped(_log_z(u, c)))))

    def logsf(self, u: Variable, c: Variable) -> Variable:
        return -_power(u, c)

    def ppf(self, q: Variable, c: Variable) -> Variable:
        return _power(-log1p(-q), 1 / c)

    def isf(self, q: Variable, c: Variable) -> Variable:
        return _power(-log(q), 1 / c)


FAMILIES: dict[str, Family] = {"gumbel_r": Gumbel(), "weibull_min": Weibull()}

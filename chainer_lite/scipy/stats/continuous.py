"""Continuous distributions of one variable, as formulas of `u = (x - loc) / scale`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.numpy_dispatch import on_arrays
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.traced.array import has_derivative
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.math.trigonometric import arctan2
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.functions.special.error_functions import log_ndtr, ndtr, ndtri
from chainer_lite.scipy.special.gamma_family import betaln, gammaln
from chainer_lite.scipy.special.incomplete import (
    Tail,
    lower_beta,
    lower_gamma,
    upper_beta,
    upper_gamma,
)
from chainer_lite.scipy.special.logarithms import expit, log_expit, logit
from chainer_lite.scipy.special.pointwise import (
    Special,
    choose,
    exp,
    log,
    log1p,
    number,
    quotient,
    reciprocal,
)
from chainer_lite.scipy.stats.family import REQUIRED, Family, log_power

_METHODS = ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")

# No scale moves u = 0, however steep the distribution is there.
_standardized = Special(
    "standardized",
    np.divide,
    (lambda u, x, scale: reciprocal(scale), lambda u, x, scale: -quotient()(u, scale)),
    zero_is_exact=True,
)


class Continuous(Family):
    """A subclass has a method of u and the shapes for each of SciPy's that has a derivative."""

    shapes: tuple[str, ...] = ()
    low, high = -math.inf, math.inf  # the support
    is_flat_at_low = False  # so the formulas need not hold there

    def __init__(self) -> None:
        self.parameters = {**dict.fromkeys(self.shapes, REQUIRED), "loc": 0, "scale": 1}
        self.methods = [name for name in _METHODS if hasattr(self, name)]

    def formula(self, name: str, method: str, value: Variable, *operands: Variable) -> Variable:
        x, *shapes, loc, scale = operands
        function = getattr(self, method)
        if method in ("ppf", "isf"):
            is_infinite = on_arrays(np.isinf, value)
            u = function(choose(is_infinite, 0.5, x), *shapes)
            return choose(is_infinite, 0, loc + scale * u)
        is_infinite = on_arrays(np.isinf, x)
        shifted = choose(is_infinite, 0, x) - loc
        u = _standardized(shifted, scale)
        is_flat = is_infinite
        if self.low == 0:
            is_flat = is_flat | (u <= 0 if self.is_flat_at_low else u < 0) | (u > self.high)
        is_flat = is_flat & ~on_arrays(np.isnan, value)
        reaches_zero = self.low == 0 and not self.is_flat_at_low
        if reaches_zero and has_derivative(scale) and not has_derivative(shifted):
            # A tangent of 0 must not meet the slope at the edge, which may be infinite.
            is_edge = u == 0
            at_edge = function(choose(is_edge, 0, number(0.5, u)), *shapes)
            y = choose(is_edge, at_edge, function(choose(is_flat | is_edge, 0.5, u), *shapes))
        else:
            y = function(choose(is_flat, 0.5, u), *shapes)
        if method == "pdf":
            y = quotient()(y, scale)
        elif method == "logpdf":
            y = y - log(scale)
        return choose(is_flat, 0, y)

    def pdf(self, u: Variable, *shapes: Variable) -> Variable:
        return exp(self.logpdf(u, *shapes))

    logpdf: Any


class Symmetric(Continuous):
    cdf: Any
    logcdf: Any

    def sf(self, u: Variable, *shapes: Variable) -> Variable:
        y: Variable = self.cdf(-u, *shapes)
        return y

    def logsf(self, u: Variable, *shapes: Variable) -> Variable:
        y: Variable = self.logcdf(-u, *shapes)
        return y


class Normal(Symmetric):
    cdf, logcdf, ppf = staticmethod(ndtr), staticmethod(log_ndtr), staticmethod(ndtri)

    def logpdf(self, u: Variable) -> Variable:
        return -0.5 * u * u - math.log(2 * math.pi) / 2

    def isf(self, q: Variable) -> Variable:
        return -ndtri(q)


class Logistic(Symmetric):
    cdf, logcdf, ppf = expit, log_expit, logit

    def logpdf(self, u: Variable) -> Variable:
        return log_expit(u) + log_expit(-u)

    def isf(self, q: Variable) -> Variable:
        return -logit(q)


class Laplace(Symmetric):
    def logpdf(self, u: Variable) -> Variable:
        return -abs(u) - math.log(2)

    def cdf(self, u: Variable) -> Variable:
        tail = exp(choose(u < 0, u, -u)) / 2
        return choose(u < 0, tail, 1 - tail)

    def logcdf(self, u: Variable) -> Variable:
        return choose(u < 0, u - math.log(2), log1p(-exp(choose(u < 0, u, -u)) / 2))


class Cauchy(Symmetric):
    def logpdf(self, u: Variable) -> Variable:
        return -log1p(u * u) - math.log(math.pi)

    def cdf(self, u: Variable) -> Variable:
        return arctan2(number(1, u), -u) / math.pi

    def logcdf(self, u: Variable) -> Variable:
        return log(self.cdf(u))


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


class Student(Symmetric):
    """With infinitely many degrees of freedom it is the normal distribution."""

    shapes = ("df",)

    def logpdf(self, u: Variable, df: Variable) -> Variable:
        is_normal = df == math.inf
        df = choose(is_normal, 1, df)
        decay = (df + 1) / 2 * log1p(quotient()(u * u, df))
        y = -betaln(df / 2, number(0.5, df)) - log(df) / 2 - decay
        return choose(is_normal, Normal().logpdf(u), y)

    def cdf(self, u: Variable, df: Variable) -> Variable:
        return self._probability(u, df, is_log=False)

    def logcdf(self, u: Variable, df: Variable) -> Variable:
        return self._probability(u, df, is_log=True)

    def _probability(self, u: Variable, df: Variable, is_log: bool) -> Variable:
        is_normal = df == math.inf
        df = choose(is_normal, 1, df)
        is_central = (abs(u) < 0.1) & (u * u < 0.01 * df)
        central = self._near_zero(choose(is_central, u, 0), df)
        log_tail = self._log_tail(choose(is_central, 1, u), df)
        if is_log:
            y = choose(is_central, log(central), choose(u < 0, log_tail, log1p(-exp(log_tail))))
        else:
            y = choose(is_central, central, choose(u < 0, exp(log_tail), 1 - exp(log_tail)))
        return choose(is_normal, log_ndtr(u) if is_log else ndtr(u), y)

    def _near_zero(self, u: Variable, df: Variable) -> Variable:
        """By quadrature, since the formula in `u * u` has no derivative at 0."""
        u, nodes, weights = together(u, (1 + _NODES) / 2, _WEIGHTS / 2)
        densities = self.pdf(reshape(u, (*u.shape, 1)) * nodes, reshape(df, (*df.shape, 1)))
        return 0.5 + u * Sum((densities.ndim - 1,), keepdims=False).of(densities * weights)

    def _log_tail(self, u: Variable, df: Variable) -> Variable:
        """Each half takes the form whose argument is not close to 1."""
        square, half = u * u, number(0.5, u)
        is_near = square < df
        x = quotient()(choose(is_near, square, df), square + df)
        near = upper_beta.log_mass(half, df / 2, choose(is_near, x, 0.5))
        far = lower_beta.log_mass(df / 2, half, choose(is_near, 0.5, x))
        return choose(is_near, near, far) - math.log(2)


class OfTails(Continuous):
    """A distribution whose probabilities are an incomplete gamma or beta function."""

    low = 0
    tails: tuple[Tail, Tail] = (lower_gamma, upper_gamma)
    stretch = 1  # u over the function's last argument

    def of_shapes(self, u: Variable, *shapes: Variable) -> tuple[Variable, ...]:
        """The function's other arguments."""
        return shapes

    def _at(self, function: Special, u: Variable, *shapes: Variable) -> Variable:
        return function(*self.of_shapes(u, *shapes), u / self.stretch)

    def pdf(self, u: Variable, *shapes: Variable) -> Variable:
        return self._at(self.tails[0].slope, u, *shapes) / self.stretch

    def cdf(self, u: Variable, *shapes: Variable) -> Variable:
        return self._at(self.tails[0].mass, u, *shapes)

    def logcdf(self, u: Variable, *shapes: Variable) -> Variable:
        return self._at(self.tails[0].log_mass, u, *shapes)

    def sf(self, u: Variable, *shapes: Variable) -> Variable:
        return self._at(self.tails[1].mass, u, *shapes)

    def logsf(self, u: Variable, *shapes: Variable) -> Variable:
        return self._at(self.tails[1].log_mass, u, *shapes)

    def ppf(self, q: Variable, *shapes: Variable) -> Variable:
        return self.stretch * self.tails[0].inverse(*self.of_shapes(q, *shapes), q)

    def isf(self, q: Variable, *shapes: Variable) -> Variable:
        return self.stretch * self.tails[1].inverse(*self.of_shapes(q, *shapes), q)


class Gamma(OfTails):
    shapes: tuple[str, ...] = ("a",)

    def logpdf(self, u: Variable, *shapes: Variable) -> Variable:
        (a,), u = self.of_shapes(u, *shapes), u / self.stretch
        return log_power(a - 1, u) - u - gammaln(a)


class ChiSquared(Gamma):
    shapes = ("df",)
    stretch = 2

    def of_shapes(self, u: Variable, *shapes: Variable) -> tuple[Variable, ...]:
        return (shapes[0] / 2,)


class Exponential(Gamma):
    shapes = ()

    def of_shapes(self, u: Variable, *shapes: Variable) -> tuple[Variable, ...]:
        return (number(1, u),)

    def logpdf(self, u: Variable, *shapes: Variable) -> Variable:
        return -u

    logsf = logpdf


class Beta(OfTails):
    shapes: tuple[str, ...] = ("a", "b")
    high = 1
    tails = (lower_beta, upper_beta)

    def logpdf(self, u: Variable, *shapes: Variable) -> Variable:
        a, b = self.of_shapes(u, *shapes)
        return log_power(a - 1, u) + log_power(b - 1, 1 - u) - betaln(a, b)


class Uniform(Beta):
    shapes = ()

    def of_shapes(self, u: Variable, *shapes: Variable) -> tuple[Variable, ...]:
        return number(1, u), number(1, u)


class LogNormal(Continuous):
    shapes = ("s",)
    low, is_flat_at_low = 0, True

    def logpdf(self, u: Variable, s: Variable) -> Variable:
        return Normal().logpdf(_standardized(log(u), s)) - log(u) - log(s)

    def cdf(self, u: Variable, s: Variable) -> Variable:
        return ndtr(_standardized(log(u), s))

    def logcdf(self, u: Variable, s: Variable) -> Variable:
        return log_ndtr(_standardized(log(u), s))

    def sf(self, u: Variable, s: Variable) -> Variable:
        return ndtr(-_standardized(log(u), s))

    def logsf(self, u: Variable, s: Variable) -> Variable:
        return log_ndtr(-_standardized(log(u), s))


class InverseGamma(Continuous):
    shapes = ("a",)
    low, is_flat_at_low = 0, True

    def logpdf(self, u: Variable, a: Variable) -> Variable:
        return -(a + 1) * log(u) - reciprocal(u) - gammaln(a)

    def cdf(self, u: Variable, a: Variable) -> Variable:
        return upper_gamma.mass(a, reciprocal(u))

    def logcdf(self, u: Variable, a: Variable) -> Variable:
        return upper_gamma.log_mass(a, reciprocal(u))

    def sf(self, u: Variable, a: Variable) -> Variable:
        return lower_gamma.mass(a, reciprocal(u))

    def logsf(self, u: Variable, a: Variable) -> Variable:
        return lower_gamma.log_mass(a, reciprocal(u))


FAMILIES: dict[str, Family] = {
    "beta": Beta(),
    "cauchy": Cauchy(),
    "chi2": ChiSquared(),
    "expon": Exponential(),
    "gamma": Gamma(),
    "invgamma": InverseGamma(),
    "laplace": Laplace(),
    "logistic": Logistic(),
    "lognorm": LogNormal(),
    "norm": Normal(),
    "t": Student(),
    "uniform": Uniform(),
}

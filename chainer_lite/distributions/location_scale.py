"""Distributions that shift and stretch a standard one. Samples pass gradients to both moves."""

from __future__ import annotations

import math
import warnings
from math import inf, nan, pi

from numpy import euler_gamma

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.distributions.distribution import Value
from chainer_lite.distributions.edges import (
    constant,
    either,
    elementwise,
    is_outside,
    log_probability,
    replace,
    standardized,
    supported,
)
from chainer_lite.distributions.family import Family
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.math.bounds import clip
from chainer_lite.functions.math.exponential import exp, expm1, log
from chainer_lite.functions.math.trigonometric import arctan2, sin
from chainer_lite.functions.special.gamma import lgamma


class _LocationScale(Family):
    _param_names = ("loc", "scale")
    _support = "real"
    _routine: str  # the name in `xp.random` of the standard distribution

    def __init__(self, loc: Value, scale: Value) -> None:
        self.loc, self.scale = self._adopt(loc=loc, scale=scale)

    def _standard_log_prob(self, z: Variable) -> Variable:
        raise NotImplementedError

    def _log_prob(self, x: Variable, loc: Variable, scale: Variable) -> Variable:
        def inside(x: Variable) -> Variable:
            return self._standard_log_prob(standardized(x, loc, scale)) - log(scale)

        return supported(x, either(x == -inf, x == inf), inside)

    def _sample(self, shape: Shape, loc: Variable, scale: Variable) -> Variable:
        return loc + scale * self._noise(self._routine, shape)


def _nearer_tail(p: Variable) -> Variable:
    return where(p < 0.5, p, 1 - p)


def _distance(z: Variable) -> Variable:
    """`abs(z)` with a slope of 1 at 0, for functions of it that are smooth there."""
    return where(z < 0, -z, z)


@elementwise
def cauchy_log_prob(z: Expr) -> Expr:
    return -2 * m.log(m.hypot(z, 1)) - math.log(pi)  # no square that could overflow


class Cauchy(_LocationScale):
    """The density `1 / (pi * scale * (1 + z ** 2))`, where z is `(x - loc) / scale`.

    Its mean and variance do not exist: they are NaN, with a warning.
    """

    _routine = "standard_cauchy"

    def _standard_log_prob(self, z: Variable) -> Variable:
        return cauchy_log_prob(z)

    def _mean(self, loc: Variable, _: Variable) -> Variable:
        warnings.warn(
            "A Cauchy distribution has no mean or variance.", RuntimeWarning, stacklevel=4
        )
        return constant(nan, loc)

    _variance = _mean

    def _entropy(self, _: Variable, scale: Variable) -> Variable:
        return log(scale) + math.log(4 * pi)

    def _cdf(self, x: Variable, loc: Variable, scale: Variable) -> Variable:
        return arctan2(constant(1, x), -standardized(x, loc, scale)) / pi

    def _icdf(self, x: Variable, loc: Variable, scale: Variable) -> Variable:
        # tan(pi * (x - 0.5)), in a form that keeps the digits of both tails.
        return loc + scale * sin(pi * (x - 0.5)) / sin(pi * _nearer_tail(x))


class Gumbel(_LocationScale):
    """The density `exp(-z - exp(-z)) / scale` of maxima, where z is `(x - loc) / scale`."""

    _routine = "gumbel"

    def _standard_log_prob(self, z: Variable) -> Variable:
        return -z - exp(-z)

    def _mean(self, loc: Variable, scale: Variable) -> Variable:
        return loc + euler_gamma * scale

    def _variance(self, _: Variable, scale: Variable) -> Variable:
        return (pi * scale) ** 2 / 6

    def _entropy(self, _: Variable, scale: Variable) -> Variable:
        return log(scale) + (euler_gamma + 1)

    def _kl(self, other: Gumbel) -> Variable:
        (loc1, scale1), (loc2, scale2) = self._operands(), other._operands()
        shift, ratio = standardized(loc1, loc2, scale2), scale1 / scale2
        return shift - log(ratio) + euler_gamma * (ratio - 1) + expm1(lgamma(ratio + 1) - shift)


class Laplace(_LocationScale):
    """The density `exp(-abs(x - loc) / scale) / (2 * scale)`."""

    _routine = "laplace"

    def _standard_log_prob(self, z: Variable) -> Variable:
        return -abs(z) - math.log(2)

    def _mean(self, loc: Variable, _: Variable) -> Variable:
        return loc

    _mode = _mean

    def _variance(self, _: Variable, scale: Variable) -> Variable:
        return 2 * scale**2

    def _entropy(self, _: Variable, scale: Variable) -> Variable:
        return log(scale) + (1 + math.log(2))

    def _cdf(self, x: Variable, loc: Variable, scale: Variable) -> Variable:
        z = standardized(x, loc, scale)
        tail = exp(-_distance(z)) / 2
        return where(z < 0, tail, 1 - tail)

    def _icdf(self, x: Variable, loc: Variable, scale: Variable) -> Variable:
        left = log_probability(2 * _nearer_tail(x))
        return loc + scale * where(x < 0.5, left, -left)

    def _kl(self, other: Laplace) -> Variable:
        (loc1, scale1), (loc2, scale2) = self._operands(), other._operands()
        gap, ratio = _distance(loc1 - loc2), scale1 / scale2
        return gap / scale2 + ratio * exp(-gap / scale1) - log(ratio) - 1


class Uniform(Family):
    """The same density from `low` to `high`, or from `loc` to `loc + scale`, ends included."""

    _param_names = ("low", "high")
    _support = "[low, high]"

    def __init__(
        self,
        *,
        low: Value | None = None,
        high: Value | None = None,
        loc: Value | None = None,
        scale: Value | None = None,
    ) -> None:
        choices = {"low": low, "high": high, "loc": loc, "scale": scale}
        given = {name: value for name, value in choices.items() if value is not None}
        if list(given) not in (["low", "high"], ["loc", "scale"]):
            raise ValueError(f"Uniform takes low and high, or loc and scale, not {list(given)}.")
        self.low = self.loc = self._adopt(**given)[0]

    @property
    def high(self) -> Variable:
        return self._parameter("high", lambda: self._operands()[1])

    @property
    def scale(self) -> Variable:
        return self._parameter("scale", lambda: self._operands()[2])

    def _operands(self) -> tuple[Variable, ...]:
        low, other = super()._operands()
        return (low, other, other - low) if "high" in self._given else (low, low + other, other)

    def _mean(self, low: Variable, _: Variable, width: Variable) -> Variable:
        return low + width / 2

    def _variance(self, low: Variable, _: Variable, width: Variable) -> Variable:
        return width**2 / 12

    def _entropy(self, low: Variable, _: Variable, width: Variable) -> Variable:
        return log(width)

    def _log_prob(self, x: Variable, low: Variable, high: Variable, width: Variable) -> Variable:
        return replace(x != x, nan, replace(is_outside(x, low, high), -inf, -log(width)))

    def _cdf(self, x: Variable, low: Variable, _: Variable, width: Variable) -> Variable:
        return clip(standardized(x, low, width), 0.0, 1.0)

    def _icdf(self, x: Variable, low: Variable, _: Variable, width: Variable) -> Variable:
        return low + width * x

    def _sample(self, shape: Shape, low: Variable, high: Variable, width: Variable) -> Variable:
        return low + width * self._noise("random_sample", shape)

    def _kl(self, other: Uniform) -> Variable:
        (low1, high1, width1), (low2, high2, width2) = self._operands(), other._operands()
        return replace(either(low1 < low2, high1 > high2), inf, log(width2 / width1))

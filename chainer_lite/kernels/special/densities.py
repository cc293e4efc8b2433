"""The densities under the incomplete gamma and beta functions, and their derivatives.

Each is `x ** (a - 1)` times a *cofactor* that is smooth at 0. The *shapes* are a, or a and b.
Orders count the derivatives by each shape and then by x. All arrays are flat and of one length.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.special import leibniz
from chainer_lite.kernels.special.leibniz import Orders
from chainer_lite.kernels.special.pointwise import polygamma, polygamma_step, times

Shapes = Sequence[Array]


def _log_bump(a: Array, x: Array) -> Array:
    """`log(x ** a * exp(-x) / gamma(a))`. For a large a, Stirling's series keeps the digits."""
    excess, s = (x - a) / a, 1 / (a * a)
    log_ratio = np.where(abs(excess) < 0.5, np.log1p(excess), np.log(x) - np.log(a))
    remainder = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680))) / a
    large = a * (log_ratio - excess) + np.log(a / (2 * math.pi)) / 2 - remainder
    return np.where(a > 30, large, a * np.log(x) - x - special.gammaln(a))


class Density(abc.ABC):
    """A density on (0, end). It is log-concave in a *coordinate* that runs over all reals."""

    name: str
    end: float

    @abc.abstractmethod
    def tails(self, shapes: Shapes, x: Array) -> tuple[Array, Array]:
        """The mass below x, and that above."""

    @abc.abstractmethod
    def log(self, shapes: Shapes, x: Array) -> Array:
        """The logarithm of the density, inside the support."""

    @abc.abstractmethod
    def of_log_constant(self, orders: Orders, shapes: Shapes) -> Array:
        """A derivative, by the shapes, of the logarithm of the normalizing constant."""

    @abc.abstractmethod
    def of_log_cofactor(self, orders: Orders, shapes: Shapes, x: Array) -> Array | float:
        """A derivative of the logarithm of the cofactor, less that of the constant."""

    @abc.abstractmethod
    def locally(self, shapes: Shapes, x: Array) -> tuple[Array, Array, Array]:
        """In the coordinate: the log-density's slope and downward curvature, and the slope of x."""

    @abc.abstractmethod
    def moved(self, shapes: Shapes, x: Array, step: Array) -> tuple[Array, list[Array]]:
        """After a step in the coordinate: the log-density's change, and each shape's statistic."""

    def derivative(self, orders: Orders, shapes: Shapes, x: Array, log_level: Array) -> Array:
        """A derivative of the density, scaled as if its logarithm were `log_level`.

        At the edges it is not scaled, and is the limit from inside.
        """
        by_a, *by_others, by_x = orders
        power, log_x = shapes[0] - 1, np.log(x)
        log_constant = self.of_log_constant((0,) * len(shapes), shapes)

        def of_log(each: Orders) -> Array | float:
            constant = 0 if each[-1] else self.of_log_constant(each[:-1], shapes)
            return constant + self.of_log_cofactor(each, shapes, x)

        cofactor = leibniz.of_exp(orders, of_log)
        total = np.zeros_like(x)
        for j in range(by_x + 1):
            # After j derivatives by x, the power has a polynomial in log(x) in front.
            falling = [_falling_factorial(j, k, power) for k in range(by_a + 1)]
            polynomial = np.zeros_like(x)
            for i in range(by_a, -1, -1):
                polynomial = times(polynomial, log_x) + sum(
                    math.comb(by_a, k)
                    * math.comb(k, i)
                    * falling[k - i]
                    * cofactor[(by_a - k, *by_others, by_x - j)]
                    for k in range(i, by_a + 1)
                )
            at_zero = log_constant + special.xlogy(power - j, x)
            size = np.exp(np.where(x == 0, at_zero, log_level - j * log_x))
            term = math.comb(by_x, j) * np.where(size == 0, 0, times(polynomial, size))
            total = np.where(np.isinf(term), term, total + term)  # the lowest power prevails
        return total


def _falling_factorial(count: int, order: int, p: Array) -> Array:
    """A derivative of `p * (p - 1) * ...`, which has `count` factors."""
    derivatives = [np.ones_like(p)] + [np.zeros_like(p)] * order
    for factor in range(count):
        derivatives = [
            (p - factor) * each + k * derivatives[k - 1] for k, each in enumerate(derivatives)
        ]
    return derivatives[order]


class Gamma(Density):
    """Its coordinate is `log(x)`."""

    name = "the incomplete gamma function"
    end = math.inf

    def tails(self, shapes: Shapes, x: Array) -> tuple[Array, Array]:
        return special.gammainc(*shapes, x), special.gammaincc(*shapes, x)

    def log(self, shapes: Shapes, x: Array) -> Array:
        return _log_bump(shapes[0], x) - np.log(x)

    def of_log_constant(self, orders: Orders, shapes: Shapes) -> Array:
        return -(polygamma(orders[0] - 1, *shapes) if orders[0] else special.gammaln(*shapes))

    def of_log_cofactor(self, orders: Orders, shapes: Shapes, x: Array) -> Array | float:
        return -1.0 if orders == (0, 1) else 0.0

    def locally(self, shapes: Shapes, x: Array) -> tuple[Array, Array, Array]:
        return shapes[0] - x, x, x

    def moved(self, shapes: Shapes, x: Array, step: Array) -> tuple[Array, list[Array]]:
        return shapes[0] * step - x * np.expm1(step), [np.log(x) + step]


class Beta(Density):
    """Its coordinate is `logit(x)`."""

    name = "the incomplete beta function"
    end = 1.0

    def tails(self, shapes: Shapes, x: Array) -> tuple[Array, Array]:
        return special.betainc(*shapes, x), special.betaincc(*shapes, x)

    def log(self, shapes: Shapes, x: Array) -> Array:
        a, b = shapes
        n = a + b
        bumps = _log_bump(a, n * x) + _log_bump(b, n * (1 - x)) - _log_bump(n, n)
        direct = a * np.log(x) + b * np.log1p(-x) - special.betaln(a, b)
        return np.where(n * x > 1e-300, bumps, direct) - np.log(x) - np.log1p(-x)

    def of_log_constant(self, orders: Orders, shapes: Shapes) -> Array:
        (a, b), (by_a, by_b) = shapes, orders
        if by_a and by_b:
            return polygamma(by_a + by_b - 1, a + b)
        if by_a or by_b:
            return polygamma_step(by_a - 1, a, b) if by_a else polygamma_step(by_b - 1, b, a)
        return -special.betaln(a, b)

    def of_log_cofactor(self, orders: Orders, shapes: Shapes, x: Array) -> Array | float:
        by_a, by_b, by_x = orders
        if by_a or by_b > 1:
            return 0.0
        of_log = -math.factorial(by_x - 1) / (1 - x) ** by_x if by_x else np.log1p(-x)
        return of_log if by_b else (shapes[1] - 1) * of_log

    def locally(self, shapes: Shapes, x: Array) -> tuple[Array, Array, Array]:
        a, b = shapes
        return a * (1 - x) - b * x, (a + b) * x * (1 - x), x * (1 - x)

    def moved(self, shapes: Shapes, x: Array, step: Array) -> tuple[Array, list[Array]]:
        log_x, log_y, is_short = np.log(x), np.log1p(-x), abs(step) < 1
        x_falls = np.where(
            is_short, np.log1p((1 - x) * np.expm1(-step)), np.logaddexp(log_x, log_y - step)
        )
        y_falls = np.where(
            is_short, np.log1p(x * np.expm1(step)), np.logaddexp(log_y, log_x + step)
        )
        return -shapes[0] * x_falls - shapes[1] * y_falls, [log_x - x_falls, log_y - y_falls]

    def derivative(self, orders: Orders, shapes: Shapes, x: Array, log_level: Array) -> Array:
        """By symmetry, the upper half is the lower one of the density with the shapes swapped."""
        (a, b), (by_a, by_b, by_x) = shapes, orders
        y, low, high = np.empty_like(x), x <= 0.5, x > 0.5
        y[low] = super().derivative(orders, (a[low], b[low]), x[low], log_level[low])
        y[high] = (-1) ** by_x * super().derivative(
            (by_b, by_a, by_x), (b[high], a[high]), 1 - x[high], log_level[high]
        )
        return y


BY_NAME = {"gamma": Gamma(), "beta": Beta()}

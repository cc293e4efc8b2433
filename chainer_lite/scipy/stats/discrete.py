"""Distributions of counts. Their probabilities are incomplete gamma and beta functions."""

from __future__ import annotations

import abc
import math

import numpy as np

from chainer_lite.autograd.numpy_dispatch import on_arrays
from chainer_lite.autograd.traced.array import has_derivative
from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy.special.gamma_family import betaln
from chainer_lite.scipy.special.incomplete import (
    Tail,
    lower_beta,
    lower_gamma,
    upper_beta,
    upper_gamma,
)
from chainer_lite.scipy.special.logarithms import xlog1py
from chainer_lite.scipy.special.pointwise import choose, constant, log, number, quotient
from chainer_lite.scipy.stats.family import REQUIRED, Family, log_power


class Discrete(Family):
    """A distribution on 0, 1, 2, ... Its methods take a count in the support, and the shapes."""

    point = "k"
    shapes: tuple[str, ...]
    tails: tuple[Tail, Tail]  # of `cdf` and of `sf`
    methods = ("pmf", "logpmf", "cdf", "logcdf", "sf", "logsf")

    def __init__(self) -> None:
        self.parameters = {**dict.fromkeys(self.shapes, REQUIRED), "loc": 0}

    @abc.abstractmethod
    def pmf(self, k: Variable, *shapes: Variable) -> Variable: ...

    @abc.abstractmethod
    def logpmf(self, k: Variable, *shapes: Variable) -> Variable: ...

    @abc.abstractmethod
    def of_tail(self, k: Variable, *shapes: Variable) -> tuple[Variable, ...]:
        """The arguments of the incomplete function."""

    def last(self, name: str, *shapes: Variable) -> Variable | float:
        """The end of the support."""
        return math.inf

    def formula(self, name: str, method: str, value: Variable, *operands: Variable) -> Variable:
        k, *shapes, loc = operands
        last, count = self.last(name, *shapes), constant(np.floor, k - loc)
        is_flat = (count < 0) | (count == math.inf)
        if method.endswith("pmf"):
            _check_is_constant(name, "k", k)
            _check_is_constant(name, "loc", loc)
            is_flat = is_flat | (count > last) | (count != k - loc)
        else:
            is_flat = is_flat | (count >= last)
        is_flat = is_flat & ~on_arrays(np.isnan, value)
        # The last shape may lie at an edge of its range, where a slope is infinite.
        count, shapes[-1] = choose(is_flat, 0, count), choose(is_flat, 0.5, shapes[-1])
        if method.endswith("pmf"):
            return choose(is_flat, 0, getattr(self, method)(count, *shapes))
        tail = self.tails[method.endswith("sf")]
        function = tail.log_mass if method.startswith("log") else tail.mass
        return choose(is_flat, 0, function(*self.of_tail(count, *shapes)))


def _check_is_constant(name: str, parameter: str, x: Variable) -> None:
    if has_derivative(x):
        raise TypeError(
            f"{name} has no derivative by `{parameter}`, which is a whole number. "
            "Pass it as a plain or an integer array."
        )


class Poisson(Discrete):
    shapes = ("mu",)
    tails = (upper_gamma, lower_gamma)

    def pmf(self, k: Variable, *shapes: Variable) -> Variable:
        return lower_gamma.slope(k + 1, *shapes)

    def logpmf(self, k: Variable, *shapes: Variable) -> Variable:
        return log_power(k, *shapes) - shapes[0]

    def of_tail(self, k: Variable, *shapes: Variable) -> tuple[Variable, ...]:
        return (k + 1, *shapes)


class Binomial(Discrete):
    shapes: tuple[str, ...] = ("n", "p")
    tails = (upper_beta, lower_beta)

    def _trials(self, *shapes: Variable) -> Variable:
        return shapes[0] if len(shapes) == 2 else number(1, shapes[0])

    def last(self, name: str, *shapes: Variable) -> Variable:
        _check_is_constant(name, "n", self._trials(*shapes))
        return self._trials(*shapes)

    def pmf(self, k: Variable, *shapes: Variable) -> Variable:
        n = self._trials(*shapes)
        return quotient()(lower_beta.slope(k + 1, n - k + 1, shapes[-1]), n + 1)

    def logpmf(self, k: Variable, *shapes: Variable) -> Variable:
        return log_power(k, shapes[-1]) + xlog1py(self._trials(*shapes) - k, -shapes[-1])

    def of_tail(self, k: Variable, *shapes: Variable) -> tuple[Variable, ...]:
        n = self._trials(*shapes)
        return k + 1, choose(n == 0, 1, n - k), shapes[-1]


class Bernoulli(Binomial):
    shapes = ("p",)


class NegativeBinomial(Discrete):
    shapes = ("n", "p")
    tails = (lower_beta, upper_beta)

    def pmf(self, k: Variable, *shapes: Variable) -> Variable:
        n, p = shapes
        return quotient()(p * lower_beta.slope(n, k + 1, p), n + k)

    def logpmf(self, k: Variable, *shapes: Variable) -> Variable:
        n, p = shapes
        return log_power(n, p) + xlog1py(k, -p) - betaln(n, k + 1) - log(n + k)

    def of_tail(self, k: Variable, *shapes: Variable) -> tuple[Variable, ...]:
        return shapes[0], k + 1, shapes[1]


FAMILIES: dict[str, Family] = {
    "bernoulli": Bernoulli(),
    "binom": Binomial(),
    "nbinom": NegativeBinomial(),
    "poisson": Poisson(),
}

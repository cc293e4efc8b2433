"""Distributions of whole numbers. Between those, `log_prob` follows the same formula."""

from __future__ import annotations

import functools
from math import inf

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.distributions.distribution import Value
from chainer_lite.distributions.edges import (
    either,
    elementwise,
    is_outside,
    log_complement,
    log_probability,
    log_ratio_mean,
    replace,
    supported,
    weighted,
    weighted_term,
)
from chainer_lite.distributions.family import Family
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.pointwise import softplus
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.math.exponential import log
from chainer_lite.functions.special.gamma import lgamma
from chainer_lite.kernels.random import sampling


@elementwise
def bernoulli_probability(logit: Expr) -> Expr:
    return m.precise_sigmoid(logit)


@elementwise
def bernoulli_log_prob(x: Expr, logit: Expr) -> Expr:
    return -weighted_term(x, m.softplus(-logit)) - weighted_term(1 - x, m.softplus(logit))


class Bernoulli(Family):
    """1 with probability `p`, and otherwise 0. Give `p` or its `logit`, `log(p / (1 - p))`.

    `log_prob` and `prob` are linear in x, which suits soft targets. With `binary_check`, any x but
    0 and 1 has probability 0. Samples are integers.
    """

    _param_names = ("logit",)
    _support = "{0, 1}"

    def __init__(
        self, p: Value | None = None, logit: Value | None = None, binary_check: bool = False
    ) -> None:
        self._adopt(**self._one_of(p=p, logit=logit))
        self._has_logit = p is None
        self.binary_check = binary_check

    @property
    def p(self) -> Variable:
        return self._parameter("p", lambda: self._mean(self._wide("logit")))

    @property
    def logit(self) -> Variable:
        def derive() -> Variable:
            log_p, log_q = self._log_chances(self._wide("p"))
            return log_p - log_q

        return self._parameter("logit", derive)

    # `given` is p or the logit. Neither is turned into the other, which would lose the extremes.

    def _mean(self, given: Variable) -> Variable:
        return bernoulli_probability(given) if self._has_logit else given

    def _chances(self, given: Variable) -> tuple[Variable, Variable]:
        return self._mean(given), self._mean(-given if self._has_logit else 1 - given)

    def _log_chances(self, given: Variable) -> tuple[Variable, Variable]:
        if self._has_logit:
            return -softplus(-given), -softplus(given)
        return log_probability(given), log_complement(given)

    def _variance(self, given: Variable) -> Variable:
        p, q = self._chances(given)
        return p * q

    def _entropy(self, given: Variable) -> Variable:
        (p, q), (log_p, log_q) = self._chances(given), self._log_chances(given)
        return -weighted(p, log_p) - weighted(q, log_q)

    def _unless_fraction(self, x: Variable, y: Variable, otherwise: float) -> Variable:
        if not self.binary_check:
            return y
        return where(either(x == 0, x == 1), y, replace(x == x, otherwise, y))

    def _log_prob(self, x: Variable, given: Variable) -> Variable:
        if self._has_logit:
            y = bernoulli_log_prob(x, given)
        else:
            log_p, log_q = self._log_chances(given)
            y = weighted(x, log_p) + weighted(1 - x, log_q)
        return self._unless_fraction(x, y, -inf)

    def _prob(self, x: Variable, *operands: Variable) -> Variable:
        p, q = self._chances(*operands)
        return self._unless_fraction(x, x * p + (1 - x) * q, 0)

    def _sample(self, shape: Shape, given: Variable) -> Variable:
        kernel = functools.partial(sampling.coin_flips, "Bernoulli.sample: p")
        return self._drawn(kernel, shape, self._mean(given))

    def _kl(self, other: Bernoulli) -> Variable:
        (own,), (others,) = self._operands(), other._operands()
        outcomes = self._chances(own), self._log_chances(own), other._log_chances(others)
        of_one, of_zero = map(log_ratio_mean, *outcomes)
        return of_one + of_zero


class Geometric(Family):
    """The number of trials up to the first success, each of probability `p`: 1, 2, 3, ...

    Samples are floats, and pass no gradient.
    """

    _param_names = ("p",)
    _support = "positive integer"

    def __init__(self, p: Value) -> None:
        (self.p,) = self._adopt(p=p)

    def _mean(self, p: Variable) -> Variable:
        return 1 / p

    def _variance(self, p: Variable) -> Variable:
        return (1 - p) / p / p

    def _entropy(self, p: Variable) -> Variable:
        return -log(p) - weighted(1 - p, log_complement(p)) / p

    def _log_prob(self, x: Variable, p: Variable) -> Variable:
        failures = x - 1
        return supported(
            failures, is_outside(failures, 0), lambda n: weighted(n, log_complement(p)) + log(p)
        )

    def _sample(self, shape: Shape, p: Variable) -> Variable:
        return self._draw("geometric", sampling.POSITIVE_PROBABILITY, shape, p=p)

    def _kl(self, other: Geometric) -> Variable:
        p1, p2 = self._wide("p"), other._wide("p")
        return log(p1 / p2) + log_ratio_mean(1 - p1, log_complement(p1), log_complement(p2)) / p1


class Poisson(Family):
    """The number of independent events, whose mean is `lam`: 0, 1, 2, ...

    Samples are floats, and pass no gradient.
    """

    _needs_float64 = True
    _param_names = ("lam",)
    _support = "non negative integer"

    def __init__(self, lam: Value) -> None:
        (self.lam,) = self._adopt(lam=lam)

    def _mean(self, lam: Variable) -> Variable:
        return lam

    _variance = _mean

    def _log_prob(self, x: Variable, lam: Variable) -> Variable:
        return supported(
            x, is_outside(x, 0), lambda x: weighted(x, log_probability(lam)) - lgamma(x + 1) - lam
        )

    def _sample(self, shape: Shape, lam: Variable) -> Variable:
        return self._draw("poisson", sampling.NONNEGATIVE, shape, lam=lam)

    def _kl(self, other: Poisson) -> Variable:
        lam1, lam2 = self._wide("lam"), other._wide("lam")
        return log_ratio_mean(lam1, log_probability(lam1), log_probability(lam2)) - lam1 + lam2

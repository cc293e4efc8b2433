"""Special functions. The references are Python's own, and integrals."""

import math
import statistics

import numpy as np
from scipy import integrate

from tests.ops.pointwise import between, formula_rows, unsummed_in_chainer
from tests.ops.table import Refusal, Sample, array_of, fixed, integers, positive, uniform


def each(function):
    return np.vectorize(function, otypes=[float])


def integral(integrand):
    return integrate.quad(integrand, 0, np.inf, epsabs=1e-13, epsrel=1e-13)[0]


@each
def zeta(s, q):
    """Hermite's integral."""

    def integrand(t):
        decay = math.exp(-2 * math.pi * t) / -math.expm1(-2 * math.pi * t)
        return math.sin(s * math.atan(t / q)) * (q * q + t * t) ** (-s / 2) * decay

    return q**-s / 2 + q ** (1 - s) / (s - 1) + 2 * integral(integrand)


@each
def polygamma(n, x):
    if n > 0:
        return (-1) ** (n + 1) * math.factorial(n) * zeta(n + 1, x)
    return -np.euler_gamma + integral(lambda t: (np.exp(-t) - np.exp(-x * t)) / -np.expm1(-t))


erfc = each(math.erfc)
ndtri = each(statistics.NormalDist().inv_cdf)


def ndtr(x):
    return erfc(-x / math.sqrt(2)) / 2


def orders(*shape):
    return integers(*shape, high=4)


ROWS = [
    *formula_rows("erf", each(math.erf), between(-2, 2)),
    *formula_rows("erfc", erfc, between(-2, 2)),
    *formula_rows("erfcx", lambda x: np.exp(x * x) * erfc(x), between(-1, 6)),
    *formula_rows("erfinv", lambda x: ndtri((1 + x) / 2) / math.sqrt(2), between(-0.8, 0.8)),
    *formula_rows("erfcinv", lambda x: -ndtri(x / 2) / math.sqrt(2), between(0.2, 1.8)),
    *formula_rows("ndtr", ndtr, between(-3, 3)),
    *formula_rows("log_ndtr", lambda x: np.log(ndtr(x)), between(-6, 3)),
    *formula_rows("ndtri", ndtri, between(0.15, 0.85)),
    *formula_rows("lgamma", each(math.lgamma), positive),
    *formula_rows("digamma", lambda x: polygamma(0, x), positive),
    *unsummed_in_chainer(formula_rows("polygamma", polygamma, orders, between(1, 3))),
    *formula_rows("zeta", lambda q: zeta(2.5, q), between(1, 3), call=lambda F, q: F.zeta(2.5, q)),
    Sample(
        "zeta",
        lambda F, x, q: F.zeta(array_of(x), q),
        zeta,
        (fixed([1.5, 2, 4]), uniform(2, 3, low=1, high=3)),
        "array",
        constants=(0,),
    ),
    Refusal(
        "polygamma: n is float32, but must be an integer",
        lambda F, x: F.polygamma(x, x),
        (positive(2),),
    ),
    Refusal("zeta: x needs a gradient", lambda F, x: F.zeta(x + 1, x), (positive(2),)),
]

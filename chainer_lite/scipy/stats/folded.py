"""The distributions of the size of a normal and of a Cauchy variable."""

from __future__ import annotations

import math

from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.math.trigonometric import arctan2, tan
from chainer_lite.functions.special.error_functions import erf, log_ndtr, ndtr, ndtri
from chainer_lite.scipy.special.pointwise import log, number
from chainer_lite.scipy.stats.continuous import Cauchy, Continuous, Normal
from chainer_lite.scipy.stats.family import Family

_RIGHT_ANGLE = math.pi / 2


class HalfNormal(Continuous):
    low = 0

    def logpdf(self, u: Variable) -> Variable:
        return Normal().logpdf(u) + math.log(2)

    def cdf(self, u: Variable) -> Variable:
        return erf(u / math.sqrt(2))

    def logcdf(self, u: Variable) -> Variable:
        return log(self.cdf(u))

    def sf(self, u: Variable) -> Variable:
        return 2 * ndtr(-u)

    def logsf(self, u: Variable) -> Variable:
        return log_ndtr(-u)

    def ppf(self, q: Variable) -> Variable:
        return self.isf(1 - q)

    def isf(self, q: Variable) -> Variable:
        return -ndtri(q / 2)


class HalfCauchy(Continuous):
    low = 0

    def logpdf(self, u: Variable) -> Variable:
        return Cauchy().logpdf(u) + math.log(2)

    def cdf(self, u: Variable) -> Variable:
        return arctan2(u, number(1, u)) / _RIGHT_ANGLE

    def logcdf(self, u: Variable) -> Variable:
        return log(self.cdf(u))

    def sf(self, u: Variable) -> Variable:
        return arctan2(number(1, u), u) / _RIGHT_ANGLE

    def logsf(self, u: Variable) -> Variable:
        return log(self.sf(u))

    def ppf(self, q: Variable) -> Variable:
        return tan(_RIGHT_ANGLE * q)

    def isf(self, q: Variable) -> Variable:
        return 1 / tan(_RIGHT_ANGLE * q)


FAMILIES: dict[str, Family] = {"halfcauchy": HalfCauchy(), "halfnorm": HalfNormal()}

"""The densities of the multivariate normal and the Dirichlet distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

from chainer_lite.autograd.ops.shaping import reshape, spread_to
from chainer_lite.autograd.traced.computing import as_variable_of
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.triangles import tril
from chainer_lite.functions.linalg.linear_algebra import cholesky, solve_triangular
from chainer_lite.functions.numpy_adapters.operands import has_variable
from chainer_lite.scipy.special.gamma_family import gammaln
from chainer_lite.scipy.special.incomplete import lower_beta
from chainer_lite.scipy.special.pointwise import choose, exp, log, number
from chainer_lite.scipy.stats.family import REQUIRED, Family, log_power


class MultivariateNormal(Family):
    parameters = {"mean": None, "cov": 1, "allow_singular": False}  # noqa: RUF012
    freezing_options = dict.fromkeys(["seed", "maxpts", "abseps", "releps"])
    methods = ("pdf", "logpdf")
    is_elementwise = False

    def completed(self, *arguments: Any) -> Sequence[Any]:
        x, mean, cov = arguments
        if isinstance(cov, scipy.stats.Covariance):
            raise TypeError(
                "scipy.stats.multivariate_normal: with traced values, `cov` must be an array "
                "and not a Covariance. Pass `cov.covariance`."
            )
        cov = 1 if cov is None else cov
        if mean is None:
            shape = as_variable_of(cov).shape if has_variable(cov) else np.shape(cov)
            mean = np.zeros(shape[0] if len(shape) > 1 else 1)
        return x, mean, cov

    def formula(self, name: str, method: str, value: Variable, *operands: Variable) -> Variable:
        x, mean, cov = operands
        size = mean.size
        if size == 1 and x.ndim < 2:
            x = reshape(x, (x.size, 1))
        deviations = reshape(x - reshape(mean, size), (-1, x.shape[-1] if size == 1 else size))
        if cov.ndim < 2:
            variances = spread_to(cov, (size,))
            squares = (deviations * deviations / variances).sum(axis=1)
            log_det = log(variances).sum()
        else:
            factor = cholesky(tril(cov) + tril(cov, -1).T)  # SciPy reads the lower triangle
            whitened = solve_triangular(factor, deviations.T, lower=True)
            squares, log_det = (whitened * whitened).sum(axis=0), 2 * log(factor.diagonal()).sum()
        y = reshape(-0.5 * (squares + log_det + size * math.log(2 * math.pi)), value.shape)
        return exp(y) if method == "pdf" else y


class Dirichlet(Family):
    parameters = {"alpha": REQUIRED}  # noqa: RUF012
    freezing_options = {"seed": None}  # noqa: RUF012
    methods = ("pdf", "logpdf")
    is_elementwise = False

    def formula(self, name: str, method: str, value: Variable, *operands: Variable) -> Variable:
        x, alpha = operands
        x = reshape(x, (len(x), math.prod(x.shape[1:])))
        if len(x) < len(alpha):
            x = concat((x, 1 - x.sum(axis=0, keepdims=True)), 0)
        log_constant = gammaln(alpha.sum()) - gammaln(alpha).sum()
        alpha = reshape(alpha, (len(alpha), 1))
        if method == "logpdf":
            return reshape(log_constant + log_power(alpha - 1, x).sum(axis=0), value.shape)
        # The powers of 0 stay outside the exponential, which would hide their slopes.
        is_zero = x == 0
        inside = exp(log_constant + log_power(alpha - 1, choose(is_zero, 1, x)).sum(axis=0))
        powers = lower_beta.slope(alpha, number(1, x), choose(is_zero, x, 0.5)) / alpha
        return reshape(inside * choose(is_zero, powers, 1).prod(axis=0), value.shape)


FAMILIES: dict[str, Family] = {
    "dirichlet": Dirichlet(),
    "multivariate_normal": MultivariateNormal(),
}

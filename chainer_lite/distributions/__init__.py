"""Probability distributions whose methods are differentiable. Import this as `D`."""

from chainer_lite.distributions.categorical import Categorical, OneHotCategorical
from chainer_lite.distributions.counts import Bernoulli, Geometric, Poisson
from chainer_lite.distributions.gamma import Chisquare, Exponential, Gamma, Pareto
from chainer_lite.distributions.independent import Independent
from chainer_lite.distributions.location_scale import Cauchy, Gumbel, Laplace, Uniform
from chainer_lite.distributions.multivariate_normal import MultivariateNormal
from chainer_lite.distributions.normal import LogNormal, Normal
from chainer_lite.distributions.simplex import Beta, Dirichlet

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Cauchy",
    "Chisquare",
    "Dirichlet",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "Independent",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "Pareto",
    "Poisson",
    "Uniform",
]

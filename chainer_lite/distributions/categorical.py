"""Choosing one of the classes along the last axis."""

from __future__ import annotations

import functools
from math import nan

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.indexing import gather
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import FLOAT64, DType
from chainer_lite.distributions.edges import log_probability, log_ratio_mean, replace, weighted
from chainer_lite.distributions.family import Family, as_constant
from chainer_lite.functions.activation.softmax import log_softmax, softmax
from chainer_lite.kernels.random import sampling


class _Choice(Family):
    _param_names = ("p",)

    @property
    def p(self) -> Variable:
        return self._parameter("p", self._wide_p)

    @property
    def log_p(self) -> Variable:
        return self._narrow(self._wide_log_p())

    def _wide_p(self) -> Variable:
        return self._wide("p") if "p" in self._given else softmax(self._wide("logit"), -1)

    def _wide_log_p(self) -> Variable:
        if "p" in self._given:
            return log_probability(self._wide("p"))
        return log_softmax(self._wide("logit"), -1)

    def _operands(self) -> tuple[Variable, ...]:
        return ()

    def _entropy(self) -> Variable:
        return -sum(weighted(self._wide_p(), self._wide_log_p()), -1)

    def _classes(self, shape: Shape) -> Variable:
        kernel = functools.partial(sampling.class_draws, f"{type(self).__name__}.sample: p")
        return self._drawn(kernel, shape, self._wide_p(), own_axes=1)

    def _divergence(self, other: _Choice) -> Variable:
        p, log_p, log_q = self._wide_p(), self._wide_log_p(), other._wide_log_p()
        if p.shape[-1] != log_q.shape[-1]:
            raise InvalidType(
                f"kl_divergence: dist1 has {p.shape[-1]} classes, but dist2 has {log_q.shape[-1]}."
            )
        return sum(log_ratio_mean(p, log_p, log_q), -1)


class Categorical(_Choice):
    """The index of a class. Give the classes' probabilities `p`, or `logit` for a softmax.

    Samples are integers. A label that is no class raises on the CPU, and gives NaN on a GPU.
    """

    def __init__(self, p: Operand | None = None, *, logit: Operand | None = None) -> None:
        self._adopt((1,), **self._one_of(p=p, logit=logit))

    @property
    def _points_dtype(self) -> DType:
        return FLOAT64  # float32 cannot tell apart the labels of a large vocabulary

    def _log_prob(self, x: Variable) -> Variable:
        log_p = self._wide_log_p()
        labels, is_wrong = without_gradient(
            sampling.class_index, "Categorical: labels", x, log_p.shape[-1], lift=stackwise
        )
        rows = sampling.open_grid(log_p.shape[:-1], underlying_array(x))
        return replace(is_wrong, nan, as_variable(gather(log_p, (*rows, labels))))

    def _sample(self, shape: Shape) -> Variable:
        return self._classes(shape)

    _kl = _Choice._divergence


class OneHotCategorical(_Choice):
    """A vector with a 1 at a class drawn with probabilities `p`, and 0 elsewhere.

    Samples are floats, and pass no gradient.
    """

    def __init__(self, p: Operand) -> None:
        self._adopt((1,), p=p)

    @property
    def event_shape(self) -> Shape:
        return self.p.shape[-1:]

    def _mean(self) -> Variable:
        return self._wide_p()

    def _variance(self) -> Variable:
        p = self._wide_p()
        return p * (1 - p)

    def _log_prob(self, x: Variable) -> Variable:
        return sum(weighted(x, self._wide_log_p()), -1)

    def _sample(self, shape: Shape) -> Variable:
        ids, like = self._classes(shape[:-1]), underlying_array(self.p)
        return as_constant(without_gradient(sampling.one_hot, ids, like, lift=stackwise))

    _kl = _Choice._divergence

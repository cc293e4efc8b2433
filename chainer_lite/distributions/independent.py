"""Regarding part of a batch as one event."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.autograd.checks import as_integer
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.shaping import broadcast_to, reshape
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import ArrayModule, Shape
from chainer_lite.distributions.distribution import Distribution, Value, kl_divergence, register_kl
from chainer_lite.distributions.edges import constant
from chainer_lite.distributions.family import check_same_events
from chainer_lite.functions.linalg.linear_algebra import Triangle
from chainer_lite.functions.math.cumulative import prod

# How the parts' values make the whole's. Other statistics are just those of the parts.
_REDUCTIONS = dict.fromkeys(("entropy", "log_prob", "log_cdf", "log_survival_function"), sum)
_REDUCTIONS |= dict.fromkeys(("prob", "cdf", "survival_function", "perplexity"), prod)


class Independent(Distribution):
    """`distribution`, with its last `reinterpreted_batch_ndims` batch axes joined to the event.

    By default that is all but the first. Log-probabilities and entropies are summed over them.
    """

    def __init__(
        self, distribution: Distribution, reinterpreted_batch_ndims: int | None = None
    ) -> None:
        if not isinstance(distribution, Distribution):
            raise TypeError(f"Independent takes a Distribution, not {type(distribution).__name__}.")
        batch, count = distribution.batch_shape, reinterpreted_batch_ndims
        if count is None:
            count = max(len(batch) - 1, 0)
        count = as_integer("Independent", "reinterpreted_batch_ndims", count)
        if not 0 <= count <= len(batch):
            raise InvalidType(
                f"Independent: reinterpreted_batch_ndims is {count}, but batch_shape is {batch}."
            )
        self.distribution = distribution
        self.reinterpreted_batch_ndims = count
        self._batch_shape, self._joined = batch[: len(batch) - count], batch[len(batch) - count :]

    @property
    def batch_shape(self) -> Shape:
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        return self._joined + self.distribution.event_shape

    @property
    def params(self) -> dict[str, Any]:
        return self.distribution.params

    @property
    def support(self) -> str:
        return self.distribution.support

    @property
    def xp(self) -> ArrayModule:
        return self.distribution.xp

    @property
    def covariance(self) -> Variable:
        """A block-diagonal matrix for the flattened event, with a block for each part."""
        blocks, count = self.distribution.covariance, math.prod(self._joined)
        size = math.prod(self.distribution.event_shape)
        ones = broadcast_to(constant(1, blocks), (count, count))
        identity = Triangle(lower=True).of(Triangle(lower=False).of(ones))
        rows = reshape(blocks, (*self.batch_shape, count, size, 1, size))
        whole = rows * reshape(identity, (count, 1, count, 1))
        return reshape(whole, (*self.batch_shape, count * size, count * size))

    def icdf(self, x: Value) -> Variable:
        """Always raises RuntimeError."""
        raise RuntimeError("Independent has no icdf: many points of an event share one cdf.")

    def _compute(self, name: str, *points: Value) -> Variable:
        member = getattr(self.distribution, name)
        parts: Variable = member(*points) if points else member
        if name not in _REDUCTIONS:
            return parts
        return _REDUCTIONS[name](parts, range(-self.reinterpreted_batch_ndims, 0))

    def sample_n(self, n: int) -> Variable:
        return self.distribution.sample_n(n)


def _innermost(distribution: Distribution) -> Distribution:
    while isinstance(distribution, Independent):
        distribution = distribution.distribution
    return distribution


@register_kl(Independent, Independent)
def _kl(dist1: Independent, dist2: Independent) -> Variable:
    check_same_events(dist1, dist2)
    part1, part2 = _innermost(dist1), _innermost(dist2)
    joined = len(dist1.event_shape) - len(part1.event_shape)
    return sum(kl_divergence(part1, part2), range(-joined, 0))

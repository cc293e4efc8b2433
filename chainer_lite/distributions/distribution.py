"""What every distribution offers, and the divergences between two."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from chainer_lite.autograd.checks import as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import ArrayModule, Shape, ShapeLike
from chainer_lite.backends.devices import get_array_module

Value: TypeAlias = Operand | float  # a parameter or a point

_Rule = TypeVar("_Rule", bound=Callable[[Any, Any], Any])


class Distribution:
    """A batch of probability distributions.

    A sample has shape `sample_shape + batch_shape + event_shape`. The functions of points take
    arrays that broadcast to such a shape, and give a value for each event. A subclass defines the
    two shapes, `params`, `sample_n`, and whatever else it has a closed form for.
    """

    def _compute(self, name: str, *points: Value) -> Variable:
        """The statistic, or the function of points, that has this name."""
        raise self._lacks(name)

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {name}.")

    @property
    def batch_shape(self) -> Shape:
        """The axes along which the parameters differ."""
        raise self._lacks("batch_shape")

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one distribution."""
        raise self._lacks("event_shape")

    @property
    def params(self) -> dict[str, Any]:
        """The parameters, by name."""
        raise self._lacks("params")

    @property
    def support(self) -> str:
        """The values that can be drawn, in words."""
        raise self._lacks("support")

    @property
    def xp(self) -> ArrayModule:
        """The parameters' array module: numpy or cupy."""
        return get_array_module(*self.params.values())

    @property
    def mean(self) -> Variable:
        return self._compute("mean")

    @property
    def mode(self) -> Variable:
        return self._compute("mode")

    @property
    def variance(self) -> Variable:
        return self._compute("variance")

    @property
    def stddev(self) -> Variable:
        return self._compute("stddev")

    @property
    def covariance(self) -> Variable:
        return self._compute("covariance")

    @property
    def entropy(self) -> Variable:
        """The entropy, in nats."""
        return self._compute("entropy")

    def prob(self, x: Value) -> Variable:
        """The density or mass at x."""
        return self._compute("prob", x)

    def log_prob(self, x: Value) -> Variable:
        """The logarithm of the density or mass at x."""
        return self._compute("log_prob", x)

    def cdf(self, x: Value) -> Variable:
        """The probability of drawing at most x."""
        return self._compute("cdf", x)

    def log_cdf(self, x: Value) -> Variable:
        """The logarithm of `cdf`."""
        return self._compute("log_cdf", x)

    def icdf(self, x: Value) -> Variable:
        """The point at which `cdf` is x."""
        return self._compute("icdf", x)

    def survival_function(self, x: Value) -> Variable:
        """The probability of drawing more than x."""
        return self._compute("survival_function", x)

    def log_survival_function(self, x: Value) -> Variable:
        """The logarithm of `survival_function`."""
        return self._compute("log_survival_function", x)

    def perplexity(self, x: Value) -> Variable:
        """For subclasses to define. No built-in distribution does."""
        return self._compute("perplexity", x)

    def sample_n(self, n: int) -> Variable:
        """Draw an array of shape `(n,) + batch_shape + event_shape`."""
        raise self._lacks("sample_n")

    def sample(self, sample_shape: ShapeLike = ()) -> Variable:
        """Draw an array of shape `sample_shape + batch_shape + event_shape`, with `sample_n`.

        Under `vmap` each example gets its own draws, even from parameters that they share.
        """
        shape = as_sample_shape(f"{type(self).__name__}.sample", "sample_shape", sample_shape)
        draws = self.sample_n(math.prod(shape))
        return reshape(draws, (*shape, *self.batch_shape, *self.event_shape))


def as_sample_shape(op: str, name: str, value: ShapeLike) -> Shape:
    shape = as_integers(op, name, value)
    if min(shape, default=0) < 0:
        raise InvalidType(f"{op}: {name} cannot be negative, but is {value}.")
    return shape


_KL_RULES: dict[tuple[type, type], Callable[[Any, Any], Variable]] = {}


def register_kl(Dist1: type, Dist2: type) -> Callable[[_Rule], _Rule]:
    """Decorate the function `(dist1, dist2)` that `kl_divergence` is to call for these classes."""

    def register(rule: _Rule) -> _Rule:
        _KL_RULES[Dist1, Dist2] = rule
        return rule

    return register


def _classes_with_its_density(distribution: object) -> list[type]:
    own = getattr(type(distribution), "log_prob", None)
    return [cls for cls in type(distribution).__mro__ if getattr(cls, "log_prob", None) is own]


def kl_divergence(dist1: Distribution, dist2: Distribution) -> Variable:
    """The mean of `dist1.log_prob(x) - dist2.log_prob(x)` under dist1. The batches broadcast.

    A subclass has its base's rules unless it overrides `log_prob`. With no rule, this raises
    KeyError.
    """
    for pair in itertools.product(*map(_classes_with_its_density, (dist1, dist2))):
        if (rule := _KL_RULES.get((pair[0], pair[1]))) is not None:
            return rule(dist1, dist2)
    raise KeyError(
        f"kl_divergence has no rule for {type(dist1).__name__} and {type(dist2).__name__}. "
        "Add one with register_kl."
    )


def cross_entropy(dist1: Distribution, dist2: Distribution) -> Variable:
    """The mean of `-dist2.log_prob(x)` under dist1: its entropy plus `kl_divergence`."""
    return dist1.entropy + kl_divergence(dist1, dist2)

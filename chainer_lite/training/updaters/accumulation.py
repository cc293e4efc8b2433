"""Gradient accumulation: one step along the gradient of the mean loss of several batches.

The mean over their union is `sum(count * loss) / sum(count)`, with each batch's count of examples
or tokens. That sum is known only at the end. So each loss is divided by an estimate of it, and the
step corrects for that, as it does for a loss scale.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.ops.arithmetic import DivConstant
from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.arrays import Array, force_array
from chainer_lite.backends.devices import Device, device_guard
from chainer_lite.backends.tracers import effect
from chainer_lite.configuration import config
from chainer_lite.reporting.reporter import report, report_scope
from chainer_lite.reporting.summary import DictSummary
from chainer_lite.training.updaters.loss_terms import Term, terms_of, with_divisor

_REMEDY = (
    "If it is a mean, give the updater a `batch_weight` that says over how many items, such as "
    "`lambda x, t: len(x)`."
)


class Accumulator:
    """Adds up the gradients and the reports of the batches between `begin` and `update`."""

    def __init__(self, optimizer: Any, steps: int, batch_weight: Callable[..., float] | None):
        if not hasattr(optimizer, "_add_gradients"):
            kind = type(optimizer).__name__
            raise TypeError(f"accumulation_steps needs a GradientMethod, not a {kind}.")
        self.optimizer, self.steps, self._batch_weight = optimizer, steps, batch_weight
        self._has_stepped = False

    def begin(self) -> None:
        self.optimizer.target.cleargrads()
        self._counts: list[float] = []
        self._terms: list[tuple[int | None, list[Term]]] = []  # with each batch's size
        self._observations: list[dict[str, Any]] = []

    @contextlib.contextmanager
    def batch(self, size: int | None, args: Any, kwargs: Any, is_last: bool) -> Iterator[None]:
        """A block that calls `backward` with the loss of these arguments."""
        self._size, self._is_last = size, is_last
        if self._batch_weight is not None:
            self._given_count = float(self._batch_weight(*args, **kwargs))
            if not 0 <= self._given_count < math.inf:
                raise ValueError(f"batch_weight must give a count, but gave {self._given_count}.")
        observation: dict[str, Any] = {}
        self._observations.append(observation)
        with report_scope(observation) if config._reporters else contextlib.nullcontext():
            yield

    def backward(self, loss: Variable) -> None:
        terms, divisors = terms_of(loss) if self._batch_weight is None else ((), [])
        weight = self._weight(loss.dtype, loss.device, terms, *divisors)
        self.optimizer._add_gradients(loss * weight)

    @effect
    def _weight(self, dtype: Any, device: Device, terms: Sequence[Term], *divisors: Any) -> Array:
        if self._batch_weight is None:
            count = self._count([x for x in map(with_divisor, terms, divisors) if x.has_data])
        else:
            count = self._given_count
        if not self._counts:
            typical = self._mean_over_ranks(count) or self._mean_over_ranks(self._size or 1)
            self._estimate = self.steps * typical
        if self._is_last:
            self._total = self._mean_over_ranks(sum(self._counts) + count)
            if not self._total:  # all labels are ignored, but a penalty still counts
                self._total = count = self._estimate
        self._counts.append(count)
        with device.create_context():
            weight: Array = device.xp.full((), count / self._estimate, dtype)
            return weight

    def _mean_over_ranks(self, count: float) -> float:
        mean = getattr(self.optimizer, "_mean_over_ranks", float)
        return mean(count)

    def _count(self, terms: list[Term]) -> float:
        """How many items the loss is a mean over. Its terms must agree, up to their units."""
        _check_are_plain_means(terms, self._terms[0][1] if self._terms else terms)
        counts = _counts_of(terms)
        earlier = (_counts_of(own) for _, own in self._terms)
        first = next((x for x in earlier if x.any()), counts)
        if first.shape != counts.shape or not np.allclose(
            first * counts.sum(), counts * first.sum()
        ):
            raise RuntimeError(
                f"The terms of the loss are means over {first.tolist()} items in one batch, and "
                f"{counts.tolist()} in another, so no weighting gives the loss of their union. "
                "Divide them by the same count, or choose a weighting with `batch_weight`."
            )
        self._terms.append((self._size, terms))
        return float(counts.mean())

    def update(self) -> None:
        """Take the step, and report the means of what the batches have reported."""
        if not self._has_stepped:
            _check_is_no_sum(self._terms)
        if (excess := self._total / self._estimate) != 1:
            scale = self.optimizer._loss_scale
            with device_guard(scale):
                scale = excess if scale is None else scale * excess
            for param in self.optimizer.target.params():
                if param._current_grad() is not None:
                    param._loss_scale = scale
        report(_joined(self._observations, self._counts))
        self.optimizer.update()
        self._has_stepped, self._observations = True, []


def _check_are_plain_means(terms: list[Term], first: list[Term]) -> None:
    """Refuse a loss whose count is not in sight. `first` are the first batch's terms."""
    if any(term.is_nested or math.isnan(term.divisor) for term in terms):
        raise RuntimeError(
            f"accumulation_steps cannot see what this loss is a mean over. {_REMEDY}"
        )
    factors = [sum(abs(x.factor) for x in own if not x.is_bare_sum) for own in (first, terms)]
    if all(factors) and not math.isclose(*factors, rel_tol=1e-6):
        raise RuntimeError(
            f"The loss's means are scaled by {factors[0]:g} in one batch and by {factors[1]:g} in "
            f"another, which may or may not be a part of their count. {_REMEDY}"
        )


def _counts_of(terms: list[Term]) -> Array:
    """What each term divides by, or one number if they all agree."""
    counts = [x.total_divisor if x.is_bare_sum else x.divisor for x in terms] or [1]
    if len(set(counts)) > 1:
        return np.array(counts, float)
    # A mean for each example or time step covers only its own part of the batch.
    are_parts = not any(x.is_bare_sum for x in terms)
    return np.array([sum(counts) if are_parts else counts[0]], float)


def _check_is_no_sum(batches: list[tuple[int | None, list[Term]]]) -> None:
    """Refuse a sum whose divisor is always the same, and does not come from the batch size."""
    sizes = [size for size, _ in batches if size]
    for column in zip(*[terms for _, terms in batches], strict=False):
        divisor = column[0].total_divisor
        if not all(term.is_bare_sum and term.total_divisor == divisor for term in column):
            continue
        is_multiple = all(math.isclose(divisor, round(divisor / n) * n) for n in sizes)
        if not is_multiple or (divisor == 1 and column[0].op is not DivConstant):
            raise RuntimeError(
                "accumulation_steps needs a loss that is a mean, but this one has a sum that is "
                f"divided by {divisor:g}. {_REMEDY}"
            )


def _joined(observations: list[dict[str, Any]], counts: list[float]) -> dict[str, Any]:
    """Each number's mean, weighted as the losses are unless it has a weight. Else the last one."""
    summary, joined = DictSummary(), dict[str, Any]()
    for observation, count in zip(observations, counts, strict=True):
        joined |= observation
        if count:
            summary.add(
                {k: v if isinstance(v, tuple) else (v, count) for k, v in observation.items()}
            )
    for key, mean in summary.compute_mean().items():
        if isinstance(last := joined[key], tuple):
            joined[key] = mean, summary._summaries[key]._n
        elif not isinstance(last, Variable):
            joined[key] = mean
        elif last.creator is None:
            joined[key] = Variable(force_array(mean), requires_grad=False)
        else:  # `DumpGraph` needs one batch's graph
            joined[key] = last + force_array(mean - as_array(last), last.dtype)
    return joined

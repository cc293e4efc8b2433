"""Extensions that report values of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.reporting.reporter import report
from chainer_lite.serializers.states import (
    serialize_if_able,
)
from chainer_lite.training.extension import (
    PRIORITY_EDITOR,
    PRIORITY_WRITER,
    Extension,
    make_extension,
)
from chainer_lite.training.trainer import Trainer
from chainer_lite.training.triggers.schedules import get_trigger


def observe_value(observation_key: str, target_func: Callable[[Trainer], Any]) -> Any:
    """An extension that reports `target_func(trainer)`, by default once an epoch."""

    def _observe_value(trainer: Trainer) -> None:  # this name is its key in snapshots
        trainer.observation[observation_key] = target_func(trainer)

    return make_extension(trigger=(1, "epoch"), priority=PRIORITY_WRITER)(_observe_value)


def observe_lr(optimizer_name: str = "main", observation_key: str = "lr") -> Any:
    """An extension that reports an optimizer's `lr`, by default once an epoch."""
    return observe_value(
        observation_key, lambda trainer: trainer.updater.get_optimizer(optimizer_name).lr
    )


class MicroAverage(Extension):
    """Sums two reported values over each interval, and reports their ratio. 0 / 0 is NaN."""

    priority = PRIORITY_EDITOR

    def __init__(
        self, numerator_key: str, denominator_key: str, result_key: str, trigger: Any = (1, "epoch")
    ) -> None:
        self._keys = (numerator_key, denominator_key)
        self._result_key = result_key
        self._trigger = get_trigger(trigger)
        self._numerator = self._denominator = 0.0

    def __call__(self, trainer: Trainer) -> None:
        if all(key in trainer.observation for key in self._keys):
            numerator, denominator = (float(trainer.observation[key]) for key in self._keys)
            self._numerator += numerator
            self._denominator += denominator
        if self._trigger(trainer):
            ratio = self._numerator / self._denominator if self._denominator else float("nan")
            report({self._result_key: ratio})
            self._numerator = self._denominator = 0.0

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._numerator = serializer("_numerator", self._numerator)
        self._denominator = serializer("_denominator", self._denominator)
        with contextlib.suppress(KeyError):  # Chainer did not save it
            serialize_if_able(self._trigger, serializer["_trigger"])

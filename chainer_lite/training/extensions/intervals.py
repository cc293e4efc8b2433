"""The inner trigger of an extension that collects at every iteration, and reports now and then."""

from __future__ import annotations

import contextlib
from typing import Any

from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.reporting.summary import DictSummary
from chainer_lite.serializers.states import (
    serialize_if_able,
)
from chainer_lite.training.trainer import Trainer
from chainer_lite.training.triggers.schedules import get_trigger


class Interval:
    """A trigger, and the `summary` of what was collected since it last fired."""

    def __init__(self, trigger: Any) -> None:
        self._trigger = get_trigger(trigger)
        self.summary = DictSummary()

    def is_over(self, trainer: Trainer) -> bool:
        """Ask once in each iteration. A call before training is an interval of its own."""
        return bool(trainer.is_before_training or self._trigger(trainer))

    def take_summary(self) -> DictSummary:
        summary, self.summary = self.summary, DictSummary()
        return summary

    def serialize(self, serializer: AbstractSerializer) -> None:
        with contextlib.suppress(KeyError):  # Chainer saved neither
            self.summary.serialize(serializer["_summary"])
            serialize_if_able(self._trigger, serializer["_trigger"])

"""The inner trigger of an extension that collects at every iteration, and reports now and then."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from chainer_lite.core.serializer import AbstractSerializer
from chainer_lite.core.summary import DictSummary
from chainer_lite.training.triggers.schedules import get_trigger

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer


class Interval:
    """A trigger, and the `summary` of what was collected since it last fired."""

    def __init__(self, trigger: Any) -> None:
        self._trigger: Any = get_trigger(trigger)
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
            if hasattr(self._trigger, "serialize"):
                self._trigger.serialize(serializer["_trigger"])

"""Triggers that watch a reported value. A NaN never counts as the best."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.reporting.summary import DictSummary
from chainer_lite.serializers.states import (
    serialize_if_able,
)
from chainer_lite.training.triggers.schedules import get_trigger

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer


class _Watcher:
    """Averages a reported value over each interval."""

    def __init__(self, trigger: Any) -> None:
        self._interval_trigger = get_trigger(trigger)
        self._summary = DictSummary()

    def _ends_interval(self, trainer: Trainer, key: str) -> bool:
        if key in trainer.observation:
            self._summary.add({key: trainer.observation[key]})
        return bool(self._interval_trigger(trainer))

    def _take_mean(self, key: str) -> float | None:
        mean = self._summary.compute_mean().get(key)
        self._summary = DictSummary()
        return None if mean is None else float(mean)

    def serialize(self, serializer: AbstractSerializer) -> None:
        serialize_if_able(self._interval_trigger, serializer["interval_trigger"])
        self._summary.serialize(serializer["summary"])


def _never_reported(key: str, trainer: Trainer) -> str:
    return f"{key!r} was not reported in this interval. The last keys: {list(trainer.observation)}."


class BestValueTrigger(_Watcher):
    """Fires when the mean of `key` over an interval makes `compare(best so far, mean)` true."""

    def __init__(
        self, key: str, compare: Callable[[float, float], bool], trigger: Any = (1, "epoch")
    ) -> None:
        super().__init__(trigger)
        self._key = key
        self._compare = compare
        self._best_value: float | None = None

    def __call__(self, trainer: Trainer) -> bool:
        if not self._ends_interval(trainer, self._key):
            return False
        value, best = self._take_mean(self._key), self._best_value
        if value is None:
            raise KeyError(_never_reported(self._key, trainer))
        if math.isnan(value):
            return False
        if is_best := best is None or math.isnan(best) or bool(self._compare(best, value)):
            self._best_value = value
        return is_best

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        best = serializer("best_value", self._best_value)
        self._best_value = None if best is None else float(best)


class MaxValueTrigger(BestValueTrigger):
    """Fires when the mean of `key` over an interval is the highest so far."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.lt, trigger)


class MinValueTrigger(BestValueTrigger):
    """Fires when the mean of `key` over an interval is the lowest so far."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.gt, trigger)


class EarlyStoppingTrigger(_Watcher):
    """Fires when `monitor` has not improved for `patience` checks (3), or at `max_trigger`.

    `mode` is 'min', 'max', or 'auto', which is 'max' if the key contains 'accuracy'. `patients` is
    an old spelling of `patience`.
    """

    def __init__(
        self,
        check_trigger: Any = (1, "epoch"),
        monitor: str = "main/loss",
        patience: int | None = None,
        mode: str = "auto",
        verbose: bool = False,
        max_trigger: Any = (100, "epoch"),
        *,
        patients: int | None = None,
    ) -> None:
        if patience is not None and patients is not None:
            raise TypeError("Give patience or patients, not both.")
        if mode not in ("min", "max", "auto"):
            raise ValueError(f"mode must be 'min', 'max' or 'auto', not {mode!r}.")
        super().__init__(check_trigger)
        maximizes = mode == "max" or (mode == "auto" and "accuracy" in monitor)
        self.monitor = monitor
        self.patience = next(n for n in (patience, patients, 3) if n is not None)
        self.verbose = verbose
        self.count = 0  # of checks since the best
        self.best = -math.inf if maximizes else math.inf
        self._compare = operator.gt if maximizes else operator.lt
        self._max_trigger: Any = get_trigger(max_trigger)

    def __call__(self, trainer: Trainer) -> bool:
        if self._max_trigger(trainer):
            return True
        if not self._ends_interval(trainer, self.monitor):
            return False
        value = self._take_mean(self.monitor)
        if value is None:
            warnings.warn(_never_reported(self.monitor, trainer), stacklevel=2)
            return False
        if self._compare(value, self.best):
            self.best, self.count = value, 0
        else:
            self.count += 1
        stops = self.count >= self.patience
        if stops and self.verbose:
            print(f"Epoch {trainer.updater.epoch}: early stopping")
        return stops

    def get_training_length(self) -> tuple[float, str]:
        length: tuple[float, str] = self._max_trigger.get_training_length()
        return length

    def serialize(self, serializer: AbstractSerializer) -> None:
        try:
            self.count = serializer("count", self.count)
        except KeyError:  # Chainer saved nothing of this trigger
            return
        self.best = serializer("best", self.best)
        super().serialize(serializer)
        serialize_if_able(self._max_trigger, serializer["max_trigger"])

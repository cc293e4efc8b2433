"""Triggers that go by the progress of training, or by the clock."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from chainer_lite.model.serializer import AbstractSerializer, optional

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer

Trigger = Callable[[Any], bool]


def get_trigger(trigger: Any) -> Trigger:
    """Make a trigger of `(period, unit)`, or of None, which never fires. A callable is one."""
    if trigger is None:
        return _never
    if callable(trigger):
        given: Trigger = trigger
        return given
    if not (isinstance(trigger, tuple | list) and len(trigger) == 2):
        raise TypeError(f"A trigger is a callable or a pair such as (1, 'epoch'), not {trigger!r}.")
    return IntervalTrigger(*trigger)


def _never(trainer: Trainer) -> bool:
    return False


def _check_period(period: float) -> None:
    if not period > 0:
        raise ValueError(f"A trigger's period must be positive, but is {period}.")


class _ProgressTrigger:
    """Remembers how far training had come when it was last asked."""

    def __init__(self, unit: str) -> None:
        if unit not in ("epoch", "iteration"):
            raise ValueError(f"A trigger's unit is 'epoch' or 'iteration', not {unit!r}.")
        self.unit = unit
        self._previous_iteration = 0  # -1 if the trigger is new in a resumed run
        self._previous_epoch_detail = 0.0

    def _advance(self, updater: Any) -> tuple[float, float]:
        """Return the progress then and now, in the unit."""
        if self._previous_iteration < 0:
            self._previous_iteration = updater.iteration - 1
            self._previous_epoch_detail = getattr(updater, "previous_epoch_detail", None) or 0.0
        then = self._previous_epoch_detail if self.unit == "epoch" else self._previous_iteration
        self._previous_iteration = updater.iteration
        # Only epochs need an updater that counts them.
        if self.unit == "epoch" or hasattr(updater, "epoch_detail"):
            self._previous_epoch_detail = updater.epoch_detail
        return then, self._previous_epoch_detail if self.unit == "epoch" else updater.iteration

    def serialize(self, serializer: AbstractSerializer) -> None:
        try:
            self._previous_iteration = serializer("previous_iteration", self._previous_iteration)
        except KeyError as error:
            warnings.warn(f"{error} That trigger starts from the snapshot.", stacklevel=2)
            self._previous_iteration = -1
        else:
            detail = serializer("previous_epoch_detail", self._previous_epoch_detail)
            self._previous_epoch_detail = detail


class IntervalTrigger(_ProgressTrigger):
    """Fires every `period` units: 'iteration', or 'epoch', of which fractions are allowed."""

    def __init__(self, period: float, unit: str) -> None:
        super().__init__(unit)
        _check_period(period)
        self.period = period

    def __call__(self, trainer: Trainer) -> bool:
        then, now = self._advance(trainer.updater)
        if now == 0 and self.period < 1 and trainer.updater.iteration == 1:
            warnings.warn(
                f"{self} cannot fire during the first epoch, whose length is not known. Count "
                "iterations, or wrap the batches in `iterators.StreamIterator(batches, length)`.",
                stacklevel=2,
            )
        return bool(then // self.period != now // self.period)

    def get_training_length(self) -> tuple[float, str]:
        return self.period, self.unit

    def __str__(self) -> str:
        return f"{type(self).__name__}({self.period}, {self.unit!r})"


class ManualScheduleTrigger(_ProgressTrigger):
    """Fires on reaching each of `points`, in iterations or epochs. Then it is `finished`."""

    def __init__(self, points: float | Iterable[float], unit: str) -> None:
        super().__init__(unit)
        self.points = list(points) if isinstance(points, Iterable) else [points]
        self.finished = False

    def __call__(self, trainer: Trainer) -> bool:
        then, now = self._advance(trainer.updater)
        self.finished = all(point <= now for point in self.points)
        return any(then < point <= now for point in self.points)

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        self.finished = optional(serializer, "finished", self.finished)


class OnceTrigger:
    """Fires at the first iteration, and with `call_on_resume` at the first of each resumed run."""

    def __init__(self, call_on_resume: bool = False) -> None:
        self._flag_first = True
        self._flag_resumed = call_on_resume

    @property
    def finished(self) -> bool:
        return not (self._flag_first or self._flag_resumed)

    def __call__(self, trainer: Trainer) -> bool:
        fires = not self.finished
        self._flag_first = self._flag_resumed = False
        return fires

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._flag_first = serializer("_flag_first", self._flag_first)


class TimeTrigger:
    """Fires every `period` seconds of the trainer's `elapsed_time`."""

    def __init__(self, period: float) -> None:
        _check_period(period)
        self._period = period
        self._next_time = period

    def __call__(self, trainer: Trainer) -> bool:
        now = trainer.elapsed_time
        if now <= self._next_time:
            return False
        self._next_time = (now // self._period + 1) * self._period
        return True

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._next_time = serializer("next_time", self._next_time)

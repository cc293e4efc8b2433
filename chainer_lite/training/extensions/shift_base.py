"""What all schedules share: setting an optimizer's attribute, in turn with other schedules."""

from __future__ import annotations

from typing import Any

from chainer_lite.core.serializer import AbstractSerializer, optional
from chainer_lite.training.extension import Extension
from chainer_lite.training.trainer import Trainer
from chainer_lite.training.triggers.schedules import IntervalTrigger


class Shift(Extension):
    """Sets an attribute to `_value()`. A warm-up of it has precedence while that lasts."""

    _warmup = 0  # how many calls warm up
    _peak: float | None = None  # where it ends, if it is nothing but a warm-up

    def __init__(self, attr: str, init: float | None, optimizer: Any) -> None:
        self._attr = attr
        self._init: Any = init
        self._optimizer = optimizer
        self._t = 0
        self._last_value: float | None = None
        self._shifted: Any = None  # the optimizer, once training has started
        self._set_at: int | None = None  # the iteration in which it last set the attribute

    def _value(self) -> float:
        raise NotImplementedError

    def _get_optimizer(self, trainer: Trainer) -> Any:
        optimizer = self._optimizer or trainer.updater.get_optimizer("main")
        if not (hasattr(type(optimizer), self._attr) or hasattr(optimizer, self._attr)):
            raise AttributeError(f"{type(optimizer).__name__} has no {self._attr!r} to shift.")
        declared = getattr(type(optimizer), self._attr, None)
        if isinstance(declared, property) and declared.fset is None:
            raise AttributeError(
                f"{type(optimizer).__name__} computes its {self._attr!r}, so that cannot be "
                "shifted. For Adam, shift 'alpha'."
            )
        return optimizer

    def _peers(self, trainer: Trainer) -> dict[Shift, Any]:
        """The trainer's shifts of this same attribute, with their triggers, in running order."""

        def owner(shift: Shift) -> Any:
            optimizer = shift._get_optimizer(trainer)
            return getattr(optimizer, "hyperparam", optimizer)  # a wrapper shares it

        return {
            shift: entry.trigger
            for entry in (trainer._entries() if isinstance(trainer, Trainer) else ())
            if isinstance(shift := entry.extension, Shift)
            and shift._attr == self._attr
            and owner(shift) is owner(self)
        }

    def _warms_up(self, trainer: Trainer, trigger: Any) -> bool:
        if not self._warmup or self._t > self._warmup:
            return False
        # Another kind of trigger may start late or stop early, so only its calls count.
        goes_on = isinstance(trigger, IntervalTrigger) and self._t < self._warmup
        return goes_on or self._set_at == trainer.updater.iteration

    def _gives_way(self, trainer: Trainer) -> bool:
        others = {shift: when for shift, when in self._peers(trainer).items() if shift is not self}
        if self._warmup and self._t <= self._warmup:
            return False
        if self._peak is not None and any(shift._peak is None for shift in others):
            return self._t > self._warmup
        return any(shift._warms_up(trainer, when) for shift, when in others.items())

    def _set(self, trainer: Trainer, value: float) -> None:
        self._shifted = self._get_optimizer(trainer)
        if not self._gives_way(trainer):
            setattr(self._shifted, self._attr, value)
            self._set_at = trainer.updater.iteration if isinstance(trainer, Trainer) else None

    def _choose_inits(self, trainer: Trainer) -> None:
        """For all peers at once, since the first to start overwrites the optimizer's value."""
        value = getattr(self._get_optimizer(trainer), self._attr)
        shifts = [*self._peers(trainer), self]
        peaks = [shift._peak for shift in shifts if shift._peak is not None]
        for shift in shifts:
            if shift._init is None:
                shift._init = max(peaks, key=abs, default=value)
            value = shift._init

    def initialize(self, trainer: Trainer) -> None:
        self._choose_inits(trainer)
        self._set(trainer, self._value() if self._last_value is None else self._last_value)

    def __call__(self, trainer: Trainer) -> None:
        self._t += 1
        self._set(trainer, self._value())

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._t = serializer("_t", self._t)
        if self._shifted is not None:  # a resumed run must go on with what others have set since
            self._last_value = getattr(self._shifted, self._attr)
        last = optional(serializer, "_last_value", self._last_value)
        self._last_value = None if last is None else float(last)

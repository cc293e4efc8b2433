"""What all schedules share: setting an optimizer's attribute, in turn with other schedules."""

from __future__ import annotations

import math
from typing import Any

from chainer_lite.configuration.slips import warn_user
from chainer_lite.model.serializer import AbstractSerializer, optional
from chainer_lite.optimizers.groups import GroupTable, ParameterGroup
from chainer_lite.training.extension import Extension
from chainer_lite.training.trainer import Trainer
from chainer_lite.training.triggers.schedules import IntervalTrigger, ManualScheduleTrigger


def _starts_at_once(trigger: Any) -> bool:
    """Whether a trigger is known beforehand to fire from the start of training."""
    if isinstance(trigger, ManualScheduleTrigger):
        return bool(min(trigger.points, default=2) <= 1)
    return isinstance(trigger, IntervalTrigger)


class Shift(Extension):
    """Sets an attribute to `_value()`. A warm-up of it has precedence while that lasts."""

    _warmup = 0  # how many calls warm up
    _peak: float | None = None  # where it ends, if it is nothing but a warm-up
    _has_default_init = False
    _shifted: Any = None  # the optimizer, once training has started
    _called_at = 0  # the iteration of its last call
    _began_at_once = False  # whether it was called in the first iteration

    def __init__(self, attr: str, init: float | None, optimizer: Any) -> None:
        self._attr = attr
        self._init: Any = init
        self._has_default_init = init is None
        self._optimizer = optimizer
        self._t = 0
        self._last_value: float | None = None

    def _value(self) -> float:
        raise NotImplementedError

    def _get_optimizer(self, trainer: Trainer) -> Any:
        optimizer = self._optimizer or trainer.updater.get_optimizer("main")
        if isinstance(optimizer, ParameterGroup) and self._attr in optimizer._anchors:
            raise TypeError(f"A group's {self._attr} follows its optimizer's, so shift that.")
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

    def _note_early_start(self) -> None:
        """Note that this shift's calls begin with training, so that it may be a warm-up."""

    def _warms_up(self, trainer: Trainer, trigger: Any) -> bool:
        # Another kind of trigger may stop early, so only its calls count.
        return self._t < self._warmup and (
            isinstance(trigger, IntervalTrigger) or self._called_at == trainer.updater.iteration
        )

    def _set(self, trainer: Trainer, value: float) -> None:
        self._shifted = self._get_optimizer(trainer)
        others = {shift: when for shift, when in self._peers(trainer).items() if shift is not self}
        decays = [shift for shift in others if shift._peak is None]
        if self._t >= self._warmup:
            if any(shift._warms_up(trainer, when) for shift, when in others.items()):
                return
            if self._peak is not None and decays:
                if self._t > self._warmup:
                    return
                latest = max(reversed(decays), key=lambda shift: shift._called_at)
                value = latest._value() if latest._t else value
        setattr(self._shifted, self._attr, value)

    def _choose_inits(self, trainer: Trainer) -> None:
        """Choose all peers' `init` at once: the first to start changes the optimizer's value."""
        peers = self._peers(trainer)
        for shift, trigger in peers.items():
            if shift._began_at_once or _starts_at_once(trigger):
                shift._note_early_start()
        peaks = [shift._peak for shift in peers if shift._peak is not None]
        value = getattr(self._get_optimizer(trainer), self._attr)
        for shift in [*peers, self]:
            if shift._init is None or (peaks and shift._has_default_init):
                shift._init = max(peaks, key=abs, default=value)
            value = shift._init

    def _warn_of_groups(self, trainer: Trainer) -> None:
        """Warn of a parameter group that this schedule may not treat as the user expects."""
        table, name = getattr(self._get_optimizer(trainer), "_groups", None), self._attr
        if not (isinstance(table, GroupTable) and trainer.is_before_training):
            return
        levels = [x for shift in self._peers(trainer) for x in (shift._init, shift._peak) if x]
        for group in table.groups:
            if (anchor := group._anchors.get(name)) is None:
                if getattr(group, name, 0):
                    warn_user(f"{group!r} keeps its {name}: only a learning rate follows a shift.")
            elif levels and not any(math.isclose(level, anchor) for level in levels):
                warn_user(
                    f"A group's {name} follows the optimizer's in proportion to {anchor}, its "
                    f"value at `add_group`, but the schedule begins or peaks at {max(levels)}. "
                    "Make the optimizer with that rate, if the group is to have its own then."
                )

    def initialize(self, trainer: Trainer) -> None:
        self._choose_inits(trainer)
        self._warn_of_groups(trainer)
        self._set(trainer, self._value() if self._last_value is None else self._last_value)

    def __call__(self, trainer: Trainer) -> None:
        self._t += 1
        if isinstance(trainer, Trainer):
            self._called_at = trainer.updater.iteration
            if self._called_at == 1:
                self._began_at_once = True
                self._choose_inits(trainer)
        self._set(trainer, self._value())

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._t = serializer("_t", self._t)
        self._called_at = optional(serializer, "_called_at", self._called_at)
        self._began_at_once = optional(serializer, "_began_at_once", self._began_at_once)
        if self._shifted is not None:  # a resumed run must go on with what others have set since
            self._last_value = getattr(self._shifted, self._attr)
        last = optional(serializer, "_last_value", self._last_value)
        self._last_value = None if last is None else float(last)

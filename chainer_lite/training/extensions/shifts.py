"""Schedules for an optimizer's attribute, such as 'lr'. `t` is the number of calls so far.

`init` is by default the attribute's value when training starts, and `optimizer` the main one. The
value does not go past `target`. Beside a warm-up of the same attribute, a shift leaves that alone
until the warm-up has ended, and its default `init` is the value that the warm-up reaches.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.training.extensions.shift_base import Shift
from chainer_lite.training.trainer import Trainer


class _Decay(Shift):
    """`init` times a factor that only grows or only shrinks."""

    def __init__(
        self, attr: str, init: float | None, target: float | None, optimizer: Any, grows: bool
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._target, self._grows = target, grows

    def _factor(self) -> float:
        raise NotImplementedError

    def _value(self) -> float:
        try:
            value: float = self._init * self._factor()
        except (OverflowError, ZeroDivisionError):
            value = self._init * math.inf
        if self._target is None or self._t == 0:
            return value
        return (min if self._grows else max)(value, self._target, key=abs)


class ExponentialShift(_Decay):
    """Sets the optimizer's `attr` to `init * rate ** t` at its call number t, up to `target`."""

    def __init__(
        self,
        attr: str,
        rate: float,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        if rate < 0:
            raise ValueError(f"ExponentialShift: rate must not be negative, but is {rate}.")
        super().__init__(attr, init, target, optimizer, grows=rate > 1)
        self._rate = rate

    def _factor(self) -> float:
        return self._rate**self._t


class InverseShift(_Decay):
    """Sets the optimizer's `attr` to `init * (1 + gamma * t) ** -power` at its call number t.

    The value stops at `target`.
    """

    def __init__(
        self,
        attr: str,
        gamma: float,
        power: float,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        if gamma < 0:
            raise ValueError(f"InverseShift: gamma must not be negative, but is {gamma}.")
        super().__init__(attr, init, target, optimizer, grows=power < 0)
        self._gamma, self._power = gamma, power

    def _factor(self) -> float:
        return math.pow(1 + self._gamma * self._t, -self._power)


class PolynomialShift(_Decay):
    """Sets the optimizer's `attr` to `init * (1 - t / max_count) ** rate` at its call number t.

    The value is 0 beyond `max_count`, and stops at `target`.
    """

    invoke_before_training = True  # inert

    def __init__(
        self,
        attr: str,
        rate: float,
        max_count: int,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        if not max_count > 0:
            raise ValueError(f"PolynomialShift: max_count must be positive, but is {max_count}.")
        super().__init__(attr, init, target, optimizer, grows=rate < 0)
        self._rate, self._max_count = rate, max_count

    def _factor(self) -> float:
        return float(max(1 - self._t / self._max_count, 0) ** self._rate)


class StepShift(_Decay):
    """Sets the optimizer's `attr` to `init * gamma ** (t // step)` at call t, up to `target`."""

    def __init__(
        self,
        attr: str,
        gamma: float,
        step: int,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        if not step > 0:
            raise ValueError(f"StepShift: step must be positive, but is {step}.")
        super().__init__(attr, init, target, optimizer, grows=gamma > 1)
        self._gamma, self._step = gamma, step

    def _factor(self) -> float:
        return self._gamma ** int(self._t // self._step)


class MultistepShift(Shift):
    """Multiplies the optimizer's `attr`, from `init`, by `gamma` at each call in `step_value`."""

    def __init__(
        self,
        attr: str,
        gamma: float,
        step_value: Iterable[int],
        init: float | None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._gamma, self._step_value = gamma, tuple(step_value)

    def _current_step(self) -> int:
        return sum(self._t >= max(step, 1) for step in self._step_value)

    def _value(self) -> float:
        return float(self._init * self._gamma ** self._current_step())

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        serializer("_current_step", self._current_step())  # Chainer's files have it


class LinearShift(Shift):
    """Moves the optimizer's `attr` across `value_range`, between the calls in `time_range`.

    One that rises from the start of training is a warm-up: at its end, any other shift of `attr`
    takes over.
    """

    def __init__(
        self,
        attr: str,
        value_range: tuple[float, float],
        time_range: tuple[int, int],
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, value_range[0], optimizer)
        self._value_range, self._time_range = value_range, time_range

    def _note_early_start(self) -> None:
        (first, last), (start, stop) = self._value_range, self._time_range
        if start <= 1 and abs(last) > abs(first):
            self._warmup, self._peak = stop, last

    def _value(self) -> float:
        (first, last), (start, stop) = self._value_range, self._time_range
        if self._t <= start or self._t >= stop:
            return first if self._t <= start else last
        return first + (self._t - start) / (stop - start) * (last - first)


class CosineShift(Shift):
    """Moves the optimizer's `attr` from `init` to `target` along half a cosine.

    It arrives at call `max_count`. Its first `warmup` calls rise evenly from `init / (warmup + 1)`
    to `init` instead.
    """

    def __init__(
        self,
        attr: str,
        max_count: int,
        init: float | None = None,
        target: float = 0.0,
        optimizer: Any = None,
        *,
        warmup: int = 0,
    ) -> None:
        if not 0 <= warmup < max_count:
            raise ValueError(
                f"CosineShift needs 0 <= warmup < max_count, but they are {warmup} and {max_count}."
            )
        super().__init__(attr, init, optimizer)
        self._max_count, self._target, self._warmup = max_count, target, warmup

    def _value(self) -> float:
        if self._t < self._warmup:
            return float(self._init * (self._t + 1) / (self._warmup + 1))
        progress = min((self._t - self._warmup) / (self._max_count - self._warmup), 1)
        share = (1 + math.cos(math.pi * progress)) / 2
        return float(self._target + (self._init - self._target) * share)


class WarmupShift(LinearShift):
    """Moves the optimizer's `attr` from `warmup_start` to `init`, and then leaves it to others."""

    def __init__(
        self, attr: str, warmup_start: float, warmup_iter: int, init: float, optimizer: Any = None
    ) -> None:
        super().__init__(
            attr, (warmup_start, init), (0 if warmup_iter else -1, warmup_iter), optimizer
        )

    def _note_early_start(self) -> None:
        self._warmup, self._peak = self._time_range[1], self._value_range[1]

    def __call__(self, trainer: Trainer) -> None:
        if self._t < self._time_range[1]:
            super().__call__(trainer)
        else:
            self._t += 1

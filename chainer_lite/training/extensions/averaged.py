"""Running an extension on the averaged weights."""

from __future__ import annotations

from typing import Any

from chainer_lite.optimizers.moving_average import MovingAverage
from chainer_lite.training.trainer import Trainer


class WithMovingAverage:
    """Calls an extension, such as an Evaluator or a `snapshot_object`, inside `average.applied()`.

    It has that extension's name, trigger, priority and other attributes.
    """

    _average: MovingAverage
    _extension: Any

    def __init__(self, average: MovingAverage, extension: Any) -> None:
        if not (isinstance(average, MovingAverage) and callable(extension)):
            raise TypeError(
                "WithMovingAverage takes the result of `optimizer.add_moving_average`, and then an "
                "extension."
            )
        if getattr(extension, "_saves_trainer", False):
            raise TypeError(
                "A snapshot of the trainer holds the moving average already, and needs the "
                "trained weights. To save the averaged model, wrap a `snapshot_object` of it."
            )
        vars(self).update(_average=average, _extension=extension)

    def __getattr__(self, name: str) -> Any:
        if "_extension" not in vars(self):  # while it is being copied
            raise AttributeError(name)
        return getattr(self._extension, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._extension, name, value)

    def __call__(self, trainer: Trainer | None = None) -> Any:
        with self._average.applied():
            return self._extension(trainer)

"""Triggers decide when an extension runs, or when training stops."""

from chainer_lite.training.triggers.monitoring import (
    BestValueTrigger,
    EarlyStoppingTrigger,
    MaxValueTrigger,
    MinValueTrigger,
)
from chainer_lite.training.triggers.schedules import (
    IntervalTrigger,
    ManualScheduleTrigger,
    OnceTrigger,
    TimeTrigger,
)

__all__ = [
    "BestValueTrigger",
    "EarlyStoppingTrigger",
    "IntervalTrigger",
    "ManualScheduleTrigger",
    "MaxValueTrigger",
    "MinValueTrigger",
    "OnceTrigger",
    "TimeTrigger",
]

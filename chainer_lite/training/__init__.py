"""The training loop, and what plugs into it."""

from chainer_lite.training import extensions, triggers, updaters
from chainer_lite.training.extension import (
    PRIORITY_EDITOR,
    PRIORITY_READER,
    PRIORITY_WRITER,
    Extension,
    make_extension,
)
from chainer_lite.training.trainer import Trainer
from chainer_lite.training.triggers.schedules import IntervalTrigger, get_trigger
from chainer_lite.training.updaters import StandardUpdater, Updater

__all__ = [
    "PRIORITY_EDITOR",
    "PRIORITY_READER",
    "PRIORITY_WRITER",
    "Extension",
    "IntervalTrigger",
    "StandardUpdater",
    "Trainer",
    "Updater",
    "extensions",
    "get_trigger",
    "make_extension",
    "triggers",
    "updaters",
]

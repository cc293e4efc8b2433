"""Updaters do one iteration of training."""

from chainer_lite.training.updaters.standard import StandardUpdater
from chainer_lite.training.updaters.updater import Updater

__all__ = ["StandardUpdater", "Updater"]

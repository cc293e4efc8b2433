"""Updaters do one iteration of training."""

from chainer_lite.training.updaters.multiprocess import MultiprocessParallelUpdater
from chainer_lite.training.updaters.parallel import ParallelUpdater
from chainer_lite.training.updaters.standard import StandardUpdater
from chainer_lite.training.updaters.updater import Updater

__all__ = ["MultiprocessParallelUpdater", "ParallelUpdater", "StandardUpdater", "Updater"]

"""What a Trainer needs of its updater."""

from __future__ import annotations

from typing import TYPE_CHECKING

from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.optimizers.optimizer import Optimizer

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer


class Updater:
    """The interface of updaters. Most are subclasses of StandardUpdater."""

    def connect_trainer(self, trainer: Trainer) -> None:
        """Called by the Trainer's constructor."""

    def update(self) -> None:
        """Do one iteration."""
        raise NotImplementedError

    def get_optimizer(self, name: str) -> Optimizer:
        raise NotImplementedError

    def get_all_optimizers(self) -> dict[str, Optimizer]:
        raise NotImplementedError

    def finalize(self) -> None:
        """Called when training ends, however it ends."""
        raise NotImplementedError

    def serialize(self, serializer: AbstractSerializer) -> None:
        raise NotImplementedError

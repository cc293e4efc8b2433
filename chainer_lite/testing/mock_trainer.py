"""A Trainer without a model, for testing extensions and triggers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from unittest import mock

from chainer_lite.training.trainer import Trainer


def get_trainer_with_mock_updater(
    stop_trigger: Any = (10, "iteration"),
    iter_per_epoch: float = 10,
    extensions: Iterable[Any] | None = None,
) -> Trainer:
    """A Trainer whose updater is a Mock that only counts iterations and epochs.

    Each update first calls `updater.update_core()`, which a test may replace. The updater has no
    optimizers, and saves nothing in a snapshot.
    """
    if not iter_per_epoch > 0:
        raise ValueError(f"iter_per_epoch must be positive, but is {iter_per_epoch}.")
    updater = mock.Mock(
        iteration=0, epoch=0, epoch_detail=0, previous_epoch_detail=None, is_new_epoch=True
    )
    updater.get_all_optimizers.return_value = {}

    def update() -> None:
        updater.update_core()
        done = updater.iteration
        updater.iteration = done + 1
        updater.epoch = int((done + 1) // iter_per_epoch)
        updater.epoch_detail = (done + 1) / iter_per_epoch
        updater.previous_epoch_detail = done / iter_per_epoch
        updater.is_new_epoch = updater.epoch != done // iter_per_epoch

    updater.update = update
    return Trainer(updater, stop_trigger, extensions=extensions)

"""Saving a run as it goes, and picking it up again."""

from __future__ import annotations

import dataclasses
import functools
import pathlib
from collections.abc import Callable
from types import TracebackType
from typing import Any

import numpy as np

from chainer_lite.model.link import Link
from chainer_lite.serializers.npz import flatten, save_npz
from chainer_lite.training.extension import PRIORITY_SNAPSHOT, Extension
from chainer_lite.training.extensions.autoload import load_newest, read_record
from chainer_lite.training.extensions.snapshot_names import SnapshotNames
from chainer_lite.training.extensions.snapshot_writers import SimpleWriter, TimedArrays, sets_times
from chainer_lite.training.run_files import RunRecord, files_of
from chainer_lite.training.trainer import Trainer


def snapshot(
    savefun: Callable[..., object] | None = None,
    filename: Any = "snapshot_iter_{.updater.iteration}",
    *,
    target: Any = None,
    condition: Callable[[], bool] | None = None,
    writer: Callable[..., object] | None = None,
    snapshot_on_error: bool = False,
    n_retains: int = -1,
    autoload: bool = False,
) -> Extension:
    """An extension that saves the trainer, or `target`, once an epoch, if `condition()` holds.

    `filename` is formatted with the trainer, or is a function of it. `savefun(path, arrays)` is by
    default `save_npz`. Give a `writer` in its place to save in the background. A positive
    `n_retains` deletes all but that many of this run's snapshots. `autoload` starts from the newest
    whole one. Another run's file of the same name is moved to a folder `previous_<number>`.
    """
    if savefun is not None and writer is not None:
        raise TypeError("snapshot takes a savefun or a writer, not both. A writer has its own.")
    if callable(filename) and (autoload or n_retains > 0):
        raise TypeError("autoload and n_retains need a filename that is a format string.")
    writer = SimpleWriter(savefun or save_npz) if writer is None else writer
    return _Snapshot(target, condition, writer, filename, snapshot_on_error, n_retains, autoload)


def snapshot_object(
    target: Any,
    filename: Any,
    savefun: Callable[..., object] | None = None,
    *,
    condition: Callable[[], bool] | None = None,
    writer: Callable[..., object] | None = None,
    snapshot_on_error: bool = False,
    n_retains: int = -1,
    autoload: bool = False,
) -> Extension:
    """Return an extension that saves one object, such as the model. See `snapshot`."""
    return snapshot(
        savefun,
        filename,
        target=target,
        condition=condition,
        writer=writer,
        snapshot_on_error=snapshot_on_error,
        n_retains=n_retains,
        autoload=autoload,
    )


@dataclasses.dataclass(eq=False)
class _Snapshot(Extension):  # this name is its key in snapshots
    _target: Any
    condition: Callable[[], bool] | None
    writer: Any
    filename: Any
    _snapshot_on_error: bool
    n_retains: int
    autoload: bool

    trigger = (1, "epoch")
    priority = PRIORITY_SNAPSHOT
    _delete_old: Callable[[], None] | None = None
    _last_saved: tuple[int, str] | None = None  # the iteration and the name
    _has_adopted = False

    def _resume(self, trainer: Trainer) -> None:
        """The Trainer calls this before any extension's `initialize`."""
        if not self.autoload:
            return
        paths, files = SnapshotNames(self.filename, trainer).newest_first(), files_of(trainer)
        target = trainer if self._target is None else self._target
        if self.autoload and (path := load_newest(paths, target)):
            if self._saves_trainer:
                trainer._take_over_loaded_run(is_newest=True)
            if not files.knows(trainer.out, path):
                files.adopt(
                    trainer.out,
                    path,
                    (read_record(path) or RunRecord()).writers or [str(self.name)],
                )

    def _adopt_earlier_snapshots(self, trainer: Trainer, paths: list[pathlib.Path]) -> None:
        """Take over the snapshots whose own records say that they are of the resumed run."""
        files = files_of(trainer)
        for path in paths if self._saves_trainer else ():
            record = None if files.knows(trainer.out, path) else read_record(path)
            if record is not None and files.descends_from(record):
                files.adopt(trainer.out, path, record.writers)

    @property
    def _saves_trainer(self) -> bool:
        return self._target is None or isinstance(self._target, Trainer)

    def __call__(self, trainer: Trainer) -> None:
        if self.condition is None or self.condition():
            self._save(trainer, name := self._name(trainer))
            self._last_saved = trainer.updater.iteration, name
            if self.n_retains > 0:
                self._delete_old = functools.partial(self._keep_newest, trainer, name)
                self._delete_old()

    def _keep_newest(self, trainer: Trainer, name: str) -> None:
        """Delete old snapshots. Only files count, so none gives way to one still being written."""
        paths, files = SnapshotNames(self.filename, trainer).newest_first(name), files_of(trainer)
        if files.is_resumed and not self._has_adopted:
            self._has_adopted = True
            self._adopt_earlier_snapshots(trainer, paths)
        for path in files.written_only_by(trainer.out, paths, self.name)[self.n_retains :]:
            files.delete(trainer.out, path)

    def _present_name(self, trainer: Trainer) -> str | None:
        """The name of this iteration's snapshot, if there is one."""
        iteration, name = self._last_saved or (None, None)
        return name if iteration == trainer.updater.iteration else None

    def _save_again(self, trainer: Trainer) -> None:
        """The Trainer calls this after extensions that follow the snapshot."""
        if (name := self._present_name(trainer)) is None:
            return
        was_taken_away = not pathlib.Path(trainer.out, name).exists()
        if not (type(self.writer) is SimpleWriter and was_taken_away):
            self._save(trainer, name)

    def _has_saved_models(self, trainer: Trainer) -> bool:
        """Whether this iteration's snapshot holds every parameter that is trained."""
        if self._present_name(trainer) is None:
            return False
        if not isinstance(self._target, Link):
            return self._saves_trainer
        saved, optimizers = set(self._target.params()), trainer.updater.get_all_optimizers()
        return all(saved.issuperset(one.target.params()) for one in optimizers.values())

    def on_error(self, trainer: Trainer, exc: BaseException, tb: TracebackType | None) -> None:
        """Take a snapshot after an error. It may be useless, so no older one is deleted for it."""
        if self._snapshot_on_error and trainer._start_at is not None:  # not after a failed load
            self._delete_old = None
            self.finalize()
            name = self._name(trainer)
            is_taken = pathlib.Path(trainer.out, name).exists()
            self._save(trainer, name + ".on_error" * is_taken, on_error=True)

    def _name(self, trainer: Trainer) -> str:
        name = self.filename
        try:
            return str(name(trainer)) if callable(name) else str(name).format(trainer)
        except KeyError as error:
            error.add_note("A snapshot's name is formatted with the trainer: '{.updater.epoch}'.")
            raise

    def _save(self, trainer: Trainer, name: str, *, on_error: bool = False) -> None:
        target, files = trainer if self._target is None else self._target, files_of(trainer)
        arrays, writer = flatten(target), "on_error" if on_error else self.name
        is_at_once = type(self.writer) is SimpleWriter
        with files.writing(trainer.out, name, writer) as path:
            if isinstance(target, Trainer):
                details = {"on_error": on_error, "still_to_run": target._still_to_run}
                record = files.record(
                    trainer.out, writers=files.writers_of(trainer.out, path), **details
                )
                arrays, taken_at = arrays | flatten(record.as_entry()), record.taken_at
            else:  # a trainer's snapshot is known by its record instead
                taken_at = files.next_time()
                files.list_in_records(name, writer, self.n_retains + 4 if self.n_retains > 0 else 1)
            if not is_at_once:  # training goes on while it writes
                arrays = {key: np.array(array) for key, array in arrays.items()}
            if is_timed := sets_times(self.writer):
                arrays = TimedArrays(arrays)
                arrays.taken_at = taken_at
            self.writer(name, trainer.out, arrays)
        if not is_at_once:
            files.expect(trainer.out, path, taken_at if is_timed else None)

    def finalize(self) -> None:
        if hasattr(self.writer, "finalize"):
            self.writer.finalize()
        if self._delete_old is not None:
            self._delete_old()

"""Saving a run as it goes, and picking it up again."""

from __future__ import annotations

import dataclasses
import functools
import pathlib
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import Any

import numpy as np

from chainer_lite.serializers.hdf5 import load_hdf5
from chainer_lite.serializers.npz import flatten, load_npz, save_npz
from chainer_lite.serializers.safetensors import is_safetensors, load_safetensors
from chainer_lite.serializers.values import DamagedFile
from chainer_lite.training.extension import PRIORITY_SNAPSHOT, Extension
from chainer_lite.training.extensions.snapshot_names import SnapshotNames
from chainer_lite.training.extensions.snapshot_writers import SimpleWriter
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
    `n_retains` deletes all but that many snapshots. `autoload` starts from the newest whole one.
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
    """Like `snapshot`, for one object such as the model."""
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
    _list_files: Callable[[], list[pathlib.Path]] | None = None  # up to the last one written

    def _resume(self, trainer: Trainer) -> None:
        """The Trainer calls this before any extension's `initialize`."""
        if not self.autoload:
            return
        target = trainer if self._target is None else self._target
        paths = SnapshotNames(self.filename, trainer).newest_first()
        for path in paths:
            with path.open("rb") as file:
                start = file.read(9)
            load: Callable[..., None] = load_hdf5 if start[:4] == b"\x89HDF" else load_npz
            if is_safetensors(start):
                load = load_safetensors
            try:
                load(path, target)
            except DamagedFile as error:
                if path == paths[-1]:  # starting afresh would go on to overwrite them
                    error.add_note("No snapshot is whole. To start afresh, move them away.")
                    raise
                warnings.warn(f"{error} The snapshot before it is tried.", stacklevel=2)
            else:
                return

    @property
    def _saves_trainer(self) -> bool:
        return self._target is None

    def __call__(self, trainer: Trainer) -> None:
        if self.condition is None or self.condition():
            self._save(trainer, name := self._name(trainer))
            if self.n_retains > 0:
                self._list_files = functools.partial(
                    SnapshotNames(self.filename, trainer).newest_first, name
                )
                self._delete_old()

    def on_error(self, trainer: Trainer, exc: BaseException, tb: TracebackType | None) -> None:
        """This snapshot may be of no use, so no other gives way to it."""
        if self._snapshot_on_error and trainer._start_at is not None:  # not after a failed load
            self._list_files = None
            self.finalize()
            name = self._name(trainer)
            self._save(trainer, name + ".on_error" * pathlib.Path(trainer.out, name).exists())

    def _name(self, trainer: Trainer) -> str:
        name = self.filename
        try:
            return str(name(trainer)) if callable(name) else str(name).format(trainer)
        except KeyError as error:
            error.add_note("A snapshot's name is formatted with the trainer: '{.updater.epoch}'.")
            raise

    def _save(self, trainer: Trainer, name: str) -> None:
        arrays = flatten(trainer if self._target is None else self._target)
        if type(self.writer) is not SimpleWriter:  # training goes on while it writes
            arrays = {key: np.array(array) for key, array in arrays.items()}
        self.writer(name, trainer.out, arrays)

    def _delete_old(self) -> None:
        if self._list_files is not None:
            for path in self._list_files()[self.n_retains :]:
                path.unlink(missing_ok=True)

    def finalize(self) -> None:
        if hasattr(self.writer, "finalize"):
            self.writer.finalize()
        self._delete_old()

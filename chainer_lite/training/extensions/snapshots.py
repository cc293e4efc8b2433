"""Saving a run as it goes, and picking it up again."""

from __future__ import annotations

import dataclasses
import glob
import pathlib
import re
import string
import warnings
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.serializers.hdf5 import load_hdf5
from chainer_lite.serializers.npz import flatten, load_npz, save_npz
from chainer_lite.serializers.values import DamagedFile
from chainer_lite.training.extension import PRIORITY_SNAPSHOT, Extension
from chainer_lite.training.extensions.snapshot_writers import SimpleWriter

if TYPE_CHECKING:
    from chainer_lite.training.trainer import Trainer

_NUMBER = r" *(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)"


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
    _pattern = None  # of the files that it writes, once it has written one

    def _resume(self, trainer: Trainer) -> None:
        """The Trainer calls this before any extension's `initialize`."""
        if not self.autoload:
            return
        target = trainer if self._target is None else self._target
        paths = _NamePattern(self.filename, trainer).newest_first()
        for path in paths:
            with path.open("rb") as file:
                load = load_hdf5 if file.read(4) == b"\x89HDF" else load_npz
            try:
                load(path, target)
            except DamagedFile as error:
                if path == paths[-1]:  # starting afresh would go on to overwrite them
                    error.add_note("No snapshot is whole. To start afresh, move them away.")
                    raise
                warnings.warn(f"{error} The snapshot before it is tried.", stacklevel=2)
            else:
                return

    def __call__(self, trainer: Trainer) -> None:
        if self.condition is None or self.condition():
            self._save(trainer)

    def on_error(self, trainer: Trainer, exc: BaseException, tb: TracebackType | None) -> None:
        # An error before the loop may be a failed load, whose files must stay as they are.
        if self._snapshot_on_error and trainer._start_at is not None:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        arrays = flatten(trainer if self._target is None else self._target)
        if type(self.writer) is not SimpleWriter:  # training goes on while it writes
            arrays = {key: np.array(array) for key, array in arrays.items()}
        name = self.filename
        name = name(trainer) if callable(name) else str(name).format(trainer)
        self.writer(name, trainer.out, arrays)
        if self.n_retains > 0:
            self._pattern = _NamePattern(self.filename, trainer)
            self._delete_old()

    def _delete_old(self) -> None:
        if self._pattern is not None:
            for path in self._pattern.newest_first()[self.n_retains :]:
                path.unlink(missing_ok=True)

    def finalize(self) -> None:
        if hasattr(self.writer, "finalize"):
            self.writer.finalize()
        self._delete_old()


class _NamePattern:
    """The files that a format string can name. They differ in its numbers alone."""

    def __init__(self, template: Any, trainer: Trainer) -> None:
        self._folder = pathlib.Path(trainer.out)
        self._glob = self._regex = ""
        for literal, field, spec, _ in string.Formatter().parse(str(template)):
            value = "" if field is None else _field_value(field, trainer)
            text = literal + (format(value, spec or "") if isinstance(value, str) else "")
            self._glob += glob.escape(text) + ("" if isinstance(value, str) else "*")
            self._regex += re.escape(text) + ("" if isinstance(value, str) else _NUMBER)

    def newest_first(self) -> list[pathlib.Path]:
        ages = {}
        for name in glob.glob(self._glob, root_dir=self._folder):
            path, match = self._folder / name, re.fullmatch(self._regex, name)
            if match and path.is_file():
                ages[path] = (path.stat().st_mtime_ns, *map(float, match.groups()))
        return sorted(ages, key=ages.__getitem__, reverse=True)


def _field_value(field: str, trainer: Trainer) -> Any:
    try:
        return string.Formatter().get_field(f"0{field.removeprefix('0')}", (trainer,), {})[0]
    except KeyError:  # a number that has not been reported yet
        return 0

"""Saving a job as it goes, and resuming from what every rank has saved."""

from __future__ import annotations

import pathlib
import re
import statistics
import sys
import time
import warnings
from typing import Any

from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.distributed.optimizers import compare_weights
from chainer_lite.serializers.archive import Archive, open_zip
from chainer_lite.serializers.npz import flatten, load_npz, save_npz
from chainer_lite.serializers.values import DamagedFile
from chainer_lite.support.files import PathLike
from chainer_lite.training.extension import PRIORITY_SNAPSHOT, Extension
from chainer_lite.training.run_files import RunFiles, last_aside
from chainer_lite.training.trainer import Trainer

_RANKS = "_ranks"  # the key of the job's size, which ChainerMN's files lack


class _MultiNodeCheckpointer(Extension):  # this name is its key in snapshots
    priority = PRIORITY_SNAPSHOT
    _saves_trainer = True

    def __init__(
        self, run: str, comm: CommunicatorBase, kept: int, spare: int, path: PathLike | None
    ) -> None:
        self._run, self._comm, self._kept, self._spare = run, comm, kept, spare
        self.path = path
        self._seconds: list[float] = []
        self._files = RunFiles()
        self._owns_files = False  # those in the folder are this run's, or the resumed run's
        self._target: Any = None  # what was last saved or loaded
        self._has_trainer = False

    def _folder(self, target: Any = None) -> pathlib.Path:
        if self.path is None and not hasattr(target, "out"):
            raise ValueError("The checkpointer needs a `path`, since it is not given a trainer.")
        self.path = target.out if self.path is None else self.path
        return pathlib.Path(self.path)

    def _own_files(self) -> dict[int, pathlib.Path]:
        """This rank's checkpoint files by iteration, the oldest first."""
        pattern, folder = re.escape(f"{self._run}.{self._comm.rank}.") + r"(\d+)", self._folder()
        paths = folder.iterdir() if folder.is_dir() else ()
        found = [(int(m[1]), path) for path in paths if (m := re.fullmatch(pattern, path.name))]
        return dict(sorted(found))

    def __call__(self, trainer: Trainer) -> None:
        self.save(trainer, trainer.updater.iteration)

    def save(self, target: Any, iteration: int) -> None:
        """Save anything that has `serialize`. Old files go only once all ranks have the new one."""
        start, folder = time.perf_counter(), self._folder(target)
        compare_weights(target, self._comm)
        folder.mkdir(parents=True, exist_ok=True)
        if not self._owns_files:  # an earlier run's must neither be lost nor mix with these
            numbers = self._comm._from_all("the first checkpoint", last_aside(folder))
            for path in self._own_files().values():
                self._files.set_aside(folder, path, max(numbers) + 1)
        self._owns_files, self._target = True, target
        self._write(target, iteration)
        self._comm._roll_call(f"the checkpoint of iteration {iteration}")
        self._seconds.append(time.perf_counter() - start)
        paths = [path for number, path in self._own_files().items() if number <= iteration]
        if len(paths) >= self._kept + self._spare:
            for path in paths[: -self._kept]:
                path.unlink()

    def _write(self, target: Any, iteration: int) -> None:
        arrays: dict[str, Any] = flatten(target) | {_RANKS: self._comm.size}
        if isinstance(target, Trainer):
            arrays |= target._files.record(target.out, still_to_run=target._still_to_run).as_entry()
        path = self._folder() / f"{self._run}.{self._comm.rank}.{iteration}"
        save_npz(path, arrays, compression=False)

    def _save_again(self, trainer: Trainer) -> None:
        """Rewrite this rank's checkpoint. No rank waits, as later extensions may differ by rank."""
        self._write(trainer, trainer.updater.iteration)

    def _is_whole(self, path: pathlib.Path) -> bool:
        try:
            with path.open("rb") as stream, open_zip(stream, str(path)) as file:
                archive = Archive(file, str(path))
                sizes = {key: array.size for key, array in archive.items()}  # reads all of it
                ranks = int(archive[_RANKS]) if _RANKS in sizes else self._comm.size
        except DamagedFile as error:
            warnings.warn(f"{error} The checkpoint before it is tried.", stacklevel=4)
            return False
        if ranks != self._comm.size:
            raise ValueError(
                f"{path} is from a job of {ranks} ranks, but this one has {self._comm.size}. To "
                "start afresh, give the checkpointer another name."
            )
        return True

    def _newest_complete(self, files: dict[int, pathlib.Path]) -> int | None:
        by_rank = self._comm._from_all("the search for a checkpoint", set(files))
        for iteration in sorted(known := set().union(*by_rank), reverse=True):
            is_whole = iteration in files and self._is_whole(files[iteration])
            if self._comm._roll_call("the search for a checkpoint", is_whole).all():
                return int(iteration)
        # A job that dies during its first checkpoint leaves that on only some ranks.
        if len(known) > 1 or all(by_rank):
            raise FileNotFoundError(
                f"{self.path} has checkpoints of {self._run!r}, but none is whole on every rank. "
                "Each rank needs the files that it wrote. To start afresh, move them away."
            )
        return None

    def maybe_load(self, trainer: Any, optimizer: Any = None, path: PathLike | None = None) -> None:
        """Load the newest checkpoint that every rank completed, if there is one.

        Call it after the last `trainer.extend`. `path` replaces the checkpointer's. `optimizer` is
        inert.
        """
        self.path = self.path if path is None else path
        self._folder(trainer)
        files = self._own_files()
        newest = self._newest_complete(files)
        if newest is not None:
            load_npz(files[newest], trainer, ignore_names=_RANKS)
            self._target = trainer
            if isinstance(trainer, Trainer):
                trainer._take_over_loaded_run(is_newest=True)
        self._owns_files = True
        self._comm._roll_call("the loading of a checkpoint")
        for iteration, file in files.items():
            if newest is None or iteration > newest:  # it must not complete one of the new run
                file.replace(f"{file}.incomplete")

    def get_stats(self) -> dict[str, float] | None:
        """How many seconds a checkpoint has taken, or None before the first."""
        measures: dict[str, Any] = {"average": statistics.fmean, "min": min, "max": max}
        return {name: f(self._seconds) for name, f in measures.items()} if self._seconds else None

    def _resume(self, trainer: Trainer) -> None:
        self._has_trainer = True

    def _after_last_iteration(self, trainer: Trainer) -> None:
        """Write the final state unless an extension has: the checkpoints are gone after `run`."""
        compare_weights(trainer, self._comm)
        checks = [getattr(e.extension, "_has_saved_models", None) for e in trainer._entries()]
        is_saved = any(check(trainer) for check in checks if check is not None)
        if not self._comm._roll_call("the end of training", is_saved).any():
            self._write_final_state()

    def _write_final_state(self) -> None:
        if self._target is not None:
            name = f"final.{self._run}.{self._comm.rank}"
            save_npz(self._files.claim(self._folder(), name), self._target)

    def _after_success(self) -> None:
        self._comm._roll_call("the deletion of the checkpoints")
        if self._owns_files:
            for path in self._own_files().values():
                path.unlink()

    def finalize(self) -> None:
        """End a loop of your own: save the final state, and then delete the checkpoints.

        During an exception they stay. A Trainer does this by itself, once nothing else has failed.
        """
        if not self._has_trainer and sys.exception() is None and self.path is not None:
            self._write_final_state()
            self._after_success()


def create_multi_node_checkpointer(
    name: str,
    comm: CommunicatorBase,
    cp_interval: int = 5,
    gc_interval: int = 5,
    path: PathLike | None = None,
) -> _MultiNodeCheckpointer:
    """An extension with which each rank saves its trainer, as `<name>.<rank>.<iteration>`.

    The files are in `path`, by default the trainer's folder. The newest `cp_interval` are kept, and
    older ones deleted once there are `gc_interval` of them. Call `maybe_load(trainer)` to resume.

    All go when training has ended well and its result is written. Unless a snapshot of the last
    iteration holds the models, each rank first saves its trainer as `final.<name>.<rank>`.
    """
    if not isinstance(name, str) or not name or pathlib.Path(name).name != name:
        raise ValueError(f"A checkpointer's name must do as a file name, but is {name!r}.")
    if cp_interval < 1 or gc_interval < 1:
        raise ValueError(
            f"cp_interval and gc_interval must be positive, not {cp_interval} and {gc_interval}."
        )
    comm = checked("create_multi_node_checkpointer", comm)
    return _MultiNodeCheckpointer(name, comm, cp_interval, gc_interval, path)

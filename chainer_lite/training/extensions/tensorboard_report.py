"""The log of a run, as TensorBoard's event files."""

from __future__ import annotations

import pathlib
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.serializers.states import serialize_json
from chainer_lite.support.extras import import_extra
from chainer_lite.support.files import PathLike
from chainer_lite.training.extension import Extension
from chainer_lite.training.extensions.intervals import Interval
from chainer_lite.training.extensions.key_slips import warn_of_misspelt_keys
from chainer_lite.training.run_files import files_of
from chainer_lite.training.trainer import Trainer

_BINS = 30


def _library(module: str) -> Any:
    return import_extra(f"tensorboard.{module}", "TensorBoardReport")


class TensorBoardReport(Extension):
    """Writes the means of the reported numbers over each interval of `trigger`, for TensorBoard.

    The step is the iteration. `keys` chooses among the numbers, and `histograms` adds one of each
    parameter's finite values. `log_dir` is relative to the trainer's folder, and is by default this
    extension's name. Events there that are not of this run's past move to `previous_<number>`.
    """

    default_name = "tensorboard"

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        *,
        histograms: bool = False,
        log_dir: PathLike | None = None,
    ) -> None:
        _library("summary.writer.record_writer")  # a missing extra fails before training
        self._keys = [keys] if isinstance(keys, str) else keys and list(keys)
        self._interval = Interval(trigger)
        self._histograms, self._log_dir = histograms, log_dir
        self._seen: set[str] = set()
        self._sizes: dict[str, int] = {}  # of the files that this run and its past have written
        self._next_step = 0
        self._path: pathlib.Path | None = None

    def _folder(self, trainer: Trainer) -> pathlib.Path:
        return pathlib.Path(trainer.out, self._log_dir or self.name or self.default_name)

    def initialize(self, trainer: Trainer) -> None:
        for entry in trainer._entries():
            is_other = isinstance(other := entry.extension, TensorBoardReport) and other is not self
            if is_other and other._folder(trainer) == self._folder(trainer):
                raise ValueError(f"Two TensorBoardReports write to {self._folder(trainer)}.")
        self._start_file(trainer)

    def __call__(self, trainer: Trainer) -> None:
        self._seen.update(observation := trainer.observation)
        if self._keys is not None:
            observation = {key: observation[key] for key in self._keys if key in observation}
        self._interval.summary.add(observation)
        if not self._interval.is_over(trainer):
            return
        means = self._interval.take_summary().compute_mean()
        values = [{"tag": key, "simple_value": float(mean)} for key, mean in means.items()]
        values += _histograms_of(trainer) if self._histograms else ()
        if self._path is None:  # a snapshot was loaded during the run
            self._start_file(trainer)
        self._write(step=trainer.updater.iteration, summary={"value": values})
        self._next_step = trainer.updater.iteration + 1

    def _start_file(self, trainer: Trainer) -> None:
        """Leave in the folder only what had been written when the loaded snapshot was taken."""
        folder = self._folder(trainer)
        folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(folder.glob("*tfevents*")):
            if path.stat().st_size > (size := self._sizes.get(path.name, 0)):
                with path.open("rb") as file:
                    past = file.read(size)
                files_of(trainer).set_aside(trainer.out, path)
                if past:
                    path.write_bytes(past)
        self._path = folder / f"events.out.tfevents.{time.time_ns()}"
        self._write(file_version="brain.Event:2")
        # A TensorBoard that is running drops the later steps that it has read.
        self._write(step=self._next_step, session_log={"status": "START"})

    def _write(self, **fields: Any) -> None:
        """The library's own file writer would import TensorFlow, if that is installed."""
        assert self._path is not None
        event = _library("compat.proto.event_pb2").Event(wall_time=time.time(), **fields)
        with self._path.open("ab") as file:
            writer = _library("summary.writer.record_writer").RecordWriter(file)
            writer.write(event.SerializeToString())
            self._sizes[self._path.name] = file.tell()

    def _after_success(self) -> None:
        warn_of_misspelt_keys(self, list(self._keys or ()), self._seen)

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._interval.serialize(serializer)
        written = [self._sizes, self._next_step]
        if (loaded := serialize_json(serializer, "_written", written)) is not written:
            (self._sizes, self._next_step), self._path = loaded, None


def _histograms_of(trainer: Trainer) -> Iterator[dict[str, Any]]:
    for name, optimizer in trainer.updater.get_all_optimizers().items():
        for path, param in optimizer.target.namedparams(include_uninit=False):
            values = to_host(param.array).astype(np.float64)
            if (values := values[np.isfinite(values)]).size:
                yield {"tag": name + path, "histo": _histogram(values)}


def _histogram(values: Array) -> dict[str, Any]:
    low, high = values.min(), values.max()
    counts, edges = np.histogram(values, np.linspace(low, high, 2 if low == high else _BINS + 1))
    return {
        "min": low,
        "max": high,
        "num": values.size,
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }

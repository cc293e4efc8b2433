"""The log of a run, in a file and on the screen."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.reporting.summary import DictSummary
from chainer_lite.serializers.states import (
    serialize_if_able,
    serialize_json,
)
from chainer_lite.training.extension import Extension
from chainer_lite.training.extensions.key_slips import warn_of_misspelt_keys
from chainer_lite.training.extensions.log_file import LogFile
from chainer_lite.training.extensions.progress_bar import beside_progress_bars
from chainer_lite.training.run_files import files_of
from chainer_lite.training.trainer import Trainer
from chainer_lite.training.triggers.schedules import get_trigger


def log_entry(summary: DictSummary, trainer: Trainer) -> dict[str, Any]:
    """The means, and how far training has come."""
    means = {key: float(mean) for key, mean in summary.compute_mean().items()}
    progress = {"epoch": trainer.updater.epoch, "iteration": trainer.updater.iteration}
    return means | progress | {"elapsed_time": trainer.elapsed_time}


class LogReport(Extension):
    """Averages the reported numbers over each interval of `trigger`, and keeps them in `log`.

    An entry also has 'epoch', 'iteration' and 'elapsed_time', and `postprocess(entry)` may change
    it. The log is written as JSON to `filename` (or `log_name`, its older name) in the trainer's
    folder. The name is formatted with the entry. With `log_name=None` there is no file.
    """

    _file: LogFile | None = None
    _seen: frozenset[str] = frozenset()  # the reported keys, if only some are logged

    def __init__(
        self,
        keys: Iterable[str] | None = None,
        trigger: Any = (1, "epoch"),
        postprocess: Callable[[dict[str, Any]], object] | None = None,
        filename: str | None = None,
        *,
        log_name: str | None = "log",
    ) -> None:
        self._keys = [keys] if isinstance(keys, str) else keys and list(keys)
        self._trigger = get_trigger(trigger)
        self._postprocess = postprocess
        self._log_name = log_name if filename is None else filename
        self._log: list[dict[str, Any]] = []
        self._summary = DictSummary()

    @property
    def log(self) -> list[dict[str, Any]]:
        """An entry for each interval so far."""
        return self._log

    def __call__(self, trainer: Trainer) -> None:
        observation = trainer.observation
        if self._keys is not None:
            self._seen = self._seen.union(observation)
            observation = {key: observation[key] for key in self._keys if key in observation}
        self._summary.add(observation)
        if not (trainer.is_before_training or self._trigger(trainer)):
            return

        entry = log_entry(self._summary, trainer)
        if self._postprocess is not None:
            self._postprocess(entry)
        self._log.append(entry)
        self._summary = DictSummary()
        if self._log_name is not None:
            name = str(self._log_name).format(**entry)
            files = files_of(trainer)
            with files.writing(trainer.out, name) as path:
                if self._file is None or self._file.path != path:
                    self._file = LogFile(path)
                self._file.update(self._log)
            files.list_in_records(name, f"log {self._log_name}")

    def finalize(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.finish(self._log)

    def _after_success(self) -> None:
        if self._keys is not None:
            warn_of_misspelt_keys(self, list(self._keys), self._seen.union(*self._log))

    def serialize(self, serializer: AbstractSerializer) -> None:
        serialize_if_able(self._trigger, serializer["_trigger"])
        self._summary.serialize(serializer["_summary"])
        log = serialize_json(serializer, "_log", self._log, is_required=True)
        if log is not self._log:
            self._log, self._file = log, None


class PrintReport(Extension):
    """Prints a table with a column for each of `entries`, and a row for each entry of a log.

    `log_report` is the name of the trainer's LogReport, or a LogReport for this one to run.
    """

    _seen: frozenset[str] = frozenset()

    def __init__(
        self, entries: Iterable[str], log_report: Any = "LogReport", out: TextIO = sys.stdout
    ) -> None:
        self._entries = [entries] if isinstance(entries, str) else list(entries)
        self._log_report = log_report
        self._out = out
        self._log_len = 0
        self._has_header = False

    def __call__(self, trainer: Trainer) -> None:
        if isinstance(self._log_report, str):
            log = trainer.get_extension(self._log_report).log
        else:
            self._log_report(trainer)
            log = self._log_report.log
        self._seen = self._seen.union(*log[self._log_len :])
        rows = [[_cell(entry.get(key)) for key in self._entries] for entry in log[self._log_len :]]
        if not self._has_header:
            rows.insert(0, self._entries)
        self._log_len, self._has_header = len(log), True
        if rows:
            with beside_progress_bars(self._out):
                for row in rows:
                    cells = zip(row, self._entries, strict=True)
                    line = "  ".join(cell.ljust(max(10, len(key))) for cell, key in cells)
                    self._out.write(line.rstrip() + "\n")
                if hasattr(self._out, "flush"):
                    self._out.flush()

    def finalize(self) -> None:
        if isinstance(self._log_report, LogReport):
            self._log_report.finalize()

    def _after_success(self) -> None:
        warn_of_misspelt_keys(self, self._entries, self._seen)

    def serialize(self, serializer: AbstractSerializer) -> None:
        if not isinstance(self._log_report, str):
            self._log_report.serialize(serializer["_log_report"])


def _cell(value: Any) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{value:.5g}"
    return "" if value is None else str(value)

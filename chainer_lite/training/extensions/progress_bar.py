"""Showing how far training has come."""

from __future__ import annotations

import contextlib
import importlib
import shutil
import sys
import time
from typing import Any, TextIO

from chainer_lite.training.extension import Extension
from chainer_lite.training.trainer import Trainer

_ROOM_FOR_TEXT = 64  # columns
_SECONDS_BETWEEN_LINES = 60


def beside_progress_bars(out: TextIO) -> Any:
    """A context for writing lines that a bar on the same terminal does not garble."""
    if "tqdm" not in sys.modules:
        return contextlib.nullcontext()
    return sys.modules["tqdm"].tqdm.external_write_mode(file=out)


class Meter:
    """A tqdm bar in a terminal or a notebook. In a log file it is a plain line now and then."""

    def __init__(
        self, out: TextIO, title: str, total: float | None, start: float = 0, bar_length: int = 20
    ) -> None:
        self._out, self._title, self._total, self._start = out, title, total, start
        self._started_at = self._printed_at = time.monotonic()
        self._printed_tenth = -1
        self._bar: Any = None
        self._tqdm = importlib.import_module("tqdm").tqdm
        self._format = "{desc} {percentage:3.0f}% [{elapsed}<{remaining}{postfix}]"
        if total is None:
            self._format = "{desc} [{elapsed}{postfix}]"
        in_notebook = "ipykernel" in sys.modules and out is sys.stdout
        if in_notebook or (hasattr(out, "isatty") and out.isatty()):
            width = max(5, min(bar_length, shutil.get_terminal_size().columns - _ROOM_FOR_TEXT))
            bar = "% {bar} " if in_notebook else f"% |{{bar:{width}}}| "
            kind = importlib.import_module("tqdm.auto").tqdm if in_notebook else self._tqdm
            self._bar = kind(
                desc=title,
                total=total,
                initial=start,
                file=out,
                bar_format=self._format.replace("% ", bar),
            )

    def show(self, position: float, detail: str = "") -> None:
        position = min(position, self._total or position)
        if self._bar is not None:
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update(position - self._bar.n)
            return
        now, tenth = time.monotonic(), int(10 * position / self._total) if self._total else 0
        if tenth != self._printed_tenth or now - self._printed_at > _SECONDS_BETWEEN_LINES:
            self._printed_at, self._printed_tenth = now, tenth
            line = self._tqdm.format_meter(
                *(position, self._total, now - self._started_at),
                prefix=self._title,
                bar_format=self._format,
                postfix=detail,
                initial=self._start,
            )
            print(line, file=self._out, flush=True)

    def close(self, leave: bool) -> None:
        if self._bar is not None:
            self._bar.leave = leave
            self._bar.close()


class ProgressBar(Extension):
    """Shows the progress, the speed and the time left, every `update_interval` iterations.

    `training_length` is like `(20, 'epoch')`, and by default the stop trigger's. `bar_length`
    shrinks to fit the terminal. A file gets a line for each tenth, and at most one more a minute.
    """

    def __init__(
        self,
        training_length: tuple[float, str] | None = None,
        update_interval: int = 100,
        bar_length: int = 50,
        out: TextIO = sys.stdout,
    ) -> None:
        self._training_length = training_length
        self._update_interval = update_interval
        self._bar_length = bar_length
        self._out = out
        self._meter: Meter | None = None
        self._updater: Any = None
        self._unit = "iteration"

    def _open(self, trainer: Trainer) -> None:
        length: Any = self._training_length
        with contextlib.suppress(AttributeError):  # some stop triggers cannot tell
            length = length or trainer.stop_trigger.get_training_length()  # type: ignore[attr-defined]
        total, self._unit = length or (None, self._unit)
        self._updater = trainer.updater
        self._first = (self._updater.iteration, time.monotonic())
        self._meter = Meter(self._out, "training", total, self._position(), self._bar_length)

    def _position(self) -> Any:
        return self._updater.epoch_detail if self._unit == "epoch" else self._updater.iteration

    def __call__(self, trainer: Trainer) -> None:
        if self._meter is None:
            self._open(trainer)
        if trainer.updater.iteration % self._update_interval == 0:
            self._show()

    def _show(self) -> None:
        assert self._meter is not None
        iteration, (first_iteration, first_time) = self._updater.iteration, self._first
        speed = (iteration - first_iteration) / max(time.monotonic() - first_time, 1e-9)
        epoch = getattr(self._updater, "epoch_detail", None)
        parts = [f"epoch {epoch:.2f}"] if epoch is not None else []
        parts += [f"iter {iteration}", f"{speed:.{0 if speed >= 100 else 1}f} it/s"]
        self._meter.show(self._position(), ", ".join(parts))

    def finalize(self) -> None:
        if self._meter is not None:
            self._show()
            self._meter.close(leave=True)
            self._meter = None

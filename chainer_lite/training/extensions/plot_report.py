"""Curves of the reported numbers."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.reporting.summary import DictSummary
from chainer_lite.serializers.states import (
    serialize_json,
)
from chainer_lite.support.files import PathLike
from chainer_lite.training.extension import Extension
from chainer_lite.training.extensions import figures
from chainer_lite.training.extensions.intervals import Interval
from chainer_lite.training.extensions.key_slips import warn_of_misspelt_keys
from chainer_lite.training.extensions.reports import log_entry
from chainer_lite.training.run_files import files_of
from chainer_lite.training.trainer import Trainer

_ALWAYS_DRAWN = 1000  # points on a curve


class PlotReport(Extension):
    """Averages the reported `y_keys` over each interval of `trigger`, and plots them.

    `x_key` is 'iteration', 'epoch', 'elapsed_time' or a reported key. The picture goes to
    `filename` (or `file_name`, its older name) in the trainer's folder, formatted with those three
    and the means. `postprocess(figure, axes, summary)` may change it first, through its arguments:
    pyplot does not know the figure. Without Matplotlib this warns, and only collects the points.

    Beyond 1,000 points, a picture is drawn again once they have grown by 1%, and at the end.
    """

    _seen: frozenset[str] = frozenset()
    _drawn: tuple[pathlib.Path | None, int] = None, 0  # which picture, and how many points
    _undrawn: tuple[Trainer, DictSummary] | None = None  # the last interval, if no picture has it

    def __init__(
        self,
        y_keys: Iterable[str] | None,
        x_key: str = "iteration",
        trigger: Any = (1, "epoch"),
        postprocess: Callable[[Any, Any, DictSummary], object] | None = None,
        filename: PathLike | None = None,
        marker: str | None = "x",
        grid: bool = True,
        *,
        file_name: PathLike = "plot.png",
    ) -> None:
        self._y_keys = [y_keys] if isinstance(y_keys, str) else list(dict.fromkeys(y_keys or ()))
        self._x_key = x_key
        self._interval = Interval(trigger)
        self._postprocess = postprocess
        self._file_name = os.fspath(file_name if filename is None else filename)
        self._marker = marker
        self._grid = grid
        self._data: dict[str, list[Any]] = {key: [] for key in self._y_keys}  # (x, y) pairs
        self._can_plot = figures.can_plot()

    @staticmethod
    def available() -> bool:
        """Tell whether Matplotlib is installed, and warn if it is not."""
        return figures.can_plot()

    def __call__(self, trainer: Trainer) -> None:
        observation, keys = trainer.observation, (self._x_key, *self._y_keys)
        self._seen = self._seen.union(observation)
        self._interval.summary.add({key: observation[key] for key in keys if key in observation})
        if not self._interval.is_over(trainer):
            return

        summary = self._interval.take_summary()
        entry = log_entry(summary, trainer)
        new_keys = [key for key in self._y_keys if key in entry]
        if not new_keys:
            return
        if self._x_key not in entry:
            raise KeyError(
                f"PlotReport: x_key {self._x_key!r} was not reported in this interval, and is not "
                "'iteration', 'epoch' or 'elapsed_time'."
            )
        for key in new_keys:
            self._data.setdefault(key, []).append((entry[self._x_key], entry[key]))
        if not self._can_plot:
            return
        name = figures.picture_name(self._file_name.format(**entry))
        points = max(map(len, self._data.values()))
        last_name, last_points = self._drawn
        self._undrawn = trainer, summary
        if name != last_name or points <= _ALWAYS_DRAWN or points >= 1.01 * last_points:
            self._drawn = name, points
            self._catch_up()

    def _catch_up(self) -> None:
        undrawn, self._undrawn = self._undrawn, None
        if undrawn is not None and (name := self._drawn[0]) is not None:
            trainer, summary = undrawn
            with files_of(trainer).writing(trainer.out, name) as path:
                figures.save_figure(self._draw(summary), path)
            files_of(trainer).list_in_records(name, f"plot {self._file_name}")

    def finalize(self) -> None:
        self._catch_up()

    def _after_success(self) -> None:
        plotted = (key for key, points in self._data.items() if points)
        warn_of_misspelt_keys(self, self._y_keys, self._seen.union(plotted))

    def _draw(self, summary: DictSummary) -> Any:
        figure, axes = figures.DetachedPyplot.subplots()
        figures.label_x_axis(axes, self._x_key)
        axes.grid(self._grid)
        for key in self._y_keys:
            if points := self._data.get(key):
                label = f" {key}" if key.startswith("_") else key  # a legend would leave it out
                axes.plot(*zip(*points, strict=True), marker=self._marker, label=label)
        if self._postprocess is not None:
            self._postprocess(figure, axes, summary)
        if axes.get_legend() is None:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return figure

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._interval.serialize(serializer)
        key = f"_plot_{self._file_name}"
        self._data = serialize_json(serializer, key, self._data, is_required=True)

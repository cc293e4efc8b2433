"""A picture of how values and their gradients are distributed over a run."""

from __future__ import annotations

import math
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, to_host
from chainer_lite.model.link import Link
from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.serializers.states import (
    serialize_json,
)
from chainer_lite.support.files import PathLike
from chainer_lite.training.extension import Extension
from chainer_lite.training.extensions import figures
from chainer_lite.training.extensions.intervals import Interval
from chainer_lite.training.extensions.parameter_statistics import (
    chosen_attributes,
    flat_values,
    one_or_many,
)
from chainer_lite.training.run_files import files_of
from chainer_lite.training.trainer import Trainer


class _Reservoir:
    """A uniform sample of at most `size` of the records that were offered (Vitter 1985)."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._offered = 0
        self._records: list[dict[str, float]] = []

    def offer(self, make_record: Callable[[], dict[str, float]]) -> None:
        self._offered += 1
        if len(self._records) < self._size:
            self._records.append(make_record())
            return
        # Seeded by the count: the run's own random numbers stay untouched, and there's no state.
        slot = np.random.default_rng(self._offered).integers(self._offered)
        if slot < len(self._records):
            self._records[slot] = make_record()

    def column(self, key: str) -> Array:
        """A key's values in order of time, with NaN where a record lacks the key."""
        records = sorted(self._records, key=lambda record: record["iteration"])
        return np.array([record.get(key, math.nan) for record in records])

    def serialize(self, serializer: AbstractSerializer) -> None:
        state = [self._offered, self._records]
        if (loaded := serialize_json(serializer, "_samples", state)) is not state:
            self._offered, records = loaded
            kept = np.random.default_rng(0).permutation(len(records))[: self._size]  # it may shrink
            self._records = [records[slot] for slot in sorted(kept)]


class VariableStatisticsPlot(Extension):
    """Plots the mean, standard deviation and percentiles of all values in `targets`, over time.

    A target is a Variable or a Link. Of the iterations, a uniform sample of `max_sample_size` is
    kept. Whenever `trigger` fires, the picture goes to `filename` (or `file_name`, its older name)
    in the trainer's folder. Without Matplotlib this warns, and only collects the statistics.
    """

    def __init__(
        self,
        targets: Any,
        max_sample_size: int = 1000,
        report_data: bool = True,
        report_grad: bool = True,
        plot_mean: bool = True,
        plot_std: bool = True,
        percentile_sigmas: Any = (0, 0.13, 2.28, 15.87, 50, 84.13, 97.72, 99.87, 100),
        trigger: Any = (1, "epoch"),
        filename: PathLike | None = None,
        figsize: tuple[float, float] | None = None,
        marker: str | None = None,
        grid: bool = True,
        *,
        file_name: PathLike = "statistics.png",
    ) -> None:
        self._targets = one_or_many(targets)
        for target in self._targets:
            if not isinstance(target, Link | Variable):
                raise TypeError(f"A target is a Variable or a Link, not a {type(target).__name__}.")
        if max_sample_size < 1:
            raise ValueError(f"max_sample_size must be at least 1, but is {max_sample_size}.")
        percentiles = np.array(() if percentile_sigmas is None else percentile_sigmas, float)
        self._percentiles: list[float] = np.unique(percentiles).tolist()
        if not all(0 <= percentile <= 100 for percentile in self._percentiles):
            raise ValueError(f"percentile_sigmas must be from 0 to 100, not {percentile_sigmas}.")
        self._plot_mean, self._plot_std = plot_mean, plot_std
        self._attributes = chosen_attributes(report_data, report_grad)
        if not (self._attributes and self._rows()):
            raise ValueError("VariableStatisticsPlot: the arguments leave nothing to plot.")
        self._samples = _Reservoir(max_sample_size)
        self._interval = Interval(trigger)
        self._filename = file_name if filename is None else filename
        self._figsize, self._marker, self._grid = figsize, marker, grid
        self._can_plot = figures.can_plot()

    @staticmethod
    def available() -> bool:
        """Tell whether Matplotlib is installed, and warn if it is not."""
        return figures.can_plot()

    def __call__(self, trainer: Trainer) -> None:
        self._samples.offer(
            lambda: {"iteration": int(trainer.updater.iteration), **self._measure()}
        )
        if self._interval.is_over(trainer) and self._can_plot:
            save = self.save_plot_using_module
            is_ours = getattr(save, "__func__", None) is _OUR_SAVE  # an override expects pyplot
            plt = figures.DetachedPyplot if is_ours else figures.matplotlib_module("pyplot")
            files, name = files_of(trainer), figures.picture_name(self._filename)
            with files.writing(trainer.out, name):
                save(str(pathlib.Path(trainer.out, self._filename)), plt)
            files.list_in_records(name, f"plot {name}")

    def _measure(self) -> dict[str, float]:
        variables = dict.fromkeys(
            variable
            for target in self._targets
            for variable in (target.params() if isinstance(target, Link) else [target])
        )
        record = {}
        for attribute in self._attributes:
            parts = [flat_values(variable, attribute) for variable in variables]
            if found := [to_host(part) for part in parts if part is not None]:
                for name, value in self._statistics(np.concatenate(found)).items():
                    record[f"{attribute}/{name}"] = float(value)
        return record

    def _statistics(self, values: Array) -> dict[Any, Any]:
        statistics: dict[Any, Any] = {}
        with np.errstate(all="ignore"):  # a run that diverges shows as a gap
            if self._plot_mean:
                statistics["mean"] = values.mean(dtype=np.float64)
            if self._plot_std:
                statistics["std"] = values.std(dtype=np.float64)
            if self._percentiles:
                found = np.percentile(values, self._percentiles)
                statistics.update(zip(self._percentiles, found, strict=True))
        return statistics

    def save_plot_using_module(self, file_path: PathLike, plt: Any) -> None:
        """Draw the statistics so far with `plt`, such as `matplotlib.pyplot`, and save them."""
        rows = self._rows()
        height, width = len(rows), len(self._attributes)
        inches = (4 * width + 2, 3 * height) if self._figsize is None else self._figsize
        figure, grid = plt.subplots(height, width, figsize=inches, sharex=True, squeeze=False)
        try:
            figure.set_layout_engine("constrained")
            for attribute, column in zip(self._attributes, grid.T, strict=True):
                column[0].set_title(attribute)
                figures.label_x_axis(column[-1], "iteration")
                for draw, axes in zip(rows, column, strict=True):
                    draw(axes, attribute)
                    axes.grid(self._grid)
                    axes.set_axisbelow(True)
            for axes in grid[:, -1]:
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
            figures.save_figure(figure, file_path)
        finally:
            plt.close(figure)

    def _rows(self) -> list[Callable[[Any, str], None]]:
        moments = [self._draw_moments] if self._plot_mean or self._plot_std else []
        return moments + ([self._draw_percentiles] if self._percentiles else [])

    def _draw_moments(self, axes: Any, attribute: str) -> None:
        mean, std = (self._samples.column(f"{attribute}/{name}") for name in ("mean", "std"))
        self._draw_line(axes, *((mean, "mean") if self._plot_mean else (std, "std")))
        if self._plot_mean and self._plot_std:
            with np.errstate(all="ignore"):
                self._draw_band(axes, mean - std, mean + std, "± std", 0.3)

    def _draw_percentiles(self, axes: Any, attribute: str) -> None:
        """Bands join the lowest with the highest, and so on inward. A middle one is a line."""
        ranks = self._percentiles
        curves = [self._samples.column(f"{attribute}/{rank}") for rank in ranks]
        bands, has_middle = divmod(len(ranks), 2)
        for low in range(bands):
            label, depth = f"{ranks[low]:g} to {ranks[-1 - low]:g}%", 0.6 * (low + 1) / bands
            self._draw_band(axes, curves[low], curves[-1 - low], label, depth)
        if has_middle:
            self._draw_line(axes, curves[bands], f"{ranks[bands]:g}%")

    def _draw_line(self, axes: Any, values: Array, label: str) -> None:
        iterations = self._samples.column("iteration")
        axes.plot(iterations, values, color="navy", marker=self._marker, label=label)

    def _draw_band(self, axes: Any, low: Array, high: Array, label: str, depth: float) -> None:
        color = figures.matplotlib_module("cm").Blues(0.1 + depth)
        iterations = self._samples.column("iteration")
        axes.fill_between(iterations, low, high, color=color, label=label)

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._interval.serialize(serializer)
        self._samples.serialize(serializer)


_OUR_SAVE = VariableStatisticsPlot.save_plot_using_module

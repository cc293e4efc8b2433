"""Running means and standard deviations of reported numbers."""

from __future__ import annotations

import collections
import json
import numbers
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import as_array
from chainer_lite.backends.arrays import array_module, as_plain, is_array, is_gpu_array
from chainer_lite.backends.devices import are_on_current_gpu, device_guard
from chainer_lite.backends.tracers import effect
from chainer_lite.formulas import Expr
from chainer_lite.kernels.elementwise.formula import formula


def _in_float64(value: Any) -> Any:
    """A GPU value comes to the current GPU, so that adding it does not wait."""
    if not is_gpu_array(value):
        return np.float64(as_plain(value))
    return (value if are_on_current_gpu((value,)) else value.copy()).astype(np.float64)


@formula
def _with_value(total: Expr, squares: Expr, value: Expr, *, weight: Expr) -> tuple[Expr, Expr]:
    return total + weight * value, squares + weight * value * value


def is_number(value: Any) -> bool:
    is_scalar_array = (is_array(value) or isinstance(value, np.generic)) and value.ndim == 0
    return isinstance(value, numbers.Real) or (is_scalar_array and value.dtype.kind in "biufV")


class Summary:
    """The weighted mean and standard deviation of a series of numbers, summed in float64."""

    def __init__(self) -> None:
        self._x: Any = 0.0
        self._x2: Any = 0.0
        self._n: Any = 0

    def add(self, value: Any, weight: Any = 1) -> None:
        """Add a number, which may be a 0-dimensional array or Variable."""
        self._add(as_array(value), as_array(weight))

    @effect
    def _add(self, value: Any, weight: Any) -> None:
        with self._beside(value, weight):
            if are_on_current_gpu((self._x, self._x2, value)) and not is_gpu_array(weight):
                weight = np.float64(weight)
                self._x, self._x2 = _with_value.evaluate((self._x, self._x2, value), (weight,))
            else:
                value, weight = _in_float64(value), _in_float64(weight)
                self._x = self._x + weight * value
                self._x2 = self._x2 + weight * value * value
            self._n = self._n + weight

    def _beside(self, *values: Any) -> AbstractContextManager[Any]:
        """The sums stay on the GPU of the first value that was on one."""
        return device_guard(next(filter(is_gpu_array, (self._x, *values)), self._x))

    def compute_mean(self) -> Any:
        with self._beside():
            return self._x / self._n

    def make_statistics(self) -> tuple[Any, Any]:
        """Return the mean and the standard deviation."""
        mean = self.compute_mean()
        xp = array_module(mean)
        with self._beside():
            return mean, xp.sqrt(xp.maximum(self._x2 / self._n - mean * mean, 0))

    def serialize(self, serializer: Any) -> None:
        for key in ("_x", "_x2", "_n"):
            setattr(self, key, serializer(key, float(getattr(self, key))))


class DictSummary:
    """A Summary for each key of a series of dicts."""

    def __init__(self) -> None:
        self._summaries: dict[str, Summary] = collections.defaultdict(Summary)

    def add(self, d: Mapping[str, Any]) -> None:
        """Add the values that are single numbers, or (number, weight) pairs. Others are skipped."""
        self._add(dict(d))

    @effect
    def _add(self, d: dict[str, Any]) -> None:
        for key, entry in d.items():
            is_pair = isinstance(entry, tuple) and len(entry) == 2
            value, weight = map(as_array, entry if is_pair else (entry, 1))
            if not is_number(weight):
                raise ValueError(f"The weight of {key!r} must be one number, not {weight!r}.")
            if is_number(value):
                self._summaries[key].add(value, weight)

    def compute_mean(self) -> dict[str, Any]:
        return {key: summary.compute_mean() for key, summary in self._summaries.items()}

    def make_statistics(self) -> dict[str, Any]:
        """Return each mean under its key, and each standard deviation under `key.std`."""
        statistics = {}
        for key, summary in self._summaries.items():
            statistics[key], statistics[f"{key}.std"] = summary.make_statistics()
        return statistics

    def serialize(self, serializer: Any) -> None:
        keys = json.loads(str(serializer("_names", json.dumps(list(self._summaries)))))
        summaries = {key: self._summaries[key] for key in keys}
        for position, summary in enumerate(summaries.values()):
            summary.serialize(serializer["_summaries"][str(position)])
        self._summaries = collections.defaultdict(Summary, summaries)

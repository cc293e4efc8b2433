"""An exponential moving average (EMA) of a model's weights."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from chainer_lite.autograd.history import before_overwriting
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.devices import device_guard, get_device_from_array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.configuration.slips import warn_user
from chainer_lite.formulas import Expr
from chainer_lite.kernels.arrays import memory, multi_tensor
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, optional

_Place = tuple[Any, str]  # an object, and its attribute that holds an array
_Pair = tuple[Array, Array]

_RUNNING_STATISTICS = ("avg_mean", "avg_var", "avg_projection")


@formula
def _moving_average(average: Expr, weight: Expr, *, rate: Expr) -> Expr:
    return average + rate * (weight - average)


def _by_device(pairs: Iterable[_Pair]) -> Iterator[tuple[_Pair, ...]]:
    for group in multi_tensor.by_device(pairs, lambda pair: pair[0]):
        with device_guard(group[0][0]):
            yield tuple(group)


def _first_average(weight: Array) -> Array:
    return memory.dense_copy(weight, working_dtype(weight.dtype))


def _keep_changes(pairs: Iterable[_Pair]) -> None:
    """A 16-bit weight that is unchanged must not round its average."""
    for weight, average in pairs:
        with device_guard(weight):
            is_changed = weight != average.astype(weight.dtype, copy=False)
            array_module(weight).copyto(average, weight.astype(average.dtype), where=is_changed)


class MovingAverage:
    """The average of a model's weights that `optimizer.add_moving_average` makes and updates.

        average = decay * average + (1 - decay) * weight

    A parameter's average starts at its value before its first step, and is at least float32. The
    running statistics of batch normalization are averaged too. `decay` may be changed at any time.
    """

    def __init__(self, target: Link, decay: float) -> None:
        if not 0 <= decay < 1:
            raise ValueError(f"decay must be at least 0 and less than 1, but is {decay}.")
        self.decay = decay
        self._target = target
        self._averages: dict[_Place, Array] = {}
        self._is_applied = False

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights inside this block, to evaluate or save it.

        What is written to them meanwhile, such as new running statistics, goes into the average.
        """
        active_tracer().graph_break("applies a moving average")
        params = list(self._target.params())
        if not self._averages and any(getattr(p.update_rule, "t", 0) for p in params):
            warn_user("The moving average has seen no step, so the model keeps its own weights.")
        if not set(self._places().values()).issuperset(self._averages):
            raise RuntimeError(
                "The moving average is of parameters that the model no longer has. To merge an "
                "adapter's average, merge a copy of the model inside `applied()`."
            )
        pairs = [(weight, average) for average, weight in self._pairs()]
        originals = [(weight, memory.dense_copy(weight)) for weight, _ in pairs]
        was_applied, self._is_applied = self._is_applied, True
        try:
            self._overwrite(params, pairs)
            try:
                yield
            finally:
                _keep_changes(pairs)
        finally:
            self._overwrite(params, originals)
            self._is_applied = was_applied

    def _overwrite(self, params: list[Parameter], pairs: list[_Pair]) -> None:
        before_overwriting(params)
        for group in _by_device(pairs):
            multi_tensor.assign(group, 1)

    def _check_is_not_applied(self, action: str) -> None:
        if self._is_applied:
            raise RuntimeError(
                f"The optimizer cannot {action} while the model has the averaged weights. Do that "
                "outside `applied()`."
            )

    def _before_step(self, trained: list[Parameter]) -> None:
        """Start the averages of new parameters. One that is never trained needs none."""
        self._check_is_not_applied("take a step")
        new = [p for p in trained if (p, "_array") not in self._averages and p._array is not None]
        if not new:
            return
        present = dict.fromkeys(self._places().values())
        self._averages = {place: x for place, x in self._averages.items() if place in present}
        statistics = [place for place in present if isinstance(place[0], Link)]
        for place in [*[(param, "_array") for param in new], *statistics]:
            if place not in self._averages and (array := getattr(*place)) is not None:
                self._averages[place] = _first_average(array)

    def _after_step(self, unless: Array | None) -> None:
        """Nothing changes if `unless`, a bool on the parameters' GPU, is true."""
        for group in _by_device(self._pairs()):
            _moving_average.update_each(group, [1 - self.decay], unless)

    def _pairs(self) -> Iterator[_Pair]:
        """Each average with its weight, which may have been moved or resized since a step."""
        for place, average in self._averages.items():
            if (weight := getattr(*place)) is None:
                continue
            if average.shape != weight.shape:
                average = self._averages[place] = _first_average(weight)
            elif multi_tensor.device_id(average) != multi_tensor.device_id(weight):
                average = self._averages[place] = get_device_from_array(weight).send(average)
            yield average, weight

    def _places(self) -> dict[str, _Place]:
        """All that can be averaged, by path."""
        places: dict[str, _Place] = {path: (p, "_array") for path, p in self._target.namedparams()}
        for path, link in self._target.namedlinks():
            for name in _RUNNING_STATISTICS:
                if name in link._persistent:
                    places[f"{path.rstrip('/')}/{name}"] = link, name
        return places

    def _serialize(self, serializer: AbstractSerializer, stored_paths: dict[str, str]) -> None:
        self._check_is_not_applied("be saved or loaded")
        is_loading, averages = isinstance(serializer, Deserializer), {}
        for place, path in {place: path for path, place in self._places().items()}.items():
            link_path, _, name = path.rpartition("/")
            key = f"{stored_paths[link_path or '/']}/{name}".lstrip("/")
            if not is_loading:
                if place in self._averages:
                    serializer(key, self._averages[place])
            elif (stored := optional(serializer, key, None)) is not None:
                if (weight := getattr(*place)) is not None and weight.shape != stored.shape:
                    raise ValueError(
                        f"The moving average of {path} has shape {stored.shape} in the file, but "
                        f"{weight.shape} is needed."
                    )
                averages[place] = stored.copy()
        if is_loading:
            self._averages = averages

"""Collecting the values that a model reports while it runs."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from chainer_lite.autograd.batched import is_batched, newest_level
from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.ops.averaging import average
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import FLOAT64, is_float
from chainer_lite.backends.tracers import active_tracer, effect
from chainer_lite.configuration import config, current_settings
from chainer_lite.support.pytree import leaves, map_leaves


class Reporter:
    """Writes reported values into the dict `observation`. It is current inside `with reporter:`."""

    def __init__(self) -> None:
        self.observation: dict[str, Any] = {}
        # The observers are kept, so that no other object can come to have their ids.
        self._observers: dict[int, tuple[str, object]] = {}

    def __enter__(self) -> Self:
        active_tracer().graph_break("opens a scope of its own for reports")
        config._reporters = (*config._reporters, self)
        return self

    def __exit__(self, *exception: object) -> None:
        config._reporters = config._reporters[:-1]

    @contextlib.contextmanager
    def scope(self, observation: dict[str, Any]) -> Iterator[None]:
        """Be the current reporter inside this block, and write to `observation`."""
        previous, self.observation = self.observation, observation
        try:
            with self:
                yield
        finally:
            self.observation = previous

    def add_observer(self, name: str, observer: object) -> None:
        """Put `name/` before the keys that `observer` reports."""
        self._observers[id(observer)] = (name, observer)

    def add_observers(self, prefix: str, observers: Iterable[tuple[str, object]]) -> None:
        """Add (name, observer) pairs, such as `link.namedlinks()`, under a common prefix."""
        for name, observer in observers:
            self.add_observer(prefix + name, observer)

    def report(self, values: Mapping[str, Any], observer: object = None) -> None:
        """Store values. Variables become constants, unless `config.keep_graph_on_report`."""
        self._store(dict(_unbatched(values)), observer)

    @effect(is_idempotent=True)
    def _store(self, values: Mapping[str, Any], observer: object) -> None:
        prefix = ""
        if observer is not None:
            if id(observer) not in self._observers:
                raise KeyError(
                    f"This {type(observer).__name__} is not an observer of the current reporter."
                )
            prefix = self._observers[id(observer)][0] + "/"
        for key, value in values.items():
            if isinstance(value, Variable) and not config.keep_graph_on_report:
                value = copy.copy(value)
                if value.creator_node is None:  # so it converts to numbers and arrays freely
                    value._node.requires_grad = False
            self.observation[prefix + key] = value


def _unbatched(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The values, with the mean over the examples in place of each that `vmap` has batched."""
    if not current_settings()._transforms:
        return values
    return {key: _averaged(x) if newest_level(leaves(x)) else x for key, x in values.items()}


def _averaged(entry: Any) -> Any:
    """A (number, weight) pair, as `DictSummary` takes it, gives the weighted mean."""
    if type(entry) is tuple and len(entry) == 2 and is_batched(entry[1]) and not entry[1].ndim:
        value, weight = (cast(x, FLOAT64) if isinstance(x, Variable) else x for x in entry)
        total, weight = _mean(weight * value), _mean(weight)
        return total / (weight + (weight == 0)), weight
    return map_leaves(_mean, entry)


def _mean(value: Any) -> Any:
    if is_batched(value) and not config.keep_graph_on_report:
        value = stop_gradient(value)
    while (level := newest_level([value])) is not None:
        with level.outside():
            stacked = level.stacked(value)
            value = average(stacked if is_float(stacked.dtype) else cast(stacked, FLOAT64), 0)
    return value


def get_current_reporter() -> Reporter:
    """Return this thread's innermost active Reporter."""
    if not active_tracer().guard("the current reporter", lambda: config._reporters):
        raise IndexError("No Reporter is active. Enter one with `with reporter:`.")
    reporter: Reporter = config._reporters[-1]
    return reporter


def report(values: Mapping[str, Any], observer: object = None) -> None:
    """Give values to the current Reporter. Without one, nothing happens.

    Of a value that `vmap` has batched, the Reporter gets the mean over the examples.
    """
    _report(_unbatched(values), observer)


@effect(is_idempotent=True)
def _report(values: Mapping[str, Any], observer: object) -> None:
    if config._reporters:
        get_current_reporter().report(values, observer)


def report_scope(observation: dict[str, Any]) -> contextlib.AbstractContextManager[None]:
    """Make the current Reporter write to `observation` inside this block."""
    return get_current_reporter().scope(observation)

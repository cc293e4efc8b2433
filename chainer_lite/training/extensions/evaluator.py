"""Evaluation on held-out data."""

from __future__ import annotations

import contextlib
import copy
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from chainer_lite.backends.devices import DeviceSpec
from chainer_lite.configuration import no_backprop_mode, using_config
from chainer_lite.configuration.slips import warn_user
from chainer_lite.dataset.collation import example_count, marked
from chainer_lite.dataset.convert import call_converter, concat_examples
from chainer_lite.iterators.stream_iterator import (
    StreamIterator,
    declared_length,
    is_stream,
    start_pass,
    used_up,
)
from chainer_lite.reporting.reporter import Reporter, report, report_scope
from chainer_lite.reporting.summary import DictSummary
from chainer_lite.training.extension import PRIORITY_WRITER, Extension
from chainer_lite.training.extensions.progress_bar import Meter
from chainer_lite.training.trainer import Trainer
from chainer_lite.training.updaters.standard import (
    as_arguments,
    by_name,
    iterators_by_name,
    optional_device,
)


class Evaluator(Extension):
    """Runs `target`, or `eval_func`, on each batch, and reports the means of what that reports.

    Each batch is weighted by its length, unless a value is reported as `(value, weight)`. Keys
    are like 'validation/main/loss'. It runs with `config.train` off, after `eval_hook(self)`.

    In place of an iterator it takes any iterable of batches, or a function that returns one.
    """

    trigger = (1, "epoch")
    default_name = "validation"
    priority = PRIORITY_WRITER
    _weights: Mapping[str, Any] = {}  # of the latest means, for joining them with other ranks'
    _had_batches = False

    def __init__(
        self,
        iterator: Any,
        target: Any,
        converter: Callable[..., Any] = concat_examples,
        device: DeviceSpec = None,
        eval_hook: Callable[[Evaluator], object] | None = None,
        eval_func: Callable[..., Any] | None = None,
        *,
        progress_bar: bool = False,
    ) -> None:
        self._iterators = iterators_by_name(iterator)
        self._targets = by_name(target)
        self.converter = converter
        self.device = optional_device(device)
        self.eval_hook = eval_hook
        self.eval_func = eval_func
        self._progress_bar = progress_bar
        for name, one in self._iterators.items():
            if isinstance(one, StreamIterator):
                raise TypeError("A StreamIterator never ends. Give an Evaluator its iterable.")
            repeat = getattr(one, "repeat", False)
            if repeat and not callable(repeat):  # a streaming data set may have such a method
                message = f"The iterator {name!r} repeats, so evaluation would never end."
                warnings.warn(f"{message} Give it repeat=False.", stacklevel=2)

    def get_iterator(self, name: str) -> Any:
        return self._iterators[name]

    def get_all_iterators(self) -> dict[str, Any]:
        return dict(self._iterators)

    def get_target(self, name: str) -> Any:
        return self._targets[name]

    def get_all_targets(self) -> dict[str, Any]:
        return dict(self._targets)

    def __call__(self, trainer: Trainer | None = None) -> dict[str, Any]:
        """Evaluate, report the result, and return it. This needs no trainer."""
        reporter, prefix = Reporter(), "" if self.name is None else f"{self.name}/"
        for name, target in self._targets.items():
            reporter.add_observer(prefix + name, target)
            reporter.add_observers(prefix + name, target.namedlinks(skipself=True))
        with reporter, using_config("train", False):
            result = self.evaluate()
        report(result)
        return result

    def evaluate(self) -> dict[str, Any]:
        """Go through the data once, and return the means. Override it for another loop."""
        if self.eval_hook is not None:
            self.eval_hook(self)
        iterator = self._iterators["main"]
        function = self._targets["main"] if self.eval_func is None else self.eval_func
        length = None
        if hasattr(iterator, "reset"):
            iterator.reset()
        elif is_stream(iterator):
            iterator, length = self._one_pass(iterator), declared_length(iterator)
        else:
            iterator = copy.copy(iterator)
        total = length or (1.0 if hasattr(iterator, "epoch_detail") else None)
        meter = Meter(sys.stdout, "validation", total) if self._progress_bar else None

        summary = DictSummary()
        try:
            for number, batch in enumerate(iterator, 1):
                summary.add(self._evaluate_batch(function, batch))
                if meter is not None:
                    meter.show(getattr(iterator, "epoch_detail", number))
        finally:
            if meter is not None:
                meter.close(leave=False)
        self._weights = {key: one._n for key, one in summary._summaries.items()}
        return summary.compute_mean()

    def _one_pass(self, source: Any) -> Iterator[Any]:
        if isinstance(source, Iterator):
            with contextlib.suppress(TypeError):  # a generator has no copy
                source = copy.copy(source)
        is_empty = True
        for batch in start_pass(source):
            self._had_batches, is_empty = True, False
            yield marked(batch)
        if is_empty and (self._had_batches or isinstance(source, types.GeneratorType)):
            raise used_up(source)

    def _evaluate_batch(self, function: Callable[..., Any], batch: Any) -> dict[str, Any]:
        observation: dict[str, Any] = {}
        with report_scope(observation), no_backprop_mode():
            args, kwargs = as_arguments(call_converter(self.converter, batch, self.device))
            function(*args, **kwargs)
        if (weight := example_count(batch, args, kwargs)) is None:
            if not all(isinstance(value, tuple) for value in observation.values()):
                warn_user(
                    "The arrays of a batch have no length in common, so each batch counts the "
                    "same in the evaluation. Report `(value, number of examples)` to weight them."
                )
            weight = 1
        return {k: v if isinstance(v, tuple) else (v, weight) for k, v in observation.items()}

    def finalize(self) -> None:
        for iterator in self._iterators.values():
            if hasattr(iterator, "finalize"):  # a list of batches will do as an iterator
                iterator.finalize()

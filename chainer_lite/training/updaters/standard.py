"""The usual iteration: take a batch, compute a loss, update."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.devices import CPU, Device, DeviceSpec, get_device
from chainer_lite.dataset.collation import example_count
from chainer_lite.dataset.convert import call_converter, concat_examples
from chainer_lite.dataset.dataset_mixin import DatasetMixin
from chainer_lite.datasets import DictDataset, TupleDataset
from chainer_lite.iterators.epochs import positive
from chainer_lite.iterators.stream_iterator import StreamIterator, is_stream
from chainer_lite.model.serializer import AbstractSerializer, optional
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.training.updaters.accumulation import Accumulator
from chainer_lite.training.updaters.updater import Updater


def by_name(things: Any) -> dict[str, Any]:
    """The things as a dict by name. A single one is called 'main'."""
    return dict(things) if isinstance(things, Mapping) else {"main": things}


def iterators_by_name(iterators: Any) -> dict[str, Any]:
    for one in (named := by_name(iterators)).values():
        if isinstance(one, DatasetMixin | TupleDataset | DictDataset):
            raise TypeError(
                f"Expected an iterator, not a {type(one).__name__}. Wrap that in "
                "iterators.SerialIterator(dataset, batch_size)."
            )
    return named


def _as_iterator(name: str, batches: Any) -> Any:
    if is_array(batches):
        raise TypeError(
            "Expected an iterator, not an array. Wrap that in "
            "iterators.SerialIterator(dataset, batch_size)."
        )
    if not is_stream(batches):
        return batches
    # An extra generator needs no epochs. It may read the model, so it must not be read ahead.
    is_extra = name != "main" and isinstance(batches, Generator)
    return StreamIterator(batches, sys.maxsize if is_extra else None)


def refuse_streams(updater: object, iterators: Iterable[Any]) -> None:
    if any(isinstance(one, StreamIterator) or is_stream(one) for one in iterators):
        raise TypeError(
            f"{type(updater).__name__} needs iterators such as SerialIterator. Other iterables of "
            "batches work with StandardUpdater, also on several ranks."
        )


def as_arguments(converted: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What a converter returned, as positional and keyword arguments."""
    if isinstance(converted, Mapping):
        return (), dict(converted)
    return converted if isinstance(converted, tuple) else (converted,), {}


def optional_device(device: DeviceSpec) -> Device | None:
    return None if device is None else get_device(device)


def _training_step(optimizer: Optimizer, loss_func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    optimizer.update(loss_func, *args, **kwargs)


def _backward_step(
    accumulator: Accumulator, loss_func: Any, args: Any, kwargs: dict[str, Any]
) -> None:
    accumulator.backward(loss_func(*args, **kwargs))


class StandardUpdater(Updater):
    """Updates with `loss_func(*converter(batch, input_device))`, by default the model's own loss.

    `iterator` and `optimizer` may be dicts, in which the usual ones are called 'main'. Override
    `update_core` to use the others. The models are moved to `device`, unless it is a GPU and they
    are on one already. `input_device` is by default `device`.

    In place of an iterator it takes any iterable of batches, as `iterators.StreamIterator` does.

    An iteration takes `accumulation_steps` batches, one at a time, and makes the update of their
    union. The loss must be a mean, and each batch counts by the examples or tokens that the graph
    shows it to be a mean over. `batch_weight`, given the loss's arguments, may return that number.
    Without accumulation it is inert.

    With `compile`, the loss and the update are one compiled step. Under accumulation, each batch's
    forward and backward pass is.
    """

    _take_step: Any = staticmethod(_training_step)  # for a subclass with a constructor of its own
    _accumulator: Accumulator | None = None
    _awaits_own_core = False  # it has an option that an overriding `update_core` may pass by
    _epoch_detail_before: float | None = None  # that of the iterator before an accumulation

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        device: DeviceSpec = None,
        loss_func: Callable[..., Any] | None = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
        *,
        input_device: DeviceSpec = None,
        compile: bool = False,
        accumulation_steps: int = 1,
        batch_weight: Callable[..., float] | None = None,
    ) -> None:
        iterators = iterators_by_name(iterator)
        self._iterators = {name: _as_iterator(name, x) for name, x in iterators.items()}
        self._optimizers: dict[str, Optimizer] = by_name(optimizer)
        self._device = optional_device(device)
        self._input_device = optional_device(device if input_device is None else input_device)
        self.converter = converter
        self.loss_func = loss_func
        self.loss_scale = loss_scale
        self.auto_new_epoch = auto_new_epoch
        self.iteration = 0
        for one in self._optimizers.values():
            if getattr(one, "target", ()) is None:
                raise RuntimeError(f"The {type(one).__name__} has no target. Call setup(link).")
            if self._device is not None and CPU in (self._device, one.target.device):
                one.target.to_device(self._device)
            if loss_scale is not None:
                one.set_loss_scale(loss_scale)
            if auto_new_epoch:
                one.use_auto_new_epoch = True
        if positive("accumulation_steps", accumulation_steps) > 1:
            self._accumulator = Accumulator(
                self._main_optimizer(), accumulation_steps, batch_weight
            )
            self._take_step = _backward_step
        if compile:
            from chainer_lite import compiler  # which takes long to load

            self._take_step = compiler.compile(self._take_step)
        self._awaits_own_core = compile or self._accumulator is not None

    @property
    def device(self) -> Device | None:
        return self._device

    @device.setter
    def device(self, device: DeviceSpec) -> None:
        self._device = optional_device(device)

    @property
    def input_device(self) -> Device | None:
        return self._input_device

    @input_device.setter
    def input_device(self, device: DeviceSpec) -> None:
        self._input_device = optional_device(device)

    @property
    def epoch(self) -> Any:
        return self._iterators["main"].epoch

    @property
    def epoch_detail(self) -> Any:
        return self._iterators["main"].epoch_detail

    @property
    def previous_epoch_detail(self) -> Any:
        if self._epoch_detail_before is not None:
            return self._epoch_detail_before
        return self._iterators["main"].previous_epoch_detail

    @property
    def is_new_epoch(self) -> Any:
        if self._epoch_detail_before is not None:
            return self.epoch > int(self._epoch_detail_before)
        return self._iterators["main"].is_new_epoch

    def get_iterator(self, name: str) -> Any:
        return self._iterators[name]

    def get_optimizer(self, name: str) -> Optimizer:
        return self._optimizers[name]

    def get_all_optimizers(self) -> dict[str, Optimizer]:
        return dict(self._optimizers)

    def update(self) -> None:
        self.update_core()
        self.iteration += 1
        if self._awaits_own_core:
            if self._accumulator is not None:
                raise RuntimeError(
                    "accumulation_steps does not reach an `update_core` of your own. Call "
                    "`backward` for several batches there, and then `update()`."
                )
            self._awaits_own_core = False
            warnings.warn(
                "compile=True does not reach an `update_core` of your own. Wrap the step that it "
                "takes in chainer_lite.compile.",
                stacklevel=2,
            )

    def update_core(self) -> None:
        """Do one iteration, without counting it."""
        optimizer, self._awaits_own_core = self._main_optimizer(), False
        if self._accumulator is None:
            self._run_step(optimizer, *self._arguments(self._next_batch()))
        else:
            self._accumulate(self._accumulator)
        self._note_new_epoch()

    def _accumulate(self, accumulator: Accumulator) -> None:
        """Take the batches that the iterator would have joined, with a larger batch size."""
        iterator = self._iterators["main"]
        has_short_last_batch = (
            isinstance(iterator, StreamIterator) or getattr(iterator, "repeat", None) is False
        )
        self._epoch_detail_before = getattr(iterator, "epoch_detail", None)
        accumulator.begin()
        for number in range(1, accumulator.steps + 1):
            args, kwargs = self._arguments(batch := self._next_batch())
            is_last = number == accumulator.steps or (
                has_short_last_batch and iterator.is_new_epoch
            )
            with accumulator.batch(example_count(batch, args, kwargs), args, kwargs, is_last):
                self._run_step(accumulator, args, kwargs)
            if is_last:
                break
        accumulator.update()

    def _main_optimizer(self) -> Optimizer:
        if "main" not in self._optimizers:
            raise KeyError(
                f"No optimizer is called 'main'. Override update_core to use {[*self._optimizers]}."
            )
        return self._optimizers["main"]

    def _arguments(self, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return as_arguments(call_converter(self.converter, batch, self.input_device))

    def _run_step(self, stepper: Optimizer | Accumulator, args: Any, kwargs: Any) -> None:
        loss_func = self._optimizers["main"].target if self.loss_func is None else self.loss_func
        try:
            self._take_step(stepper, loss_func, args, kwargs)
        except (TypeError, ValueError) as error:
            is_wrapped = hasattr(loss_func, "predictor")
            if self.iteration == 0 and self.loss_func is None and not is_wrapped:
                error.add_note(
                    "The model is called with the whole batch, labels too, and must return the "
                    "loss. If it returns predictions, wrap it in L.Classifier or give a loss_func."
                )
            raise

    def _next_batch(self) -> Any:
        try:
            return self._iterators["main"].next()
        except StopIteration:
            raise RuntimeError(
                "The training iterator ran out before the stop trigger fired. Give it repeat=True."
            ) from None

    def _note_new_epoch(self) -> None:
        if self.auto_new_epoch and self.is_new_epoch:
            self._optimizers["main"].new_epoch(auto=True)

    def finalize(self) -> None:
        for iterator in self._iterators.values():
            iterator.finalize()

    def serialize(self, serializer: AbstractSerializer) -> None:
        for name, iterator in self._iterators.items():
            iterator.serialize(serializer[f"iterator:{name}"])
        for name, optimizer in self._optimizers.items():
            # The model comes first, so that the state is checked against its lazy parameters too.
            optimizer.target.serialize(serializer[f"model:{name}"])
            optimizer.serialize(serializer[f"optimizer:{name}"])
        self.iteration = serializer("iteration", self.iteration)
        if self._accumulator is not None:
            before = optional(serializer, "_epoch_detail_before", self._epoch_detail_before)
            self._epoch_detail_before = None if before is None else float(before)

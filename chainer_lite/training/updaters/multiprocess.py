"""A process for each device of one machine."""

from __future__ import annotations

import atexit
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.backprop import add_to_leaf
from chainer_lite.backends.devices import CPU, Device, get_device
from chainer_lite.dataset.convert import concat_examples
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, optional
from chainer_lite.optimizers.rules.adam import Adam
from chainer_lite.training.updaters.parallel import frozen_paths, loss_on, replica
from chainer_lite.training.updaters.standard import StandardUpdater, refuse_streams
from chainer_lite.training.updaters.worker import Worker, arrays_of, saved, take_arrays

# These optimizers divide by the gradients' size, so of a sum only their `eps` feels the factor.
_POWER_OF_EPS = {"Adam": 1, "AdaGrad": 1, "RMSprop": 1, "AdaDelta": 2, "RMSpropGraves": 2}


def _main_first(devices: Any) -> list[Device]:
    if isinstance(devices, Mapping):
        devices = [devices["main"], *[device for name, device in devices.items() if name != "main"]]
    if not isinstance(devices, list | tuple):
        raise ValueError(f"`devices` must be a dict, a list or a tuple, not {devices!r}.")
    return list(map(get_device, devices))


def _adapt_to_sum(optimizer: Any, count: int) -> None:
    """Change the setting that Chainer changes, so that a sum of gradients acts like their mean."""
    kind = "Adam" if isinstance(optimizer, Adam) else type(optimizer).__name__
    name, power = ("eps", _POWER_OF_EPS[kind]) if kind in _POWER_OF_EPS else ("lr", -1)
    if count > 1 and hasattr(optimizer, name):
        setattr(optimizer, name, value := getattr(optimizer, name) * count**power)
        message = f"optimizer.{name} is changed to {value:g}, since {count} gradients are added."
        warnings.warn(message, stacklevel=3)


class MultiprocessParallelUpdater(StandardUpdater):
    """Updates with the sum of several devices' gradients. Each has a process and an iterator.

    `devices` is a list with the main one first, or a dict that calls it 'main'. Only that one's
    reports are seen. A worker on a GPU is spawned: the model, its iterator and the converter are
    pickled, and the script needs an `if __name__ == '__main__':`.

    To make up for the sum, it divides the optimizer's `lr` by the number of devices, or raises the
    `eps` of an adaptive one, and warns.
    """

    def __init__(
        self,
        iterators: Sequence[Any],
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        devices: Any = None,
        auto_new_epoch: bool = True,
    ) -> None:
        self._devices = _main_first(devices)
        if len(iterators) != len(self._devices):
            raise ValueError(
                f"Each device needs an iterator, but there are {len(self._devices)} devices and "
                f"{len(iterators)} iterators."
            )
        refuse_streams(self, iterators)
        super().__init__(iterators[0], optimizer, converter, auto_new_epoch=auto_new_epoch)
        self.device = self.input_device = self._devices[0]
        self.get_optimizer("main").target.to_device(self._devices[0])
        _adapt_to_sum(self.get_optimizer("main"), len(self._devices))
        self._other_iterators = list(iterators[1:])
        self._workers: list[Worker] = []
        # Where those iterators are, as files, while no worker knows better.
        self._positions: list[bytes] | None = None

    @staticmethod
    def available() -> bool:
        """Always true: without NCCL, arrays go through the host."""
        return True

    def setup_workers(self) -> None:
        """Start the processes, unless they are running. The first update does that too."""
        if self._workers or not self._other_iterators:
            return
        main, *others = self._devices
        model = replica(self.get_optimizer("main").target, CPU)
        try:
            for device, iterator in zip(others, self._other_iterators, strict=True):
                self._workers.append(Worker(main, device, model, (iterator, self.converter)))
        finally:
            atexit.register(self._stop_workers)  # or Python would wait for them
        for worker in self._workers:
            worker.connect(main)

    def update_core(self) -> None:
        is_first = not self._workers
        try:
            self.setup_workers()
            self._sum_gradients(is_first)
        except BaseException:
            self._stop_workers()  # their answers to this step must not reach the next
            raise
        self.get_optimizer("main").update()
        self._note_new_epoch()

    def _sum_gradients(self, is_first: bool) -> None:
        optimizer, batch = self.get_optimizer("main"), self._next_batch()
        model = optimizer.target
        scale = None if optimizer._loss_scale is None else float(optimizer._loss_scale)
        if self._positions is not None:
            for worker, position in zip(self._workers, self._positions, strict=True):
                worker.ask("load", position)
                worker.answer()  # NCCL would wait for ever to send to one that has failed
            self._positions = None

        loss = None
        if is_first and any(param.array is None for param in model.params()):
            loss = loss_on(self._devices[0], model, self.converter, batch)
        arrays, frozen = arrays_of(model), frozen_paths(model)
        for worker in self._workers:
            worker.ask("step", np.random.randint(2**31), scale, frozen, arrays=arrays)
        if loss is None:
            loss = loss_on(self._devices[0], model, self.converter, batch)
        model.cleargrads()
        loss.backward(loss_scale=scale)

        params = dict(model.namedparams())
        for worker in self._workers:
            new, gradients = worker.answer()
            if any(path not in arrays and params[path].array is not None for path in new):
                worker.ask("repeat", scale, arrays=arrays_of(model))  # two devices drew values
                new, gradients = worker.answer()
            take_arrays(model, new)
            for path, gradient in gradients.items():
                add_to_leaf(params[path], gradient, True, scale)

    def _current_positions(self) -> list[bytes]:
        if self._positions is not None:
            return self._positions
        for worker in self._workers:
            worker.ask("save")
        positions = [worker.answer()[0] for worker in self._workers]
        return positions or list(map(saved, self._other_iterators))

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        is_loading, positions = isinstance(serializer, Deserializer), []
        for number, position in enumerate(self._current_positions(), 1):
            file = None if is_loading else np.frombuffer(position, np.uint8)
            file = optional(serializer, f"_worker{number}", file)  # Chainer did not save these
            positions.append(position if file is None else file.tobytes())
        if is_loading:
            self._positions = positions

    def _stop_workers(self) -> None:
        atexit.unregister(self._stop_workers)
        while self._workers:
            self._workers.pop().stop()

    def finalize(self) -> None:
        try:
            if self._workers:
                self._positions = self._current_positions()  # for a snapshot after the run
        finally:
            self._stop_workers()
            super().finalize()

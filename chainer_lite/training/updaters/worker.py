"""A process that computes gradients on one device for `MultiprocessParallelUpdater`."""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import pickle
import random
import signal
import threading
from typing import Any

import numpy as np

from chainer_lite.backends import nccl
from chainer_lite.backends.arrays import Array, is_array, to_host
from chainer_lite.backends.devices import CPU, Device, copyto, get_device
from chainer_lite.configuration import all_settings, config, global_config
from chainer_lite.iterators.epochs import read_examples
from chainer_lite.iterators.process_worker import (
    POLL_SECONDS,
    exit_with_parent,
    how_it_ended,
    pickle_error,
)
from chainer_lite.iterators.randomness import Randomness
from chainer_lite.model.link import Link
from chainer_lite.serializers.npz import load_npz, save_npz
from chainer_lite.training.updaters.parallel import freeze_only, loss_on, way_back

Arrays = dict[str, Array]

_GRACE_SECONDS = 2.0


def arrays_of(model: Link) -> Arrays:
    """The parameters and persistent arrays that it has so far, by path."""
    arrays = {path: param.array for path, param in model.namedparams(include_uninit=False)}
    for path, link in model.namedlinks():
        arrays |= {f"{path.rstrip('/')}/{name}": getattr(link, name) for name in link._persistent}
    return {path: array for path, array in arrays.items() if is_array(array)}


def take_arrays(model: Link, arrays: Arrays) -> None:
    links = dict(model.namedlinks())
    for path, array in arrays.items():
        owner, _, name = path.rpartition("/")
        link = links[owner or "/"]
        if name in link._persistent:
            link._take_persistent(name, array)
        elif (param := getattr(link, name)).array is None:
            param.array = param.device.send(array)
        else:
            copyto(param.array, array)


def saved(iterator: Any) -> bytes:
    save_npz(file := io.BytesIO(), iterator, compression=False)
    return file.getvalue()


class Channel:
    """One end of a pipe. Between two GPUs, the arrays of a message go over NCCL instead."""

    def __init__(self, pipe: Any, end: int, device: Device) -> None:
        self.pipe, self._end, self._device = pipe, end, device
        self._nccl: nccl.Group | None = None

    def use_nccl(self, unique_id: bytes) -> None:
        self._nccl = nccl.Group(2, unique_id, self._end, self._device)

    def send(self, message: Any, arrays: Arrays | None = None) -> None:
        arrays = arrays or {}
        if self._nccl is None:
            self.pipe.send((message, {path: to_host(x) for path, x in arrays.items()}))
        else:
            self.pipe.send((message, {path: (x.shape, x.dtype) for path, x in arrays.items()}))
            self._nccl.send(list(arrays.values()), 1 - self._end)

    def receive(self) -> tuple[Any, Arrays]:
        message, contents = self.pipe.recv()
        if self._nccl is None:
            return message, {path: self._device.send(x) for path, x in contents.items()}
        with self._device.create_context():
            arrays = {path: self._device.xp.empty(*layout) for path, layout in contents.items()}
        self._nccl.receive(list(arrays.values()), 1 - self._end)
        return message, arrays


class _Server:
    """The worker's end of the channel. Each method answers the request of its name."""

    def __init__(
        self, channel: Channel, device: Device, model: Link, feed: tuple[Any, Any]
    ) -> None:
        self._channel, self._device, self._model = channel, device, model
        self._iterator, self._converter = feed
        dataset: Any = getattr(self._iterator, "dataset", None)
        with contextlib.suppress(Exception):  # a step will report it
            read_examples(dataset, [(0, 0, 0)])  # it may make its generator on first use
        self._randomness = Randomness((dataset, self._converter))
        model.to_device(device)

    def use_nccl(self, _: Arrays, unique_id: bytes) -> None:
        self._channel.use_nccl(unique_id)

    def save(self, _: Arrays) -> None:
        self._channel.send((None, saved(self._iterator)))

    def load(self, _: Arrays, file: bytes) -> None:
        load_npz(io.BytesIO(file), self._iterator)
        self._channel.send((None, "loaded"))

    def step(self, arrays: Arrays, seed: int, loss_scale: float | None, frozen: set[str]) -> None:
        """Answer with the gradients, and with the parameters that this pass has initialized."""
        np.random.seed(seed)  # so the main process's generator decides, and a snapshot has it
        random.seed(seed)
        self._randomness.seed(seed)  # or each worker's copies would draw the same numbers
        if self._device != CPU:
            self._device.xp.random.seed(seed)
        freeze_only(self._model, frozen)
        take_arrays(self._model, arrays)
        self._batch = self._iterator.next()
        if any(param.array is None for param in self._model.params()):
            self._undo = way_back(self._model)
        self._answer_with_gradients(arrays, loss_scale)

    def repeat(self, arrays: Arrays, loss_scale: float | None) -> None:
        """Do the last step again, with another device's values for what it has initialized."""
        self._undo()
        take_arrays(self._model, arrays)
        self._answer_with_gradients(arrays, loss_scale)

    def _answer_with_gradients(self, arrays: Arrays, loss_scale: float | None) -> None:
        loss = loss_on(self._device, self._model, self._converter, self._batch)
        self._model.cleargrads()
        loss.backward(loss_scale=loss_scale)
        paths = {param: path for path, param in self._model.namedparams(include_uninit=False)}
        new = {path: to_host(param.array) for param, path in paths.items() if path not in arrays}
        for param, path in paths.items() if new else ():  # a lazy LSTM also fills what was zeros
            if path in arrays and not arrays[path].any() and param.array.any():
                new[path] = to_host(param.array)
        gradients = {path: param.grad for param, path in paths.items() if param.grad is not None}
        self._channel.send((None, new), gradients)


def _serve(pipe: Any, device_name: str, settings: dict[str, Any], model: Link, feed: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        for name, value in settings.items():
            setattr(global_config, name, value)
        config._reporters = ()  # a fork inherits the trainer's
        (device := get_device(device_name)).use()
        server = _Server(channel := Channel(pipe, 1, device), device, model, feed)
        channel.send((None, "ready"))
        while True:
            (request, *arguments), arrays = channel.receive()
            if request == "stop":
                break
            getattr(server, request)(arrays, *arguments)
    except Exception as error:
        pipe.send(((pickle_error(error), None), {}))
        pipe.recv()  # the parent may still be sending
    finally:
        feed[0].finalize()


class Worker:
    """The main process's side. `feed` is an iterator and its converter."""

    def __init__(self, main_device: Device, device: Device, model: Link, feed: Any) -> None:
        # A forked process cannot use CUDA.
        context: Any = multiprocessing.get_context(None if device == CPU else "spawn")
        names = [name for name in all_settings() if not name.startswith("_")]
        settings = {name: getattr(config, name) for name in names}
        ours, theirs = context.Pipe()
        self.device, self._channel = device, Channel(ours, 0, main_device)
        self._process = context.Process(
            target=_serve, args=(theirs, device.name, settings, model, feed)
        )
        with theirs:
            self._process.start()

    def connect(self, main_device: Device) -> None:
        self.answer()
        if CPU != self.device != main_device != CPU and nccl.is_available():
            self.ask("use_nccl", unique_id := nccl.unique_id())
            self._channel.use_nccl(unique_id)

    def ask(self, *request: Any, arrays: Arrays | None = None) -> None:
        with contextlib.suppress(ConnectionError):  # `answer` will say why
            self._channel.send(request, arrays)

    def answer(self) -> tuple[Any, Arrays]:
        try:
            while not self._channel.pipe.poll(POLL_SECONDS):
                if not self._process.is_alive():  # a child of its own can keep the pipe open
                    raise EOFError
            (failure, result), arrays = self._channel.receive()
        except (EOFError, ConnectionError):
            self._process.join(POLL_SECONDS)
            how = how_it_ended(self._process.exitcode)
            raise RuntimeError(f"The worker for the device {self.device} {how}.") from None
        if failure:
            raise pickle.loads(failure)
        return result, arrays

    def stop(self) -> None:
        self.ask("stop")
        self._process.join(_GRACE_SECONDS)
        self._process.kill()
        self._process.join()
        self._channel.pipe.close()

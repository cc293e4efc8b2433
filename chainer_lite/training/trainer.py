"""The training loop."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import itertools
import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from chainer_lite.configuration import using_config
from chainer_lite.kernels.random.state import keeping_random_state
from chainer_lite.model.serializer import AbstractSerializer, Deserializer
from chainer_lite.reporting.reporter import Reporter
from chainer_lite.serializers.states import (
    serialize_if_able,
)
from chainer_lite.support.declarations import provides
from chainer_lite.support.files import PathLike
from chainer_lite.training.ambient_state import (
    HyperparameterRecord,
    serialize_observation,
    serialize_random_state,
)
from chainer_lite.training.extension import PRIORITY_SNAPSHOT, Extension
from chainer_lite.training.held_state import HeldState
from chainer_lite.training.run_files import RunFiles, RunRecord
from chainer_lite.training.triggers.schedules import Trigger, get_trigger


@dataclasses.dataclass
class _Entry:
    name: str
    extension: Any
    trigger: Trigger
    priority: int
    call_before_training: bool


class Trainer:
    """Calls `updater.update()` until `stop_trigger` fires, and the extensions after each update.

    A trigger is a function of the trainer, or an interval such as `(10, 'epoch')`. `observation`
    holds what has been reported in the current iteration. Extensions write into the folder `out`.
    """

    def __init__(
        self,
        updater: Any,
        stop_trigger: Any = None,
        out: PathLike = "result",
        extensions: Iterable[Any] | None = None,
    ) -> None:
        self.updater = updater
        self.stop_trigger = get_trigger(stop_trigger)
        self.out = out
        self.observation: dict[str, Any] = {}
        self.reporter = Reporter()
        for name, optimizer in updater.get_all_optimizers().items():
            self.reporter.add_observer(name, optimizer.target)
            self.reporter.add_observers(name, optimizer.target.namedlinks(skipself=True))

        self._extensions: dict[str, _Entry] = {}
        self._hyperparameters = HyperparameterRecord()
        self._add_defaults()
        self._done = False
        self._start_at: float | None = None
        self._snapshot_elapsed_time = 0.0  # before `_start_at`
        updater.connect_trainer(self)
        for extension in extensions or ():
            self.extend(extension)

    def _add_defaults(self) -> None:
        """An older pickle lacks these. They change during a run, so the class cannot hold them."""
        self._held_state = HeldState()
        self._files = RunFiles()
        self._loaded_record = RunRecord()
        self._still_to_run: list[str] = []  # the extensions after a snapshot that is being taken

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._add_defaults()
        vars(self).update(state)
        if observers := getattr(self.reporter, "_observers", None):  # they have new ids
            self.reporter._observers = {id(pair[1]): pair for pair in observers.values()}

    @property
    def elapsed_time(self) -> float:
        """The seconds spent in `run`, with those before a loaded snapshot."""
        running = 0 if self._start_at is None else time.perf_counter() - self._start_at
        return self._snapshot_elapsed_time + running

    @property
    def is_before_training(self) -> bool:
        """Whether no iteration has been done, here or before a loaded snapshot."""
        return bool(self.updater.iteration == 0)

    def extend(
        self,
        extension: Any,
        name: str | None = None,
        trigger: Any = None,
        priority: int | None = None,
        *,
        call_before_training: bool = False,
    ) -> None:
        """Call `extension(trainer)` whenever `trigger` fires. Higher priorities come first.

        What is not given is read from the extension. A name that is taken gets '_1', '_2', ...
        """
        if isinstance(extension, type) or _makes_extensions(extension):
            raise TypeError(
                f"An extension is a function or an instance. Call {extension.__name__}(...)."
            )
        if not callable(extension):
            raise TypeError(f"An extension is a function or an instance, not {extension!r}.")
        for attribute in ("name", "default_name", "__name__"):
            name = name or getattr(extension, attribute, None)
        if name is None:
            raise TypeError(f"The extension {extension!r} has no name, so extend must get one.")
        if name == "training":
            raise ValueError("The name 'training' is reserved.")
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        name = next(free for free in candidates if free not in self._extensions)

        if trigger is None:
            trigger = getattr(extension, "trigger", Extension.trigger)
        if priority is None:
            priority = getattr(extension, "priority", Extension.priority)
        entry = _Entry(name, extension, get_trigger(trigger), priority, call_before_training)
        self._extensions[name] = entry
        with contextlib.suppress(AttributeError):  # a bound method takes no attributes
            extension.name = name

    def get_extension(self, name: str) -> Any:
        """Return the extension that `extend` registered under `name`."""
        if name not in self._extensions:
            raise ValueError(f"There is no extension {name!r}, only {list(self._extensions)}.")
        return self._extensions[name].extension

    def run(self, show_loop_exception_msg: bool = True) -> None:
        """Train. However it ends, the extensions and the updater are finalized."""
        if self._done:
            raise RuntimeError("A Trainer runs only once. Make a new one, and load a snapshot.")
        os.makedirs(self.out, exist_ok=True)
        entries = self._entries()
        finalizers = [*_methods(entries, "finalize"), self.updater.finalize]
        try:
            self._initialize(entries)
            self._start_at = time.perf_counter()
            self._loop(entries)
            for optimizer in self.updater.get_all_optimizers().values():
                if hasattr(type(optimizer), "_after_last_iteration"):
                    optimizer._after_last_iteration(self)
            for finish in _methods(entries, "_after_last_iteration"):
                finish(self)
        except BaseException as error:
            handlers = _methods(entries, "on_error") if isinstance(error, Exception) else []
            if show_loop_exception_msg and isinstance(error, Exception):
                print(f"Exception in main training loop: {error}", file=sys.stderr)
            details = (self, error, error.__traceback__)
            calls = [functools.partial(handler, *details) for handler in handlers]
            for other in _call_all([*calls, *finalizers]):
                traceback.print_exception(other, chain=False)
            raise
        else:
            for failure in _call_all(finalizers) or _call_all(_methods(entries, "_after_success")):
                raise failure
        finally:
            self._snapshot_elapsed_time, self._start_at, self._done = self.elapsed_time, None, True

    def _entries(self) -> list[_Entry]:
        return sorted(self._extensions.values(), key=_running_order)

    def _initialize(self, entries: list[_Entry]) -> None:
        for load in _methods(entries, "_resume"):
            load(self)
        self._hyperparameters.note_start(self.updater)
        unfinished = [entry for entry in entries if not getattr(entry.trigger, "finished", False)]
        with contextlib.ExitStack() as scope:
            if not self.is_before_training:  # a resumed run has drawn what the initializers draw
                scope.enter_context(keeping_random_state())
                scope.enter_context(self._held_state.keeping_generators(self))
            for initialize in _methods(unfinished, "initialize"):
                initialize(self)
        self._hyperparameters.restore(self.updater)
        self._held_state.begin(self)
        self._take_over_loaded_run(is_newest=False)

    def _take_over_loaded_run(self, *, is_newest: bool) -> None:
        """`is_newest` says that the loaded snapshot is the last one taken in the folder `out`."""
        record, self._loaded_record = self._loaded_record, RunRecord()
        self._files.inherit(self.out, record, is_newest=is_newest)
        if record.on_error or record.still_to_run:
            cause = "an error" if record.on_error else f"the turn of {record.still_to_run}"
            warnings.warn(
                f"The loaded snapshot was taken in the middle of an iteration, at {cause}. So "
                "this run may differ from an unbroken one.",
                stacklevel=4,
            )

    def _loop(self, entries: list[_Entry]) -> None:
        if self.is_before_training:
            with self._new_observation():
                for entry in entries:
                    if entry.call_before_training:
                        entry.extension(self)

        while not self.stop_trigger(self):
            with self._new_observation():
                self.updater.update()
                self._call_extensions(entries)

    def _call_extensions(self, entries: list[_Entry]) -> None:
        """A snapshot that other extensions follow is written again, to hold their work too."""
        last = [entry for entry in entries if entry.priority <= PRIORITY_SNAPSHOT]
        early_snapshots = []

        def call(entry: _Entry, later: Iterable[_Entry]) -> None:
            if _saves_trainer(entry):
                self._still_to_run = [other.name for other in later]
                if self._still_to_run:
                    early_snapshots.append(entry)
            try:
                entry.extension(self)
            finally:
                self._still_to_run = []

        for place, entry in enumerate(entries[: len(entries) - len(last)], 1):
            if entry.trigger(self):
                call(entry, entries[place:])
        # These triggers are asked first, so that every snapshot has their final state.
        due = [entry for entry in last if entry.trigger(self)]
        for place, entry in enumerate(due, 1):
            call(entry, itertools.filterfalse(_saves_trainer, due[place:]))
        for save_again in _methods(early_snapshots, "_save_again"):
            save_again(self)

    def _new_observation(self) -> contextlib.AbstractContextManager[None]:
        self.observation = {}
        return self.reporter.scope(self.observation)

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load everything that the rest of the run depends on."""
        # Shifts must find the starting rates, so the changed ones are restored after those begin.
        with using_config("_trainer_restores_settings", True):
            self.updater.serialize(serializer["updater"])
        serialize_if_able(self.stop_trigger, serializer["stop_trigger"])
        for name, entry in self._extensions.items():
            serialize_if_able(entry.extension, serializer["extensions"][name])
            serialize_if_able(entry.trigger, serializer["extension_triggers"][name])
        elapsed = self.elapsed_time
        self._snapshot_elapsed_time += serializer("_snapshot_elapsed_time", elapsed) - elapsed
        self._hyperparameters.serialize(serializer, self.updater)
        self.observation = serialize_observation(serializer, self.observation)
        serialize_random_state(serializer)
        self._held_state.serialize(serializer, self)
        if isinstance(serializer, Deserializer):
            self._loaded_record = RunRecord()
            self._loaded_record.serialize(serializer)


def _makes_extensions(thing: Any) -> bool:
    """Whether this is a factory such as `snapshot`. Given the trainer, it would do nothing."""
    is_ours = inspect.isfunction(thing) and provides(thing.__module__, "extensions")
    return is_ours and not hasattr(thing, "trigger")


def _running_order(entry: _Entry) -> tuple[int, bool]:
    """A snapshot of the trainer says that the other snapshots are done, so it comes last."""
    return -entry.priority, _saves_trainer(entry)


def _saves_trainer(entry: _Entry) -> bool:
    return getattr(entry.extension, "_saves_trainer", False) is True


def _methods(entries: list[_Entry], name: str) -> list[Callable[..., Any]]:
    return [method for entry in entries if (method := getattr(entry.extension, name, None))]


def _call_all(functions: Iterable[Callable[[], object]]) -> list[Exception]:
    """Call every function, even after one fails, and return the errors."""
    errors = []
    for function in functions:
        try:
            function()
        except Exception as error:
            errors.append(error)
    return errors

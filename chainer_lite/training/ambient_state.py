"""The state of a run that belongs to none of its parts. Chainer's snapshots lack it."""

from __future__ import annotations

import numbers
import random
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import as_array
from chainer_lite.model.link import Link
from chainer_lite.model.serializer import AbstractSerializer, path_translator
from chainer_lite.optimizers.hook_table import HookTable
from chainer_lite.optimizers.settings import hyperparameter_owners
from chainer_lite.reporting.summary import is_number
from chainer_lite.serializers.states import (
    serialize_generator,
    serialize_json,
)


def serialize_random_state(serializer: AbstractSerializer) -> None:
    """The global generators of NumPy and of Python."""
    serialize_generator(serializer, "_random/numpy", np.random)
    serialize_generator(serializer, "_random/python", random)


def serialize_observation(serializer: AbstractSerializer, observation: dict[str, Any]) -> Any:
    """Save or load the last reported numbers, which the stop trigger reads after a snapshot."""
    values = {key: as_array(value) for key, value in observation.items()}
    values = {key: float(value) for key, value in values.items() if is_number(value)}
    loaded = serialize_json(serializer, "_observation", values)
    return observation if loaded is values else loaded


def run_path_translator(serializer: AbstractSerializer, updater: Any) -> Callable[[str], str]:
    """A `path_translator` for a snapshot's paths, such as 'main/3/W' and 'link:main/3'."""
    translators = {
        name: path_translator(serializer["updater"][f"model:{name}"], optimizer.target)
        for name, optimizer in updater.get_all_optimizers().items()
        if isinstance(optimizer.target, Link)
    }

    def translate(path: str) -> str:
        for name, inner in translators.items():
            if match := re.fullmatch(rf"((?:\w+:)?{re.escape(name)})(/.*)", path):
                return match[1] + inner(match[2])
        return path

    return translate


class HyperparameterRecord:
    """Carries over the settings that changed during a run, as by a hand-made schedule.

    A value is restored only if it still is what the first run started with. So one that the user
    changed for this run, or that an extension has just set, stays.
    """

    def __init__(self) -> None:
        self._start: dict[str, Any] | None = None
        self._loaded: dict[str, Any] = {}  # path -> (at the start, when saved)

    def note_start(self, updater: Any) -> None:
        self._start = _settings(updater)

    def restore(self, updater: Any) -> None:
        optimizers, present = updater.get_all_optimizers(), _settings(updater)
        owners = dict([*parts_with_settings(optimizers), *_params(optimizers)])
        for path, (start, saved) in self._loaded.items():
            owner, _, name = path.rpartition("/")
            if owner in owners and present.get(path) == start:
                setattr(owners[owner], name, saved)
        self._loaded = {}

    def serialize(self, serializer: AbstractSerializer, updater: Any) -> None:
        if (start := self._start) is None:
            loaded = serialize_json(serializer, "_hyperparameters", self._loaded)
            if loaded is not self._loaded:
                translate = run_path_translator(serializer, updater)
                self._loaded = {translate(path): pair for path, pair in loaded.items()}
            return
        pairs = {path: (start.get(path), value) for path, value in _settings(updater).items()}
        changes = {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}
        # An extension that loads during the run looks after the settings itself.
        serialize_json(serializer, "_hyperparameters", changes)


def parts_with_settings(optimizers: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The optimizers' hyperparameters, hooks and update rules, by path."""
    for name, optimizer in optimizers.items():
        if isinstance(getattr(optimizer, "_hooks", None), HookTable):  # also behind a wrapper
            yield from ((name + path, part) for path, part in hyperparameter_owners(optimizer))
            yield from ((name + path, rule) for path, _, rule in optimizer._named_rules())
        else:
            yield name, getattr(optimizer, "hyperparam", None)


def _params(optimizers: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, optimizer in optimizers.items():
        if isinstance(optimizer.target, Link):
            yield from ((f"param:{name}{path}", p) for path, p in optimizer.target.namedparams())


def _settings(updater: Any) -> dict[str, Any]:
    """The optimizers' numbers and flags, by path. A rule saves its step count `t` itself."""
    optimizers = updater.get_all_optimizers()
    frozen = {f"{path}/requires_grad": param.requires_grad for path, param in _params(optimizers)}
    return frozen | {
        f"{path}/{name}": value
        for path, owner in parts_with_settings(optimizers)
        for name, value in getattr(owner, "__dict__", {}).items()
        if not name.startswith("_") and isinstance(value, numbers.Real) and name != "t"
    }

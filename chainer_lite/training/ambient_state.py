"""The state of a run that belongs to none of its parts. Chainer's snapshots lack it."""

from __future__ import annotations

import numbers
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from chainer_lite.core.serializer import AbstractSerializer
from chainer_lite.core.summary import is_number
from chainer_lite.core.variable import as_array
from chainer_lite.optimizers.hook_table import HookTable
from chainer_lite.serializers.states import (
    serialize_generator,
    serialize_json,
)


def serialize_random_state(serializer: AbstractSerializer) -> None:
    """The global generators of NumPy and of Python."""
    serialize_generator(serializer, "_random/numpy", np.random)
    serialize_generator(serializer, "_random/python", random)


def serialize_observation(serializer: AbstractSerializer, observation: dict[str, Any]) -> Any:
    """The stop trigger reads the last iteration's numbers only after the snapshot is taken."""
    values = {key: as_array(value) for key, value in observation.items()}
    values = {key: float(value) for key, value in values.items() if is_number(value)}
    loaded = serialize_json(serializer, "_observation", values)
    return observation if loaded is values else loaded


class HyperparameterRecord:
    """Carries over the optimizers' settings that changed during a run, as by a hand-made schedule.

    A value is restored only if it still is what the first run started with. So one that the user
    changed for this run, or that an extension has just set, stays.
    """

    def __init__(self) -> None:
        self._start: dict[str, Any] | None = None
        self._loaded: dict[str, Any] = {}  # path -> (at the start, when saved)

    def note_start(self, optimizers: Mapping[str, Any]) -> None:
        self._start = _settings(optimizers)

    def restore(self, optimizers: Mapping[str, Any]) -> None:
        owners, present = dict(_owners(optimizers)), _settings(optimizers)
        for path, (start, saved) in self._loaded.items():
            owner, _, name = path.rpartition("/")
            if owner in owners and present.get(path) == start:
                setattr(owners[owner], name, saved)
        self._loaded = {}

    def serialize(self, serializer: AbstractSerializer, optimizers: Mapping[str, Any]) -> None:
        if self._start is None:
            self._loaded = serialize_json(serializer, "_hyperparameters", self._loaded)
        else:  # an extension that loads during the run looks after the settings itself
            pairs = {path: (self._start.get(path), v) for path, v in _settings(optimizers).items()}
            changes = {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}
            serialize_json(serializer, "_hyperparameters", changes)


def _owners(optimizers: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, optimizer in optimizers.items():
        yield name, getattr(optimizer, "hyperparam", None)
        if isinstance(getattr(optimizer, "_hooks", None), HookTable):  # also behind a wrapper
            for hook_name, hook in optimizer._hooks.named():
                yield f"{name}/hooks:{hook_name}", hook
            for path, param in optimizer.target.namedparams():
                yield name + path, param.update_rule
                yield f"{name}{path}/hyperparam", getattr(param.update_rule, "hyperparam", None)


def _settings(optimizers: Mapping[str, Any]) -> dict[str, Any]:
    """The public numbers and flags, by path. A rule saves its step count `t` itself."""
    return {
        f"{path}/{name}": value
        for path, owner in _owners(optimizers)
        for name, value in getattr(owner, "__dict__", {}).items()
        if isinstance(value, numbers.Real) and name != "t" and not name.startswith("_")
    }

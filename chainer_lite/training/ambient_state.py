"""The state of a run that belongs to none of its parts. Chainer's snapshots lack it."""

from __future__ import annotations

import json
import numbers
import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from chainer_lite.core.serializer import AbstractSerializer, optional
from chainer_lite.core.summary import is_number
from chainer_lite.core.variable import as_array


def _changed_by_load(serializer: AbstractSerializer, key: str, value: Any) -> Any:
    """Save a value as JSON. Return what a load gives in its place, or None if that is the same."""
    text = json.dumps(value, default=lambda array: array.tolist())
    stored = optional(serializer, key, text)
    return None if stored is None or stored == text else json.loads(stored)


def serialize_random_state(serializer: AbstractSerializer) -> None:
    """The global generators of NumPy and of Python."""
    if state := _changed_by_load(serializer, "_random/numpy", np.random.get_state(legacy=False)):
        np.random.set_state(state)
    if state := _changed_by_load(serializer, "_random/python", random.getstate()):
        version, words, next_gauss = state
        random.setstate((version, tuple(words), next_gauss))


def serialize_observation(serializer: AbstractSerializer, observation: dict[str, Any]) -> Any:
    """The stop trigger reads the last iteration's numbers only after the snapshot is taken."""
    values = {key: as_array(value) for key, value in observation.items()}
    values = {key: float(value) for key, value in values.items() if is_number(value)}
    loaded = _changed_by_load(serializer, "_observation", values)
    return observation if loaded is None else loaded


class HyperparameterRecord:
    """Carries over hyperparameters that changed during a run, such as a hand-made schedule's.

    A value is restored only if it still is what the first run started with. So one that the user
    changed for this run, or that an extension has just set, stays.
    """

    def __init__(self) -> None:
        self._start: dict[str, dict[str, Any]] = {}
        self._loaded: dict[str, dict[str, Any]] = {}  # name -> key -> (at the start, when saved)

    def note_start(self, optimizers: Mapping[str, Any]) -> None:
        self._start = {name: _numbers(optimizer) for name, optimizer in optimizers.items()}

    def restore(self, optimizers: Mapping[str, Any]) -> None:
        for name, optimizer in optimizers.items():
            for key, (start, saved) in self._loaded.get(name, {}).items():
                if _numbers(optimizer).get(key) == start:
                    setattr(optimizer.hyperparam, key, saved)
        self._loaded = {}

    def serialize(self, serializer: AbstractSerializer, optimizers: Mapping[str, Any]) -> None:
        changes = self._loaded or {
            name: {
                key: (self._start[name][key], value)
                for key, value in _numbers(optimizer).items()
                if self._start.get(name, {}).get(key, value) != value
            }
            for name, optimizer in optimizers.items()
        }
        loaded = _changed_by_load(serializer, "_hyperparameters", changes)
        if loaded is not None:
            self._loaded = loaded


def _numbers(optimizer: Any) -> dict[str, Any]:
    values = optimizer.hyperparam.get_dict() if hasattr(optimizer, "hyperparam") else {}
    return {key: value for key, value in values.items() if isinstance(value, numbers.Real)}

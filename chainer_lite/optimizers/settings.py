"""Saving the hyperparameters that have changed since an optimizer began, such as a lowered rate."""

from __future__ import annotations

import functools
import json
import numbers
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from chainer_lite.configuration import config
from chainer_lite.model.serializer import (
    AbstractSerializer,
    Deserializer,
    if_load_fails,
    optional,
    path_translator,
)

if TYPE_CHECKING:
    from chainer_lite.optimizers.optimizer import Optimizer

_KEY = "_hyperparameters"


def _own_parts(optimizer: Optimizer) -> Iterator[tuple[str, Any]]:
    yield "", getattr(optimizer, "hyperparam", None)
    for name, hook in optimizer._hooks.named():
        yield f"/hooks:{name}", hook
    for number, average in enumerate(getattr(optimizer, "_moving_averages", ())):
        yield f"/moving_average:{number}", average


def hyperparameter_owners(optimizer: Optimizer) -> Iterator[tuple[str, Any]]:
    """The optimizer's `hyperparam`, its hooks, and each rule's `hyperparam`, by path."""
    yield from _own_parts(optimizer)
    for path, _, rule in optimizer._named_rules():
        yield f"{path}/hyperparam", getattr(rule, "hyperparam", None)


def _numbers(owners: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {
        f"{path}/{name}": value
        for path, owner in owners
        for name, value in getattr(owner, "__dict__", {}).items()
        if not name.startswith("_") and isinstance(value, numbers.Real)
    }


class StartingSettings:
    """The numbers that an optimizer and its hooks began with, and those of its first step.

    A load restores a changed number only where the loading optimizer still has one of those. So a
    value that the user has chosen for the resumed run stays.
    """

    def __init__(self) -> None:
        self._starts: dict[str, list[Any]] = {}  # None is for a number that a rule inherits

    def note_new_parts(self, optimizer: Optimizer) -> None:
        for path, value in _numbers(_own_parts(optimizer)).items():
            self._starts.setdefault(path, [value])

    def note_first_step(self, optimizer: Optimizer) -> None:
        for path, value in _numbers(hyperparameter_owners(optimizer)).items():
            if value not in (starts := self._starts.get(path, [None])):
                self._starts[path] = [*starts, value]

    def serialize(self, optimizer: Optimizer, serializer: AbstractSerializer) -> None:
        if isinstance(serializer, Deserializer):
            if text := optional(serializer, _KEY, ""):
                self._restore(optimizer, json.loads(text), serializer)
            return
        changes = {
            path: (starts, value)
            for path, value in _numbers(hyperparameter_owners(optimizer)).items()
            if (starts := self._starts.get(path, [None])) != [value]
        }
        if changes:
            serializer(_KEY, json.dumps(changes, default=float))

    def _restore(
        self, optimizer: Optimizer, changes: dict[str, Any], serializer: Deserializer
    ) -> None:
        owners = dict(hyperparameter_owners(optimizer))
        present = _numbers(owners.items())
        if_load_fails(serializer, functools.partial(setattr, self, "_starts", dict(self._starts)))
        translate = path_translator(serializer, optimizer.target)
        for stored_path, (starts, value) in changes.items():
            place, _, name = (path := translate(stored_path)).rpartition("/")
            if (owner := owners.get(place)) is None or present.get(path) not in starts:
                continue
            self._starts[path] = starts  # the next save builds on these
            if not config._trainer_restores_settings:
                table = vars(owner)
                undo = functools.partial(table.pop, name)
                if path in present:
                    undo = functools.partial(table.update, {name: present[path]})
                if_load_fails(serializer, undo)
                table[name] = value

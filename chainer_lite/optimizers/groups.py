"""Parameter groups: hyperparameters that hold for some of an optimizer's parameters."""

from __future__ import annotations

import functools
import json
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

from chainer_lite.configuration.slips import warn_user
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import (
    Deserializer,
    if_load_fails,
    path_translator,
)
from chainer_lite.optimizers.hyperparameter import Hyperparameter
from chainer_lite.optimizers.misnamed import advice

Member = Link | Parameter


class ParameterGroup:
    """The hyperparameters that `optimizer.add_group` was given, to read or set as attributes.

    A learning rate follows the optimizer's in proportion, from the moment that it is set.
    """

    _defaults: Hyperparameter  # the optimizer's
    _values: dict[str, Any]
    _anchors: dict[str, float]  # for each learning rate, the optimizer's when it was set

    def __init__(self, defaults: Hyperparameter, values: dict[str, Any]) -> None:
        vars(self).update(_defaults=defaults, _values=dict.fromkeys(values), _anchors={})
        known = defaults.get_dict()
        for name, value in values.items():
            if name not in known:
                remedy = advice(name, known, "") or f"It has: {', '.join(sorted(known))}."
                raise TypeError(f"The optimizer has no hyperparameter `{name}`. {remedy}")
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(f"This group does not set {name!r}.")
        if name in self._anchors:
            return self._values[name] * (getattr(self._defaults, name) / self._anchors[name])
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._values:
            raise AttributeError(f"{self!r} does not set {name!r}. Add another group for that.")
        if not isinstance(value, numbers.Real) or value != value:
            raise TypeError(f"A group's {name} must be a number, not {value!r}.")
        # Where there is an `lr`, as in RMSprop, `alpha` is no learning rate.
        if name in ("eta", "lr" if hasattr(self._defaults, "lr") else "alpha"):
            if not (anchor := getattr(self._defaults, name)):
                raise ValueError(
                    f"A group's {name} follows the optimizer's in proportion, but that is 0. Give "
                    "the optimizer its full rate, and let a warm-up lower it afterwards."
                )
            self._anchors[name] = float(anchor)
        self._values[name] = value if isinstance(value, int) else float(value)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={getattr(self, name)}" for name in self._values)
        return f"ParameterGroup({values})"

    def _state(self) -> list[dict[str, Any]]:
        return [dict(self._values), dict(self._anchors)]

    def _restore(self, state: list[dict[str, Any]]) -> None:
        vars(self).update(_values=dict(state[0]), _anchors=dict(state[1]))


class GroupedHyperparameter(Hyperparameter):
    """What the rules of parameters in the same groups inherit: their values, or the optimizer's."""

    def __init__(self, parent: Hyperparameter, groups: Iterable[ParameterGroup]) -> None:
        super().__init__(parent)
        self._setters = {name: group for group in groups for name in group._values}

    def __getattr__(self, name: str) -> Any:
        group = vars(self).get("_setters", {}).get(name)
        return super().__getattr__(name) if group is None else getattr(group, name)

    def own_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setters}


class _Entry(NamedTuple):
    """A group's members are kept apart from it, or copying one link would copy them all."""

    group: ParameterGroup
    members: list[Member]
    start: list[dict[str, Any]]  # its state when it was added
    is_late: bool  # it was added after the first step

    def params(self) -> set[Parameter]:
        return {p for x in self.members for p in (x.params() if isinstance(x, Link) else [x])}


def _as_members(members: Member | Iterable[Member]) -> list[Member]:
    is_one = isinstance(members, Link | Parameter | str) or not isinstance(members, Iterable)
    found: list[Any] = [members] if is_one else list(members)  # type: ignore[arg-type]
    for member in found:
        if not isinstance(member, Link | Parameter):
            raise TypeError(f"A group holds links and parameters, not a {type(member).__name__}.")
    return found


class GroupTable:
    """The groups of one optimizer."""

    def __init__(self, target: Link, defaults: Hyperparameter) -> None:
        self._target, self._defaults = target, defaults
        self._entries: list[_Entry] = []
        self._parents: dict[Parameter, Hyperparameter] = {}  # what each one's rule inherits from
        self.distinct_parents = [defaults]

    @property
    def groups(self) -> list[ParameterGroup]:
        return [entry.group for entry in self._entries]

    def add(
        self, members: Member | Iterable[Member], values: dict[str, Any], is_late: bool
    ) -> ParameterGroup:
        """Each parameter must be showing this optimizer's rule."""
        group = ParameterGroup(self._defaults, values)
        entry = _Entry(group, _as_members(members), group._state(), is_late)
        if not (params := entry.params()) or not values:
            raise ValueError(f"The group has no {'hyperparameters' if params else 'parameters'}.")
        if strays := params.difference(self._target.params()):
            raise ValueError(
                f"The group's parameter {strays.pop().name!r} is not in the optimizer's model."
            )
        for path, param in self._target.namedparams():
            if param in params and not self._inherits(param.update_rule):
                raise ValueError(
                    f"The rule of {path} does not inherit the optimizer's hyperparameters, so it "
                    "would ignore the group's. Set those of its `hyperparam` instead."
                )
        self.regroup([*self._entries, entry])
        return group

    def _inherits(self, rule: Any) -> bool:
        parent = getattr(getattr(rule, "hyperparam", None), "parent", None)
        if type(parent) is GroupedHyperparameter:
            parent = parent.parent
        return parent is self._defaults

    def regroup(self, entries: list[_Entry]) -> None:
        """Make these the groups. Parameters in the same ones share a parent, and a fused call."""
        memberships: dict[Parameter, tuple[ParameterGroup, ...]] = {}
        for entry in entries:
            for param in entry.params():
                memberships[param] = (*memberships.get(param, ()), entry.group)
        parents, shared = {}, dict[tuple[ParameterGroup, ...], Hyperparameter]({(): self._defaults})
        for path, param in self._target.namedparams():
            groups = memberships.get(param, ())
            if groups not in shared:
                names = [name for group in groups for name in group._values]
                if twice := [name for name in names if names.count(name) > 1]:
                    raise ValueError(f"{path} would be in two groups that set `{twice[0]}`.")
                shared[groups] = GroupedHyperparameter(self._defaults, groups)
            parents[param] = shared[groups]
        self._entries, self._parents, self.distinct_parents = entries, parents, [*shared.values()]

    def attach(self, rules: Iterable[tuple[Parameter, Any]]) -> None:
        """Let each parameter's rule inherit from its groups. Either of the two may be new."""
        for param, rule in rules:
            if param not in self._parents:
                self.regroup(self._entries)
            parent = self._parents[param]
            if self._inherits(rule) and rule.hyperparam.parent is not parent:
                rule.hyperparam._parent = parent

    def as_json(self) -> str:
        parts = [*self._target.namedlinks(), *self._target.namedparams()]
        paths = {id(part): path for path, part in parts}
        saved = [
            ([paths[id(x)] for x in members if id(x) in paths], start, group._state(), is_late)
            for group, members, start, is_late in self._entries
        ]
        return json.dumps(saved)

    def load(self, text: str, serializer: Deserializer) -> None:
        """Restore a group's changes if it began as the saved one did, and add the late groups."""
        if_load_fails(serializer, functools.partial(self.regroup, self._entries))
        translate = path_translator(serializer, self._target)
        parts: dict[str, Member] = dict([*self._target.namedlinks(), *self._target.namedparams()])
        for paths, start, state, is_late in json.loads(text):
            members = [parts[path] for path in map(translate, paths) if path in parts]
            stored = _Entry(ParameterGroup(self._defaults, {}), members, start, is_late)
            stored.group._restore(state)
            if (own := self._counterpart(stored)) is not None:
                if own.start == start:
                    own.group._restore(state)
            elif is_late:
                self.regroup([*self._entries, stored])
            elif members:
                warn_user(
                    f"The saved optimizer had a group for {paths[0]} with {start[0]}, which this "
                    "one lacks. To go on as it would have, call `add_group` before loading."
                )

    def _counterpart(self, stored: _Entry) -> _Entry | None:
        """The group that sets the same names for any of the same parameters."""
        names, params = stored.start[0].keys(), stored.params()
        alike = (x for x in self._entries if x.start[0].keys() & names and x.params() & params)
        return next(alike, None)

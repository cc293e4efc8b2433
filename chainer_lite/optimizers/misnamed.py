"""Reporting a hyperparameter that is set under a name which nothing reads."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from chainer_lite.configuration.slips import probably_meant, warn_user

# Other frameworks' and other optimizers' names, each with our candidates.
_SYNONYMS = {
    **dict.fromkeys(["lr", "learning_rate", "learningrate", "learn_rate"], "lr alpha"),
    **dict.fromkeys(["step_size", "stepsize", "alpha", "eta"], "lr alpha"),
    **dict.fromkeys(["weight_decay", "weight_decay_rate", "wd"], "weight_decay"),
    **dict.fromkeys(["betas", "b1", "momentum", "mu"], "momentum beta1"),
    "b2": "beta2",
    "epsilon": "eps",
    "rho": "alpha",
}


def advice(name: str, known: Collection[str], prefix: str) -> str | None:
    """What to do in place of setting `name`, or None if that does not look like a slip."""
    if name.startswith("_"):
        return None
    if meant := name if name in known else probably_meant(name, known, _SYNONYMS):
        return f"Did you mean `{prefix}{meant}`?"
    if name not in _SYNONYMS:
        return None
    if _SYNONYMS[name] == "weight_decay":
        return "Add the hook `WeightDecay` for an L2 penalty, or use AdamW's `weight_decay`."
    return f"The hyperparameters are: {', '.join(sorted(known)) or 'none'}."


def report_if_misnamed(name: str, known: Collection[str], prefix: str) -> None:
    """`prefix` is the way from the object that gets the attribute to the known names."""
    if remedy := advice(name, known, prefix):
        warn_user(f"The optimizer does not read `{name}` there, so it has no effect. {remedy}")


class NotReadHere:
    """Reports `rule.lr = 0.1`, which a built-in rule would keep and ignore.

    Unlike a `__setattr__`, it costs the rule's other attributes nothing.
    """

    def __init__(self, name: str, known: Collection[str]) -> None:
        self._name, self._known = name, known

    def __get__(self, rule: Any, kind: type | None = None) -> Any:
        if rule is None or self._name not in vars(rule):
            raise AttributeError(
                f"An update rule keeps {self._name!r} in its `hyperparam`, if at all."
            )
        return vars(rule)[self._name]

    def __set__(self, rule: Any, value: Any) -> None:
        if rule._built_in_methods:  # a user's subclass may read it
            report_if_misnamed(self._name, self._known, "hyperparam.")
        vars(rule)[self._name] = value

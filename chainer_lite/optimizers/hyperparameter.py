"""Hyperparameters that an optimizer sets for all parameters, and a rule may override for one."""

from __future__ import annotations

from typing import Any

from chainer_lite.optimizers.misnamed import report_if_misnamed


class Hyperparameter:
    """Hyperparameters, as attributes. One that is not set here is read from the parent."""

    # Once its owner is set up, `_is_complete` is set, and a new name may be a slip.
    __slots__ = ("__dict__", "__weakref__", "_is_complete")

    def __init__(self, parent: Hyperparameter | None = None) -> None:
        self._parent = parent

    def __getattr__(self, name: str) -> Any:
        parent = self.__dict__.get("_parent")
        if parent is None or name.startswith("__") or name == "_is_complete":
            raise AttributeError(f"There is no hyperparameter {name!r}.")
        return getattr(parent, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dict__ and hasattr(self, "_is_complete") and not hasattr(self, name):
            report_if_misnamed(name, self.get_dict(), "hyperparam.")
        super().__setattr__(name, value)

    def __getstate__(self) -> Any:
        return super().__getstate__()  # defined, so that the oldest pickle protocols take the slot

    @property
    def parent(self) -> Hyperparameter | None:
        return self._parent

    def get_dict(self) -> dict[str, Any]:
        """All values, the inherited ones included."""
        inherited = {} if self._parent is None else self._parent.get_dict()
        return inherited | self.own_values()

    def own_values(self) -> dict[str, Any]:
        """The values that are set here."""
        return {name: value for name, value in vars(self).items() if name != "_parent"}

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in sorted(self.get_dict().items()))
        return f"Hyperparameter({values})"


class HyperparameterProxy:
    """Makes `optimizer.lr` stand for `optimizer.hyperparam.lr`."""

    def __init__(self, attr_name: str) -> None:
        self._name = attr_name

    def __get__(self, owner: Any, owner_type: type | None = None) -> Any:
        if owner is None:
            return self
        return getattr(owner.hyperparam, self._name)

    def __set__(self, owner: Any, value: Any) -> None:
        setattr(owner.hyperparam, self._name, value)


def mark_complete(hp: object) -> None:
    """Make a Hyperparameter warn when it gets a new name that looks like a slip."""
    if isinstance(hp, Hyperparameter):
        object.__setattr__(hp, "_is_complete", True)


def nearest(hp: Hyperparameter) -> Hyperparameter:
    """`hp`, or its parent if it sets nothing itself. Inherited values are slow to read."""
    if type(hp) is Hyperparameter and len(own := hp.__dict__) == 1:
        return own["_parent"] or hp
    return hp


def hyperparameter(parent: Hyperparameter | None = None, **values: Any) -> Hyperparameter:
    """A Hyperparameter with those of the values that are not None."""
    result = Hyperparameter(parent)
    vars(result).update({name: value for name, value in values.items() if value is not None})
    return result

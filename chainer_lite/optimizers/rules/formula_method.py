"""The base of the built-in optimizers."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import ClassVar, Self

from chainer_lite.model.link import Link
from chainer_lite.optimizers.gradient_method import GradientMethod
from chainer_lite.optimizers.hyperparameter import HyperparameterProxy, hyperparameter
from chainer_lite.optimizers.misnamed import NotReadHere, report_if_misnamed
from chainer_lite.optimizers.rules.formula_rule import FormulaRule


class FormulaMethod(GradientMethod):
    """An optimizer whose rule is a FormulaRule, declared as `class SGD(..., rule=SGDRule)`.

    The constructor's parameters are the hyperparameters. Each becomes a HyperparameterProxy, and
    gives the rule its default.
    """

    _rule_class: ClassVar[type[FormulaRule]]

    def __init_subclass__(cls, rule: type[FormulaRule] | None = None, **options: object) -> None:
        super().__init_subclass__(**options)
        if rule is not None:
            defaults = {name: p.default for name, p in inspect.signature(cls).parameters.items()}
            inherited = getattr(rule, "_defaults", None)
            cls._rule_class, rule._defaults = rule, hyperparameter(inherited, **defaults)
            for name in defaults:
                setattr(cls, name, HyperparameterProxy(name))
            for name in {*defaults, "lr", "learning_rate"}.difference(dir(rule)):
                setattr(rule, name, NotReadHere(name, defaults))

    def setup(self, link: Link) -> Self:
        for name, value in vars(self.hyperparam).items():
            if isinstance(value, Link | Iterator):
                raise TypeError(
                    f"{name} must be a number, not a {type(value).__name__}. An optimizer gets the "
                    f"model from setup alone: `{type(self).__name__}().setup(model)`."
                )
        if "_rule_class" in vars(type(self)):  # a user's subclass may read any name
            declared = self._rule_class._defaults.get_dict()
            for name in sorted(self.hyperparam.get_dict().keys() - declared):
                report_if_misnamed(name, declared, "hyperparam.")
            for name in sorted(vars(self)):
                report_if_misnamed(name, declared, "")
        return super().setup(link)

    def create_update_rule(self) -> FormulaRule:
        return self._rule_class(self.hyperparam)

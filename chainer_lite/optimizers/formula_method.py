"""The base of the built-in optimizers."""

from __future__ import annotations

import inspect
from typing import ClassVar

from chainer_lite.optimizers.formula_rule import FormulaRule
from chainer_lite.optimizers.hyperparameter import HyperparameterProxy, hyperparameter
from chainer_lite.optimizers.optimizer import GradientMethod


class FormulaMethod(GradientMethod):
    """In `class SGD(FormulaMethod, rule=SGDRule)`, the constructor declares the hyperparameters.

    Each of its parameters becomes a HyperparameterProxy, and gives the rule its default.
    """

    _rule_class: ClassVar[type[FormulaRule]]

    def __init_subclass__(cls, rule: type[FormulaRule] | None = None, **options: object) -> None:
        super().__init_subclass__(**options)
        if rule is not None:
            defaults = {name: p.default for name, p in inspect.signature(cls).parameters.items()}
            cls._rule_class, rule._defaults = rule, hyperparameter(None, **defaults)
            for name in defaults:
                setattr(cls, name, HyperparameterProxy(name))

    def create_update_rule(self) -> FormulaRule:
        return self._rule_class(self.hyperparam)

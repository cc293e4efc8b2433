"""Update rules that are one formula, and so one fused kernel on each device."""

from __future__ import annotations

import operator
from typing import Any, ClassVar

from numpy import may_share_memory, ndarray

from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.registry import STATEFUL, kernel
from chainer_lite.optimizers.hyperparameter import Hyperparameter, hyperparameter, nearest
from chainer_lite.optimizers.update_rule import UpdateRule
from chainer_lite.support.declarations import provides

UPDATE_METHODS = frozenset({"update", "update_core", "update_core_cpu", "update_core_gpu"})
update_methods_of = operator.attrgetter(*UPDATE_METHODS)


@kernel(STATEFUL, "numpy cupy")
def current_scalars(rule: FormulaRule) -> list[float]:
    """The scalars of the rule's formula. As a kernel, it computes them again in a replay."""
    return float_scalars(rule)


def float_scalars(rule: FormulaRule) -> list[float]:
    try:
        return list(map(float, rule._scalars()))
    except (TypeError, ValueError) as error:
        error.add_note(f"{type(rule).__name__} needs real numbers, and has {rule.hyperparam!r}.")
        raise


def unaliased(grad: Array, param: Variable) -> Array:
    """The gradient, or a copy if it may share memory with the parameter that a step overwrites."""
    array = param._array
    is_view = type(grad) is ndarray and (grad.base is not None or array.base is not None)
    return basic.copy(grad) if is_view and may_share_memory(grad, array) else grad


class FormulaRule(UpdateRule):
    """An update rule whose `_formula` maps (param, *state, grad) to the new (param, *state).

    The formula's names for its arrays are the keys of the state. Its scalars are the
    hyperparameters of the same names, unless `_scalars` is overridden.
    """

    _formula: Any
    _defaults: ClassVar[Hyperparameter]  # set by its FormulaMethod
    _built_in_methods: ClassVar[object] = None  # as defined; None in a user's subclass

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._built_in_methods = (
            update_methods_of(cls) if provides(cls.__module__, "optimizers") else None
        )

    def __init__(self, parent_hyperparam: Hyperparameter | None, **overrides: float | None) -> None:
        super().__init__()
        self.hyperparam = hyperparameter(parent_hyperparam or self._defaults, **overrides)

    def _scalars(self) -> list[float]:
        hp = nearest(self.hyperparam)
        return [getattr(hp, name) for name in self._formula.source.scalars]

    def _group_key(self) -> tuple[object, ...]:
        """A key that two rules share only if their formulas and scalars are the same."""
        return type(self), nearest(self.hyperparam), self.t

    def init_state(self, param: Variable) -> None:
        # A subclass with kernels of its own expects the state in the parameter's dtype.
        methods = ("update_core", "update_core_cpu", "update_core_gpu")
        is_built_in = all(
            provides(getattr(type(self), name).__module__, "optimizers") for name in methods
        )
        dtype = working_dtype(param.dtype) if is_built_in else param.dtype
        for name in self._formula.source.arrays[1:-1]:
            self.state[name] = param.xp.zeros(param.shape, dtype)

    def update_core_cpu(self, param: Variable) -> None:
        if param._current_grad() is not None:
            formula = self._formula
            state = [self.state[name] for name in formula.source.arrays[1:-1]]
            gradient: Gradient = param.grad
            formula.update((param.array, *state, unaliased(gradient, param)), current_scalars(self))

    update_core_gpu = update_core_cpu

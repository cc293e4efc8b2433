"""Update rules that are one formula, and so one fused kernel on each device."""

from __future__ import annotations

from typing import Any, ClassVar

from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.core.variable import Variable
from chainer_lite.kernels.recording import kernel
from chainer_lite.optimizers.hyperparameter import Hyperparameter, hyperparameter
from chainer_lite.optimizers.update_rule import UpdateRule


@kernel
def current_scalars(rule: FormulaRule) -> list[float]:
    """A kernel, so that a replay reads the hyperparameters and the step count again."""
    return list(map(float, rule._scalars()))


class FormulaRule(UpdateRule):
    """`_formula` maps (param, *state, grad) to the new (param, *state).

    Its parameters' names are the keys of the state, and by default its scalars are hyperparameters.
    """

    _formula: Any
    _defaults: ClassVar[Hyperparameter]

    def __init__(self, parent_hyperparam: Hyperparameter | None, **overrides: Any) -> None:
        super().__init__()
        self.hyperparam = hyperparameter(parent_hyperparam or self._defaults, **overrides)

    def _scalars(self) -> list[float]:
        return [getattr(self.hyperparam, name) for name in self._formula.source.scalars]

    def init_state(self, param: Variable) -> None:
        # A subclass with kernels of its own expects the state in the parameter's dtype.
        methods = ("update_core", "update_core_cpu", "update_core_gpu")
        is_built_in = all(
            getattr(type(self), name).__module__.startswith(__package__) for name in methods
        )
        dtype = working_dtype(param.dtype) if is_built_in else param.dtype
        for name in self._formula.source.arrays[1:-1]:
            self.state[name] = param.xp.zeros(param.shape, dtype)

    def update_core_cpu(self, param: Variable) -> None:
        self._apply_formula(param)

    def update_core_gpu(self, param: Variable) -> None:
        self._apply_formula(param)

    def _apply_formula(self, param: Variable) -> None:
        if param._current_grad() is not None:
            formula, state = self._formula, self.state
            arrays = [state[name] for name in formula.source.arrays[1:-1]]
            formula.update((param.array, *arrays, param.grad), current_scalars(self))

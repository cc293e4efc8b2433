"""What the hooks that work on one parameter at a time share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import device_guard
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.kernels.elementwise.formula import Formula
from chainer_lite.kernels.registry import STATEFUL, kernel
from chainer_lite.optimizers.update_rule import UpdateRule


@kernel(STATEFUL, "numpy cupy")
def _settings(hook: ParameterHook, names: tuple[str, ...]) -> list[float]:
    """The hook's attributes of these names. As a kernel, it reads them again in a replay."""
    return [float(getattr(hook, name)) for name in names]


def has_gradient(param: Variable) -> bool:
    return param._array is not None and param._current_grad() is not None


class ParameterHook:
    """A hook that changes one gradient at a time, and passes over a parameter that has none."""

    call_for_each_param = True
    timing = "pre"

    def __call__(self, rule: UpdateRule, param: Variable) -> None:
        if has_gradient(param):
            with device_guard(param.array):
                self._change(rule, param)

    def _change(self, rule: UpdateRule, param: Variable) -> None:
        raise NotImplementedError

    def _apply(self, formula: Formula, *arrays: Array) -> None:
        """Overwrite the first array. The formula's scalars are attributes of the hook."""
        formula.update(arrays, _settings(self, formula.source.scalars))


class FormulaHook(ParameterHook):
    """A hook whose `_formula` maps (grad) or (grad, param) to the new gradient, elementwise."""

    _formula: ClassVar[Formula]

    def _operands(self, param: Variable) -> tuple[Array, ...]:
        gradient: Gradient = param.grad
        return (gradient, param.array)[: len(self._formula.source.arrays)]

    def _change(self, rule: UpdateRule, param: Variable) -> None:
        self._apply(self._formula, *self._operands(param))

    def _call_for_all(self, params: Iterable[Variable]) -> None:
        scalars = _settings(self, self._formula.source.scalars)
        sets = map(self._operands, filter(has_gradient, params))
        for group in multi_tensor.by_device(sets, lambda arrays: arrays[0]):
            with device_guard(group[0][0]):
                self._formula.update_each(tuple(group), scalars, None)

"""Updating the parameters whose rules are plain formulas in one call of a kernel."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from numpy import ndarray

from chainer_lite.backends.arrays import Array, is_gpu_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.formula_rule import (
    STEPS,
    FormulaRule,
    apart,
    current_scalars,
    steps_of,
)
from chainer_lite.optimizers.true_scale import needs_true_scale
from chainer_lite.optimizers.update_rule import count_steps

_PARAMETER_UPDATE = Parameter.update


def update_all(params: Iterable[Parameter], unless: Array | None = None) -> None:
    """Call `update` of each parameter, or do the same for the plain ones among them together.

    If `steps_are_plain_on_one_gpu`, then `unless` may be a bool there that calls the steps off.
    """
    groups: dict[object, list[Parameter]] = {}
    for param in params:
        rule = param.update_rule
        if _is_plain(param) and not needs_true_scale(rule, param):
            device = -1 if type(param._array) is ndarray else multi_tensor.device_id(param._array)
            groups.setdefault((rule._scalars_depend_on(), device), []).append(param)
        else:  # someone's own step may look at the parameters before it
            _update_groups(groups, unless)
            param.update()
    _update_groups(groups, unless)


def _is_plain(param: Parameter) -> bool:
    """Tell whether the step is just a built-in formula on whole arrays."""
    rule = param.update_rule
    return bool(
        type(param) is Parameter
        and (
            type(param._grad) is type(param._array) is ndarray
            or (is_gpu_array(param._array) and param._current_grad() is not None)
        )
        and isinstance(rule, FormulaRule)
        and rule._built_in_steps
        and rule.enabled
        and not rule._hooks._hooks
        and "update" not in param.__dict__
        and STEPS.isdisjoint(rule.__dict__)
    )


def is_patched(kind: type[FormulaRule]) -> bool:
    return steps_of(kind) != kind._built_in_steps or Parameter.update is not _PARAMETER_UPDATE


def _can_be_joined(rules: tuple[FormulaRule, ...]) -> bool:
    # A shared rule counts a step for each parameter.
    return len(set(rules)) == len(rules) and not any(map(is_patched, {type(x) for x in rules}))


def operands_if_one_call(params: list[Parameter]) -> list[tuple[Array, ...]]:
    """What `update_all` gives its formula, if that is one call on the CPU. Otherwise nothing."""
    if not all(_is_plain(param) and type(param._array) is ndarray for param in params):
        return []
    rules = tuple([param.update_rule for param in params])
    is_one_call = len({rule._scalars_depend_on() for rule in rules}) == 1 and _can_be_joined(rules)
    return _operands(params, rules) if is_one_call else []


def steps_are_plain_on_one_gpu(params: list[Parameter]) -> bool:
    devices = {multi_tensor.device_id(param._array) for param in params}
    return (
        len(devices) == 1
        and devices != {-1}
        and all(map(_is_plain, params))
        and _can_be_joined(tuple([param.update_rule for param in params]))
    )


def _update_groups(groups: dict[object, list[Parameter]], unless: Array | None) -> None:
    for params in groups.values():
        rules = tuple([param.update_rule for param in params])
        if _can_be_joined(rules):
            with device_guard(params[0]._array):
                _update_together(params, rules, unless)
        else:
            for param in params:
                param.update()
    groups.clear()


def _update_together(
    params: list[Parameter], rules: tuple[FormulaRule, ...], unless: Array | None
) -> None:
    count_steps(rules)
    for rule, param in zip(rules, params, strict=True):
        rule._prepare_state(param)
    operands = tuple(_operands(params, rules))
    rules[0]._formula.update_each(operands, current_scalars(rules[0]), unless)


def _operands(params: list[Parameter], rules: tuple[Any, ...]) -> list[tuple[Array, ...]]:
    names, operands = rules[0]._formula.source.arrays[1:-1], []
    for rule, param in zip(rules, params, strict=True):
        gradient = apart(param._grad if type(param._grad) is ndarray else param.grad, param)
        operands.append((param._array, *map(rule._state.__getitem__, names), gradient))
    return operands

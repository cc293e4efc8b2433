"""The fused step: updating many parameters with one kernel call for each group of them.

It computes what `param.update()` would, without calling that. So it takes only parameters whose
update is known to be a built-in formula and nothing else.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy import ndarray

from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.history import Weights
from chainer_lite.backends.arrays import Array, is_gpu_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.heap import keep_room_for
from chainer_lite.backends.tracers import active_tracers
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.kernels.cpu import jit
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.mixed_precision import needs_unscale
from chainer_lite.optimizers.rules.formula_rule import (
    UPDATE_METHODS,
    FormulaRule,
    current_scalars,
    float_scalars,
    unaliased,
    update_methods_of,
)
from chainer_lite.optimizers.update_rule import count_steps
from chainer_lite.support.types import AnyFunction

_PARAMETER_UPDATE = Parameter.update
_Table = dict[str, Any]


def is_fusable(param: Parameter, will_unscale: bool = False) -> bool:
    """Whether `param.update()` would only apply a built-in formula to dense arrays.

    Whatever depends on a whole class or on other parameters is left to `_can_share_a_call`.
    """
    rule, array = param.update_rule, param._array
    return (
        type(param) is Parameter
        and (type(param._grad) is type(array) is ndarray or _has_gpu_gradient(param))
        and isinstance(rule, FormulaRule)
        and rule._built_in_methods is not None
        and rule.enabled
        and not rule._hooks._hooks
        and "update" not in param.__dict__
        and UPDATE_METHODS.isdisjoint(rule.__dict__)
        and (will_unscale or not needs_unscale(rule, param))
    )


def is_fusable_on_one_gpu(params: list[Parameter]) -> bool:
    """Whether one FusedStep on one GPU will update all of these, once they are unscaled."""
    devices = {multi_tensor.device_id(param._array) for param in params}
    return (
        len(devices) == 1
        and devices != {-1}
        and all(is_fusable(param, will_unscale=True) for param in params)
        and _can_share_a_call([param.update_rule for param in params])
    )


def _has_gpu_gradient(param: Parameter) -> bool:
    return is_gpu_array(param._array) and param._current_grad() is not None


def _is_patched(kind: type[FormulaRule]) -> bool:
    is_intact = update_methods_of(kind) == kind._built_in_methods
    return not (is_intact and Parameter.update is _PARAMETER_UPDATE)


def _can_share_a_call(rules: list[FormulaRule]) -> bool:
    # A rule that serves two parameters counts a step for each, so their scalars differ.
    return len(set(rules)) == len(rules) and not any(map(_is_patched, set(map(type, rules))))


class FusedStep:
    """A plan for updating fusable parameters, which serves for as long as `holds` is true.

    The parameters are grouped by device, rule class, hyperparameters and step count. The plan
    keeps their arrays and state. Gradients and the hyperparameters' values are read at each step.
    The caller must update those in `left_out` itself: their rule is shared, or a class is patched.
    """

    def __init__(self, params: list[Parameter]) -> None:
        by_key: dict[tuple[object, int], list[Parameter]] = {}
        for param in params:
            key = param.update_rule._group_key(), multi_tensor.device_id(param._array)
            by_key.setdefault(key, []).append(param)
        self._groups: list[_Group] = []
        self.left_out: list[Parameter] = []
        for group in by_key.values():
            if _can_share_a_call([param.update_rule for param in group]):
                self._groups.append(_Group(group))
            else:
                self.left_out += group
        self._params, self._weights = params, Weights(params)
        self._rules = tuple([rule for group in self._groups for rule in group.rules])
        self._is_reusable = False  # until the first step has made the rules' state
        keep_room_for([x._array.nbytes for x in params if type(x._array) is ndarray])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the optimizer has other arrays

    def run(self, unless: Array | None) -> None:
        """Take the step. No array changes if `unless`, a bool on the parameters' GPU, is true."""
        self._weights.end_era()
        if self._is_reusable:
            for rule, snapshot in self._counters:
                rule.t = snapshot["t"] = rule.t + 1
        else:
            count_steps(self._rules)
        for group in self._groups:
            group.run(unless)
        if not (self._is_reusable or self.left_out):
            self._take_snapshot()

    def _take_snapshot(self) -> None:
        """Record all that `is_fusable` and the grouping have read."""
        self._uses_numba = jit.is_enabled()
        self._members: list[tuple[Parameter, Array, FormulaRule, type, _Table, _Table, int]] = []
        self._state_arrays: list[tuple[_Table, str, Array]] = []
        for param in self._params:
            rule = param.update_rule
            state, own = rule._state, vars(rule.hyperparam)
            self._members.append((param, param._array, rule, type(rule), state, own, len(own)))
            self._state_arrays += [(state, name, array) for name, array in state.items()]
        self._tables = [*map(vars, self._rules), *map(vars, self._params)]
        self._tables += [rule._hooks._hooks for rule in self._rules]
        self._snapshots = list(map(dict, self._tables))
        self._counters = list(zip(self._rules, self._snapshots, strict=False))
        self._is_reusable = True

    def holds(self, params: list[Parameter]) -> bool:
        """Whether these parameters are fusable, and a new plan for them would be this one."""
        if not self._is_reusable or active_tracers or len(params) != len(self._params):
            return False  # a tracer must see each kernel, the counting of steps included
        for param in params:  # a cleared gradient is the commonest miss, so it is found first
            if param._grad is None:
                return False
        given = iter(params)
        for param, array, rule, kind, state, own_hyperparams, count in self._members:
            if not (
                param is next(given)
                and param._array is array
                and type(param) is Parameter
                and param._node.requires_grad
                and type(rule) is kind
                and rule._state is state
                and len(own_hyperparams) == count  # a new one takes the rule out of its group
                and (type(param._grad) is type(array) is ndarray or _has_gpu_gradient(param))
            ):
                return False
        for state, name, array in self._state_arrays:
            if state.get(name) is not array:
                return False
        for group in self._groups:
            if _is_patched(type(first := group.rules[0])) or first._formula is not group.formula:
                return False
        try:
            return self._tables == self._snapshots and self._uses_numba is jit.is_enabled()
        except (TypeError, ValueError):  # an array has been replaced, and `==` has looked inside
            return False


class _Group:
    """Parameters on one device whose rules have the same formula and the same scalars."""

    def __init__(self, params: list[Parameter]) -> None:
        self.params = params
        self.rules: list[FormulaRule] = [param.update_rule for param in params]
        self.formula = self.rules[0]._formula
        self._targets: list[tuple[Array, ...]] = []  # each parameter's array, and its state
        self._native: _NativeUpdate | None = None

    def _find_targets(self) -> None:
        with device_guard(self.params[0]._array):
            for param, rule in zip(self.params, self.rules, strict=True):
                rule._prepare_state(param)
        names = self.formula.source.arrays[1:-1]
        self._targets = [
            (param._array, *map(rule.state.__getitem__, names))
            for param, rule in zip(self.params, self.rules, strict=True)
        ]
        if type(self.params[0]._array) is ndarray:
            self._native = _NativeUpdate(self.formula, self.params, self._targets)

    def run(self, unless: Array | None) -> None:
        if not self._targets:  # not earlier, since `init_state` may read the step count
            self._find_targets()
        if self._native and not active_tracers and self._native.run(self.rules[0]):
            return
        given: list[Gradient] = [param.grad for param in self.params]
        gradients = map(unaliased, given, self.params)
        sets = tuple([(*each, x) for each, x in zip(self._targets, gradients, strict=True)])
        with device_guard(sets[0][0]):
            self.formula.update_each(sets, current_scalars(self.rules[0]), unless)


class _NativeUpdate:
    """One native call that updates a group, if the gradients are laid out as the parameters are."""

    def __init__(
        self, formula: Any, params: list[Parameter], targets: list[tuple[Array, ...]]
    ) -> None:
        # A parameter's array stands in for its gradient, so that no gradient is kept alive.
        sets = [(*each, each[0]) for each in targets]
        self._call: AnyFunction | None = formula.prepared_update(sets)
        self._scalars: Any = np.zeros(count := len(formula.source.scalars))
        self._write_scalars = struct.Struct(f"{count}d").pack_into
        self._operands = [self._scalars, *[array for arrays in sets for array in arrays]]
        self._members = [
            (param, array, array.shape, array.strides, array.dtype, number * len(sets[0]))
            for number, (param, (array, *_)) in enumerate(zip(params, sets, strict=True), 1)
        ]
        # NumPy can give an array another layout in place.
        self._targets = [(x, x.shape, x.strides) for arrays in targets for x in arrays]

    def run(self, rule: FormulaRule) -> bool:
        """Return false, and do nothing, if the call cannot take the arrays as they are now."""
        if self._call is None:
            return False
        for array, shape, strides in self._targets:
            if not (array.shape == shape and array.strides == strides and array.flags.writeable):
                return False
        operands = self._operands.copy()
        for param, array, shape, strides, dtype, position in self._members:
            if type(gradient := param._grad) is not ndarray:
                return False
            if gradient.base is not None or array.base is not None:
                gradient = unaliased(gradient, param)
            if gradient.shape != shape or gradient.strides != strides or gradient.dtype != dtype:
                return False
            operands[position] = gradient
        self._write_scalars(self._scalars, 0, *float_scalars(rule))
        self._call(tuple(operands))
        return True

"""Repeating the update of a small model without deciding again how to do it."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from numpy import ndarray

from chainer_lite.autograd.history import Weights
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.formula_on_numba import SmallSets
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.formula_rule import apart
from chainer_lite.optimizers.joint_update import is_patched, operands_if_one_call

_array_of = operator.attrgetter("_array")
_state_of = operator.attrgetter("_state")
_requires_grad = operator.attrgetter("_node.requires_grad")


class Routine:
    """One compiled call for all parameters. It holds while only gradients and numbers change.

    `params` are all of the model's, and `trained` are those that are not frozen.
    """

    def __init__(self, params: list[Parameter], trained: list[Parameter], sets: SmallSets) -> None:
        self._trained, self._weights, self._sets = trained, Weights(trained), sets
        self._rules = tuple([param.update_rule for param in trained])
        self._formula = self._rules[0]._formula
        self.has_repeated = False
        # All that the choice of this way has depended on is in these tables and objects.
        self._tables: list[Any] = list(map(vars, self._rules))
        self._tables += [vars(param) for param in params]
        self._tables += [vars(p.update_rule) for p in _frozen_with_rules(params, trained)]
        for rule in self._rules:
            self._tables += vars(rule.hyperparam), rule._hooks._hooks
        self._expected_tables = list(map(dict, self._tables))
        self._expected_objects = self._objects(params)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the optimizer has other arrays

    def _objects(self, params: list[Parameter]) -> list[Any]:
        states = itertools.chain.from_iterable(map(dict.values, map(_state_of, self._rules)))
        return [*params, *map(_array_of, params), *map(_requires_grad, params), *states]

    def _still_holds(self, params: list[Parameter]) -> bool:
        try:
            if self._tables != self._expected_tables:
                return False
        except (TypeError, ValueError):  # an array has been replaced, and `!=` has looked inside
            return False
        found, expected = self._objects(params), self._expected_objects
        return len(found) == len(expected) and all(map(operator.is_, found, expected))

    def repeat(self, params: list[Parameter]) -> bool:
        """Take a step, or return false and leave that to the usual way."""
        if not self._still_holds(params):
            return False
        first = self._rules[0]
        gradients = []
        for param in self._trained:
            if param._grad is None:
                param.zerograd()
            gradient, array = param._grad, param._array
            if type(gradient) is not ndarray or not array.flags.writeable:
                return False
            is_apart = gradient.base is None is array.base
            gradients.append(gradient if is_apart else apart(gradient, param))
        if not (
            first._formula is self._formula
            and not is_patched(type(first))
            and jit.is_enabled()
            and self._sets.replace_last(gradients)
        ):
            return False
        for rule, table in zip(self._rules, self._expected_tables, strict=False):
            table["t"] = rule.t = rule.t + 1
        self._weights.end_era()
        self._sets.overwrite(first._scalars())
        self.has_repeated = True
        return True


def _frozen_with_rules(params: list[Parameter], trained: list[Parameter]) -> list[Parameter]:
    active = set(trained)
    return [param for param in params if param not in active and param.update_rule is not None]


def routine_for(params: list[Parameter], trained: list[Parameter]) -> Routine | None:
    """A Routine that repeats the update which these parameters have just had, if one can."""
    sets = operands_if_one_call(trained)
    small = sets and trained[0].update_rule._formula.small_sets(sets)
    return Routine(params, trained, small) if small else None

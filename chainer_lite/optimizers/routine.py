"""Repeating the update of a small model without deciding again how to do it."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from numpy import ndarray

from chainer_lite.core.history import before_overwriting
from chainer_lite.core.parameter import Parameter
from chainer_lite.kernels import jit
from chainer_lite.kernels.formulas.on_numba import SmallSets
from chainer_lite.optimizers.formula_rule import apart
from chainer_lite.optimizers.joint_update import is_patched, operands_if_one_call

_array_of = operator.attrgetter("_array")
_requires_grad = operator.attrgetter("_node.requires_grad")


class Routine:
    """One compiled call for all parameters. It holds while only gradients and numbers change.

    `params` are all of the model's, and `trained` are those that are not frozen.
    """

    def __init__(self, params: list[Parameter], trained: list[Parameter], sets: SmallSets) -> None:
        self._trained, self._sets = trained, sets
        self._rules = tuple([param.update_rule for param in trained])
        self._formula = self._rules[0]._formula
        self.has_repeated = False
        # All that the choice of this way has depended on is in these.
        self._tables = list(map(vars, params))
        self._tables += [vars(p.update_rule) for p in _frozen_with_rules(params, trained)]
        self._places_of_t = []  # where each rule's `t` is among the contents
        length = sum(map(len, self._tables))
        for rule in self._rules:
            tables = vars(rule), vars(rule.hyperparam), rule._hooks._hooks, rule.state
            self._places_of_t.append(length + list(vars(rule)).index("t"))
            self._tables += tables
            length += sum(map(len, tables))
        self._expected = self._contents(params)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the optimizer has other arrays

    def _contents(self, params: list[Parameter]) -> list[Any]:
        values = itertools.chain.from_iterable(map(dict.values, self._tables))
        return [*values, *params, *map(_array_of, params), *map(_requires_grad, params)]

    def repeat(self, params: list[Parameter]) -> bool:
        """Take a step, or return false and leave that to the usual way."""
        found, first = self._contents(params), self._rules[0]
        if len(found) != len(self._expected) or not all(map(operator.is_, found, self._expected)):
            return False
        gradients = []
        for param in self._trained:
            if param._grad is None:
                param.zerograd()
            if type(param._grad) is not ndarray or not param._array.flags.writeable:
                return False
            gradients.append(apart(param._grad, param))
        if not (
            first._formula is self._formula
            and not is_patched(type(first))
            and jit.is_enabled()
            and self._sets.replace_last(gradients)
        ):
            return False
        for rule, place in zip(self._rules, self._places_of_t, strict=True):
            self._expected[place] = rule.t = rule.t + 1
        before_overwriting(self._trained)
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

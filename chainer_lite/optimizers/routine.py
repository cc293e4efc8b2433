"""Repeating the update of a small model without deciding again how to do it."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from numpy import ndarray

from chainer_lite.core.parameter import Parameter
from chainer_lite.kernels import jit
from chainer_lite.kernels.formulas.on_numba import SmallSets
from chainer_lite.optimizers.formula_rule import apart
from chainer_lite.optimizers.joint_update import is_patched, operands_if_one_call

_array_of = operator.attrgetter("_array")


class Routine:
    """One compiled call for all parameters. It holds while only gradients and numbers change."""

    def __init__(self, params: list[Parameter], sets: SmallSets) -> None:
        self._params, self._sets = params, sets
        self._rules = tuple([param.update_rule for param in params])
        self._formula = self._rules[0]._formula
        # All that the choice of this way has depended on is in these.
        self._tables = list(map(vars, params))
        for rule in self._rules:
            self._tables += vars(rule), vars(rule.hyperparam), rule._hooks._hooks, rule.state
        self._expected = self._contents(params)
        self._places_of_t = self._find_counts()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the optimizer has other arrays

    def _contents(self, params: list[Parameter]) -> list[Any]:
        values = itertools.chain.from_iterable(map(dict.values, self._tables))
        return [*values, *params, *map(_array_of, params)]

    def _find_counts(self) -> list[int]:
        """Where each rule's `t` is among the contents, which start with the tables."""
        keys = [(id(table), key) for table in self._tables for key in table]
        return [keys.index((id(vars(rule)), "t")) for rule in self._rules]

    def repeat(self, params: list[Parameter]) -> bool:
        """Take a step, or return false and leave that to the usual way."""
        gradients = []
        for param in params:
            if param._grad is None and param._array is not None:
                param.zerograd()
            if not (
                type(param._grad) is type(param._array) is ndarray and param._array.flags.writeable
            ):
                return False
            gradients.append(apart(param._grad, param))
        found, first = self._contents(params), self._rules[0]
        if not (
            len(found) == len(self._expected)
            and all(map(operator.is_, found, self._expected))
            and first._formula is self._formula
            and not is_patched(type(first))
            and jit.is_enabled()
            and self._sets.replace_last(gradients)
        ):
            return False
        for rule, place in zip(self._rules, self._places_of_t, strict=True):
            self._expected[place] = rule.t = rule.t + 1
        self._sets.overwrite(first._scalars())
        return True


def routine_for(params: list[Parameter]) -> Routine | None:
    """Call it after an update."""
    sets = operands_if_one_call(params)
    small = sets and params[0].update_rule._formula.small_sets(sets)
    return Routine(params, small) if small else None

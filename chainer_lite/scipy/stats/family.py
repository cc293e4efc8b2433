"""What a distribution must say of itself for its methods to have derivatives."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy.special.pointwise import Special, choose, log, quotient

REQUIRED = inspect.Parameter.empty


class Family(abc.ABC):
    """The formulas of one of SciPy's distributions. SciPy gives the values, so only the formulas'
    derivatives count, and a constant term may be left out."""

    point = "x"  # the name of the methods' first parameter
    parameters: Mapping[str, Any]  # the others, with their defaults
    freezing_options: Mapping[str, Any] = {}
    methods: Sequence[str]
    is_elementwise = True

    def completed(self, *arguments: Any) -> Sequence[Any]:
        """The point and the parameters, each as something that makes an array."""
        return arguments

    @abc.abstractmethod
    def formula(self, name: str, method: str, value: Variable, *operands: Variable) -> Variable:
        """A method of the point and the parameters, in float64. `value` is SciPy's result."""


def _log_power(power: Variable, x: Variable) -> Variable:
    # At x = 0 it is infinite for all nearby powers, and a mixture may give it the weight 0.
    return log(choose((x == 0) & (power != 0), 1, x))


log_power = Special(
    "log_power", "xlogy", (lambda y, p, x: _log_power(p, x), lambda y, p, x: quotient()(p, x))
)

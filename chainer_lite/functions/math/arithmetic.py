"""Arithmetic as functions."""

from __future__ import annotations

import functools
import operator

from chainer_lite.core.checks import any_input
from chainer_lite.core.errors import InvalidType
from chainer_lite.core.ops.arithmetic import Absolute
from chainer_lite.core.variable import Operand, Variable


def absolute(self: Operand) -> Variable:
    """`abs(x)`. The gradient at 0 is 0."""
    return Absolute().apply((self,))[0]


def add(*xs: Operand) -> Variable:
    """The sum of any number of inputs, which broadcast together."""
    if not xs:
        raise InvalidType("add: there are no inputs.")
    return functools.reduce(operator.add, xs[1:], any_input("add", "xs[0]", xs[0]))

"""Changing the dtype."""

from __future__ import annotations

from numpy.typing import DTypeLike

from chainer_lite.autograd.ops.shaping import cast_anew
from chainer_lite.autograd.variable import Operand, Variable


def cast(x: Operand, typ: DTypeLike) -> Variable:
    """Convert `x` to the dtype `typ`. Gradients pass only between float dtypes.

    The result is a new Variable. If `x` has that dtype already, the two share their array.
    """
    return cast_anew(x, typ)

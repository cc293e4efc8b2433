"""Adding up a 16-bit leaf's gradients over several backward passes, in float32.

`grad` has the leaf's dtype, in which a sum stops growing after a few hundred terms. So the exact
sum is kept beside that array for as long as it lives.
"""

from __future__ import annotations

import operator
import weakref

import numpy as np

from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.ops.arithmetic import Add
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT32
from chainer_lite.kernels.arrays import basic, selection
from chainer_lite.kernels.sparse.rows import RowSparse

_unrounded: dict[int, Array] = {}  # by the id of the rounded array


def rounds_when_added(total: Gradient, term: Gradient) -> bool:
    """Two sparse gradients are only joined, and a Variable's sum belongs in the graph."""
    are_sparse = isinstance(total, RowSparse) and isinstance(term, RowSparse)
    return not (are_sparse or isinstance(term, Variable))


def add_across_passes(total: Array, term: Array) -> Array:
    """Return a new array with `total + term`, as if no earlier sum had been rounded."""
    wide = basic.cast(total, FLOAT32)
    with np.errstate(over="ignore", invalid="ignore"):
        if (exact := _unrounded.get(id(total))) is not None:  # but the user may have written since
            is_current = basic.compare(operator.eq, basic.cast(exact, total.dtype), total)
            wide = selection.where(is_current, exact, wide)
        wide = Add().of(wide, basic.cast(term, FLOAT32))
        rounded = basic.cast(wide, total.dtype)
    _unrounded[id(rounded)] = wide
    weakref.finalize(rounded, _unrounded.pop, id(rounded), None)
    return rounded

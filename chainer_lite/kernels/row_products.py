"""Dot products of matching rows."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import widen
from chainer_lite.kernels.formulas import Term, formula


@formula
def _times(a: Term, b: Term) -> Term:
    return a * b


def row_dots(a: Array, b: Array) -> Array:
    """Sum `a * b` over the last axis, which keeps length 1, in the working dtype."""
    if isinstance(a, np.ndarray):
        return np.vecdot(widen(a), widen(b))[..., None]
    return _times.total((a, b), (), (a.ndim - 1,))[0]

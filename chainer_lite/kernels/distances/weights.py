"""The weights of a distance's coordinates."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.common.checks import may_read
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy", may_raise=True)
def signs(op: str, weights: Array, takes_zero: bool) -> Array:
    """1 where a weight counts, and otherwise 0. A negative one raises, or on a GPU gives NaN."""
    if not takes_zero and may_read(weights) and not weights.all():
        raise ValueError(f"{op}: a derivative by the weights needs them above 0, for this p.")
    if may_read(weights) and (weights < 0).any():
        raise ValueError(f"{op}: the weights must not be negative.")
    xp = array_module(weights)
    return xp.where(weights < 0, np.nan, xp.sign(weights))

"""Recursive filters."""

from __future__ import annotations

import numpy as np
import scipy.signal

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy", may_raise=True)
def lfilter(b: Array, a: Array, x: Array) -> Array:
    """Filter along the last axis. The arrays have as many axes, and the others broadcast."""
    if not a[..., 0].all():
        raise ValueError("lfilter: a[0] must not be 0.")
    filters = np.broadcast_shapes(b.shape[:-1], a.shape[:-1])
    shape = np.broadcast_shapes((*filters, 1), x.shape)
    b, a = (np.broadcast_to(c, filters + c.shape[-1:]) for c in (b, a))
    x, y = np.broadcast_to(x, shape), np.empty(shape, x.dtype)
    for index in np.ndindex(filters) if y.size else ():
        rows = tuple([at if n > 1 else slice(None) for at, n in zip(index, filters, strict=True)])
        y[rows] = scipy.signal.lfilter(b[index], a[index], x[rows])
    return y

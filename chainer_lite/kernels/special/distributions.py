"""The values of the distributions in `scipy.stats`."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.registry import PURE, kernel
from chainer_lite.kernels.special.pointwise import check_on_cpu


@kernel(PURE, "numpy", may_raise=True)
def values(distribution: str, method: str, allow_singular: bool, *arrays: Array) -> Array:
    """A method of a distribution. `allow_singular` only words the error for a singular matrix."""
    name = f"scipy.stats.{distribution}.{method}"
    for x in arrays:
        check_on_cpu(name, x)
    function: Any = getattr(getattr(importlib.import_module("scipy.stats"), distribution), method)
    try:
        return np.array(function(*arrays), order="C")
    except np.linalg.LinAlgError as error:
        if not allow_singular:
            raise
        raise np.linalg.LinAlgError(f"{name} has no derivative at a singular `cov`.") from error

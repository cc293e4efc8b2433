"""Hermitian eigenproblems by SciPy's drivers, each of which gives the vectors its own signs."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.linalg import decompositions
from chainer_lite.kernels.linalg.stacks import for_each_matrix
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy", may_raise=True)
def eigh(
    a: Array, lower: bool, driver: str | None, subset: tuple[int, int] | None
) -> tuple[Array, Array]:
    """All the values and vectors. Those in the subset have the signs that it alone would get."""
    if not isinstance(a, np.ndarray) or not a.size:
        return decompositions.eigh(a, lower)

    def decompose(a: Array) -> tuple[Array, Array]:
        w, v = scipy.linalg.eigh(a, lower=lower, driver=driver)
        if subset is not None:
            chosen = v[:, subset[0] : subset[1] + 1]
            own = scipy.linalg.eigh(a, lower=lower, driver=driver, subset_by_index=subset)[1]
            overlaps = (chosen.conj() * own).sum(0)
            chosen *= np.sign(overlaps) + (overlaps == 0)
        return w, v

    return for_each_matrix("eigh", decompose, a)  # type: ignore[no-any-return]

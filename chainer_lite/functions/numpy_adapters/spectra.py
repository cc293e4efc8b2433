"""The eigenvalues, singular values and norms of `numpy.linalg`."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.linalg.eigenvalues import eigh
from chainer_lite.functions.linalg.norms import norm
from chainer_lite.functions.linalg.singular_values import svd

# These have NumPy's parameters already.
for _function in (eigh, norm, svd):
    implements(getattr(np.linalg, _function.__name__))(_function)


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Variable, UPLO: str = "L") -> Variable:
    return eigh(a, UPLO).eigenvalues


@implements(np.linalg.svdvals)
def _svdvals(x: Variable) -> Any:
    return svd(x, compute_uv=False)

"""The eigenvalues, singular values and norms of `numpy.linalg`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axes
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.averaging import reduced_shape
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Axes
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.array.axes import moveaxis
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


@implements(np.linalg.vector_norm)
def _vector_norm(
    x: Variable, /, *, axis: Axes | None = None, keepdims: bool = False, ord: Any = 2
) -> Variable:
    axes = as_axes("vector_norm", axis, x.ndim)
    kept = reduced_shape(x.shape, axes, False)
    last = moveaxis(x, axes, tuple(range(len(kept), x.ndim)))
    vectors = reshape(last, (*kept, math.prod(last.shape[len(kept) :])))
    return reshape(norm(vectors, ord, -1), reduced_shape(x.shape, axes, keepdims))


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Variable, /, *, keepdims: bool = False, ord: Any = "fro") -> Variable:
    return norm(x, ord, (-2, -1), keepdims)


class _Condition(Elementwise):
    """`largest / smallest`, which is infinite for a singular matrix."""

    @staticmethod
    def value(largest: Expr, smallest: Expr) -> Expr:
        is_singular = m.equal(smallest, 0)
        return m.where(is_singular, math.inf, largest / m.where(is_singular, 1, smallest))


@implements(np.linalg.cond)
def _cond(x: Variable, p: Any = None) -> Variable:
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError(f"cond: x must have matrices with elements (x: {x.shape}).")
    if p is None or p in (2, -2):
        values: Variable = svd(x, compute_uv=False)
        ends = values[..., 0], values[..., -1]
        return _Condition().apply(ends[::-1] if p == -2 else ends)[0]
    inverse: Any = np.linalg.inv(x)
    return norm(x, p, (-2, -1)) * norm(inverse, p, (-2, -1))

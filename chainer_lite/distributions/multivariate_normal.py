"""The Gaussian of vectors."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.distributions.family import Family
from chainer_lite.distributions.normal import LOG_SQRT_2PI
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.array.selecting import diagonal
from chainer_lite.functions.linalg.linear_algebra import Triangle, solve_triangular
from chainer_lite.functions.math.exponential import log
from chainer_lite.kernels.registry import PURE, kernel


def _as_columns(
    function: Callable[[Variable, Variable], Variable], matrices: Variable, vectors: Variable
) -> Variable:
    """Apply a product or a solver to each vector. Vectors that share a matrix go in one call."""
    shared = max(vectors.ndim + 1 - matrices.ndim, 0)
    leading = vectors.shape[:shared]
    stacked = reshape(vectors, (math.prod(leading), *vectors.shape[shared:]))
    results = moveaxis(function(matrices, moveaxis(stacked, 0, -1)), -1, 0)
    return reshape(results, leading + results.shape[1:])


def _log_determinant(tril: Variable) -> Variable:
    return sum(log(abs(diagonal(tril, 0, -2, -1))), -1)


def _squared_distance(offset: Variable, tril: Variable) -> Variable:
    return sum(_as_columns(solve_triangular, tril, offset) ** 2, -1)


@kernel(PURE, "numpy", may_raise=True)
def _check_lower(scale_tril: Array) -> None:
    if np.triu(scale_tril, 1).any():
        raise InvalidType(
            "MultivariateNormal: scale_tril is not zero above its diagonal. For a covariance "
            "matrix, pass np.linalg.cholesky(cov). For an upper factor, such as SciPy's "
            "cholesky returns, pass its transpose. To ignore those elements, use np.tril."
        )


class MultivariateNormal(Family):
    """The Gaussian with mean `loc`, (..., d), and covariance `scale_tril @ scale_tril.T`.

    `scale_tril` is (..., d, d). Of a Variable, which may be a freely learned matrix, only the lower
    triangle is read. A NumPy array must be zero above its diagonal. Samples pass gradients to both
    parameters.
    """

    _param_names = ("loc", "scale_tril")
    _support = "real"

    def __init__(self, loc: Operand, *, scale_tril: Operand) -> None:
        self.loc, self.scale_tril = self._adopt((1, 2), loc=loc, scale_tril=scale_tril)
        self.d = self.loc.shape[-1]
        if self.scale_tril.shape[-2:] != (self.d, self.d):
            raise InvalidType(
                "MultivariateNormal: loc must have shape (..., d) and scale_tril (..., d, d) "
                f"(loc: {self.loc.shape}, scale_tril: {self.scale_tril.shape})."
            )
        is_plain = not isinstance(scale_tril, Variable) or (
            scale_tril._stands_for_array and not scale_tril.requires_grad
        )
        if is_plain and self.xp is np:
            without_gradient(_check_lower, scale_tril, lift=stackwise)

    @property
    def event_shape(self) -> Shape:
        return (self.d,)

    def _operands(self) -> tuple[Variable, ...]:
        loc, matrix = super()._operands()
        return loc, Triangle(lower=True).apply((matrix,))[0]

    def _mean(self, loc: Variable, _: Variable) -> Variable:
        return loc

    def _variance(self, _: Variable, tril: Variable) -> Variable:
        return sum(tril**2, -1)

    def _covariance(self, _: Variable, tril: Variable) -> Variable:
        return matmul(tril, tril, transb=True)

    def _entropy(self, _: Variable, tril: Variable) -> Variable:
        return _log_determinant(tril) + self.d * (LOG_SQRT_2PI + 0.5)

    def _log_prob(self, x: Variable, loc: Variable, tril: Variable) -> Variable:
        return (
            -_squared_distance(x - loc, tril) / 2 - _log_determinant(tril) - self.d * LOG_SQRT_2PI
        )

    def _sample(self, shape: Shape, loc: Variable, tril: Variable) -> Variable:
        return loc + _as_columns(matmul, tril, self._noise("standard_normal", shape))

    def _kl(self, other: MultivariateNormal) -> Variable:
        (loc1, tril1), (loc2, tril2) = self._operands(), other._operands()
        trace = sum(solve_triangular(tril2, tril1) ** 2, (-2, -1))
        spread = trace + _squared_distance(loc1 - loc2, tril2) - self.d
        return spread / 2 + _log_determinant(tril2) - _log_determinant(tril1)

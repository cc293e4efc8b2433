"""What the derivatives of `eigh`, `svd` and `qr` share."""

from __future__ import annotations

from chainer_lite.autograd.batching.constants import stackwise, stop_gradient, without_gradient
from chainer_lite.autograd.op import exempt
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.configuration import config
from chainer_lite.functions.linalg.matrices import (
    MatrixOp,
    transposed,
)
from chainer_lite.kernels.linalg import degeneracy


class Factorization(MatrixOp):
    """An op with a derivative only for some uses of its outputs, which `vjp` tells apart."""

    _needs_cotangents = _has_singular_points = True
    jvp = exempt("whether a derivative exists depends on the gradients of the outputs")


def without_spare_columns(
    op: str, basis: Variable, gradient: Variable | None, count: int, precision: float
) -> tuple[Variable, Variable | None]:
    """The first columns of an orthogonal matrix, and a gradient that stands for all of them.

    The spare columns only complete the basis, so they move as far as they must to stay at right
    angles to the others.
    """
    if basis.shape[-1] == count:
        return basis, gradient
    kept, spare = basis[..., :count], basis[..., count:]
    if gradient is None:
        return kept, None
    pull = conj(transposed(gradient[..., count:]))
    pulled = gradient[..., :count] - spare @ (pull @ kept)
    if config._is_probing:  # this gradient is arbitrary, and the loss's own is checked
        return kept, pulled
    overlap = as_variable(stop_gradient(pull)) @ stop_gradient(spare)
    weights = without_gradient(
        degeneracy.spare_weights, op, overlap, gradient, precision, lift=stackwise
    )
    return kept, pulled * weights

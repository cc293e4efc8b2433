"""Penalties on features that vary together."""

from __future__ import annotations

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.checks import check_choice, check_ndim, check_same_dtype, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.products import matmul
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import DType
from chainer_lite.functions.loss.totals import total, widened
from chainer_lite.functions.math.exponential import square
from chainer_lite.kernels.losses import loss_masks


def _features(op: str, name: str, value: Operand) -> Variable:
    x = in_float32(float_input(op, name, value))
    check_ndim(op, name, x, 2, "(batch, features)")
    return x


def _centred(x: Variable) -> Variable:
    (x,) = widened(x)
    return x - total(x, x.dtype, len(x), axis=0)


def _covariance(y: Variable, z: Variable) -> Variable:
    return matmul(y, z, transa=True) / max(len(y), 1)


def _penalty(op: str, covariance: Variable, dtype: DType, reduce: str) -> Variable:
    check_choice(op, "reduce", reduce, "half_squared_sum", "no")
    return cast(covariance, dtype) if reduce == "no" else total(square(covariance), dtype, 2)


def cross_covariance(y: Operand, z: Operand, reduce: str = "half_squared_sum") -> Variable:
    """Half the sum of the squared covariances between the columns of y and those of z.

    Both are (batch, features). `reduce='no'` gives the matrix of covariances, which divide by the
    batch size (Cheung et al. 2014).
    """
    op = "cross_covariance"
    y, z = _features(op, "y", y), _features(op, "z", z)
    check_same_dtype(op, y=y, z=z)
    if len(y) != len(z):
        raise InvalidType(f"{op}: the batch sizes differ (y: {y.shape}, z: {z.shape}).")
    return _penalty(op, _covariance(_centred(y), _centred(z)), y.dtype, reduce)


def decov(h: Operand, reduce: str = "half_squared_sum") -> Variable:
    """Half the sum of the squared covariances between different columns of h, (batch, features).

    `reduce='no'` gives the matrix of covariances, with a diagonal of zeros (Cogswell et al. 2015).
    """
    h = _features("decov", "h", h)
    centred = _centred(h)
    covariance = _covariance(centred, centred)
    with h.device.create_context():
        mask = loss_masks.off_diagonal(underlying_array(covariance))
    return _penalty("decov", covariance * mask, h.dtype, reduce)

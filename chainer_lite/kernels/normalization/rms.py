"""Dividing each row by its root mean square. gamma and the row's factor have the working dtype."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import upcast
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.common.checks import check_fit
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.formula import formula
from chainer_lite.kernels.normalization import rows_on_cupy
from chainer_lite.kernels.reductions.norms import row_dots
from chainer_lite.kernels.registry import PURE, kernel

_numba = jit.back_end(__package__, "rms_on_numba")
_COST = 32  # of an element in NumPy, in additions. Short rows pay for its many calls too.


def _is_for_numba(x: Array) -> bool:
    return jit.is_worthwhile(x.size * _COST, x.dtype)


@formula
def _inverse_rms(squares: Expr, *, units: Expr, eps: Expr) -> Expr:
    return m.rsqrt(squares / units + eps)


@formula
def _gamma_gradient(gy: Expr, x: Expr, inverse_rms: Expr) -> Expr:
    return gy * (x * inverse_rms)


@kernel(PURE, "numpy numba cupy", plan="rms_on_numba.normalize")
def normalize(x: Array, gamma: Array, eps: float) -> tuple[Array, Array | None]:
    """Return the result, and the inverse of each row's root mean square."""
    if x.size == 0:
        return x.copy(), None
    if not isinstance(x, np.ndarray):
        y, _, inverse_rms = rows_on_cupy.normalize(x, gamma, None, eps)
        return y, inverse_rms
    if _is_for_numba(x) and (results := _numba().normalize.run((x, gamma), eps)):
        return results
    wide = upcast(x)
    (inverse_rms,) = _inverse_rms.evaluate((row_dots(wide, wide),), (float(gamma.size), eps))
    y = wide * inverse_rms
    y *= gamma
    return y.astype(x.dtype, copy=False), inverse_rms


def _gradients_on_numpy(gy: Array, x: Array, gamma: Array, inverse_rms: Array) -> tuple[Array, ...]:
    unit = x * inverse_rms
    gx = gy * unit
    ggamma = gx.reshape(-1, gamma.size).sum(0)
    np.multiply(gy, gamma, out=gx)
    unit *= row_dots(gx, unit) / gamma.size
    gx -= unit
    gx *= inverse_rms
    return gx, ggamma


def _gradients_on_cupy(gy: Array, x: Array, gamma: Array, inverse_rms: Array) -> tuple[Array, ...]:
    (ggamma,) = _gamma_gradient.total((gy, x, inverse_rms), (), tuple(range(x.ndim - 1)))
    return rows_on_cupy.input_gradient(gy, x, gamma, None, inverse_rms), ggamma.ravel()


@kernel(PURE, "numpy numba cupy", plan="rms_on_numba.gradients")
def gradients(gy: Array, x: Array, gamma: Array, inverse_rms: Array | None) -> tuple[Array, ...]:
    """The gradients of x and gamma."""
    if inverse_rms is None:  # x is empty
        return x.copy(), array_module(x).zeros_like(gamma)
    if not isinstance(x, np.ndarray):
        return _gradients_on_cupy(gy, x, gamma, inverse_rms)
    check_fit("normalization", x, gy.shape)
    check_fit("normalization", inverse_rms, (*x.shape[:-1], 1))
    check_fit("normalization", gamma, x.shape[-1:])
    if _is_for_numba(x) and (results := _numba().gradients.run((gy, x, gamma, inverse_rms))):
        return results
    gx, ggamma = _gradients_on_numpy(upcast(gy), upcast(x), gamma, inverse_rms)
    return gx.astype(x.dtype, copy=False), ggamma

"""The special functions that a formula may call: SciPy's on the CPU, CUDA's and CuPy's on a GPU."""

from __future__ import annotations

import dataclasses
import functools
import math

from chainer_lite.formulas import erfcx_derivatives
from chainer_lite.formulas import primitives as m
from chainer_lite.formulas.erfcx_derivatives import ERF_SLOPE_AT_ZERO
from chainer_lite.formulas.expressions import Expr, Partial, Primitive

_SCIPY = "import scipy.special\n"
_CUPY_GAMMA_FAMILY = """
#include <cupy/complex.cuh>
#include <cupy/xsf/digamma.h>

__device__ double polygamma(double n, double x) {
    if (n == 0) return xsf::digamma(x);
    return (fmod(n, 2.0) == 0 ? -1 : 1) * tgamma(n + 1) * xsf::cephes::zeta(n + 1, x);
}
"""
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def _function(scipy: str, cuda: str, partial: Partial, in_vector_math: bool = False) -> Primitive:
    primitive = m.function(f"scipy.special.{scipy}", cuda, partial)
    numba = primitive.numba if in_vector_math else None
    return dataclasses.replace(primitive, numba=numba, numpy_preamble=_SCIPY)


def _bell(x: Expr, rate: float) -> Expr:
    # Beyond 40 this is 0 in any dtype. Clipping there keeps the square and its derivative finite.
    x = m.clip(x, -40, 40)
    return m.exp(-rate * x * x)


# `_bell(x, 0.5)` for an x that is already clipped. Compiled, it shares its work with `ndtr`.
bell = Primitive(
    "np.exp(-0.5 * {0} * {0})",
    "exp(W(-0.5) * {0} * {0})",
    "bell({0})",
    (lambda t, y, x: -t * x * y,),
)


def _normal_density(x: Expr) -> Expr:
    return _NORMAL_PEAK * _bell(x, 0.5)


def erfinv_slope(y: Expr) -> Expr:
    return m.exp(y * y) / ERF_SLOPE_AT_ZERO


def erfcinv_slope(y: Expr) -> Expr:
    return -erfinv_slope(y)


def ndtri_slope(y: Expr) -> Expr:
    return m.exp(0.5 * y * y) / _NORMAL_PEAK


@functools.cache
def _erfcx_derivative(order: int) -> Primitive:
    return Primitive(
        f"erfcx_derivative({order}, {{0}})",
        f"W(erfcx_derivative({order}, {{0}}))",
        None,
        (lambda t, y, x: t * _erfcx_derivative(order + 1)(x),),
        numpy_preamble=f"from {erfcx_derivatives.__name__} import erfcx_derivative\n",
        cuda_preamble=erfcx_derivatives.CUDA_SOURCE,
    )


def _log_ndtr_slope(x: Expr) -> Expr:
    # On the left, density and probability both underflow. erfcx has their common factor removed.
    left = 2 * _NORMAL_PEAK / erfcx(m.minimum(x, 0) * -math.sqrt(0.5))
    return m.where(x < 0, left, _normal_density(x) / ndtr(m.maximum(x, 0)))


erf = _function(
    "erf", "erf", lambda t, y, x: t * ERF_SLOPE_AT_ZERO * _bell(x, 1), in_vector_math=True
)
erfc = _function(
    "erfc", "erfc", lambda t, y, x: t * -ERF_SLOPE_AT_ZERO * _bell(x, 1), in_vector_math=True
)
erfcx = _function("erfcx", "erfcx", lambda t, y, x: t * _erfcx_derivative(1)(x))
erfinv = _function("erfinv", "erfinv", lambda t, y, x: t * erfinv_slope(y))
erfcinv = _function("erfcinv", "erfcinv", lambda t, y, x: t * erfcinv_slope(y))
ndtr = _function("ndtr", "normcdf", lambda t, y, x: t * _normal_density(x), in_vector_math=True)
ndtri = _function("ndtri", "normcdfinv", lambda t, y, x: t * ndtri_slope(y))
log_ndtr = Primitive(
    "scipy.special.log_ndtr({0})",
    f"({{0}} < 0 ? log(erfcx({{0}} * W({-math.sqrt(0.5)})) / 2) - {{0}} / 2 * {{0}}"
    " : log1p(-normcdf(-{0})))",
    None,
    (lambda t, y, x: t * _log_ndtr_slope(x),),
    numpy_preamble=_SCIPY,
)


def _gamma_family(numpy: str, cuda: str, *partials: Partial) -> Primitive:
    return Primitive(
        numpy, cuda, None, partials, numpy_preamble=_SCIPY, cuda_preamble=_CUPY_GAMMA_FAMILY
    )


lgamma = _function("gammaln", "lgamma", lambda t, y, x: t * digamma(x), in_vector_math=True)
digamma: Primitive = _gamma_family(
    "scipy.special.digamma({0})", "W(polygamma(0, {0}))", lambda t, y, x: t * polygamma(1, x)
)
# It computes in float64, because n! overflows float32 long before the result does.
polygamma: Primitive = _gamma_family(
    "scipy.special.polygamma(np.float64({0}), {1}).astype({1}.dtype)",
    "W(polygamma({0}, {1}))",
    None,
    lambda t, y, n, x: t * polygamma(n + 1, x),
)
# Only `q` has a derivative here. A caller must refuse an `s` that needs one.
zeta: Primitive = _gamma_family(
    "scipy.special.zeta({0}, {1})",
    "W(xsf::cephes::zeta({0}, {1}))",
    None,
    lambda t, y, s, q: -t * s * zeta(s + 1, q),
)

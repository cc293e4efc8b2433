"""`scipy.interpolate`, with derivatives by the data, the knots and the points of evaluation."""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.interpolate._b_splines import BSpline, make_interp_spline
from chainer_lite.scipy.interpolate._cubics import (
    Akima1DInterpolator,
    CubicHermiteSpline,
    CubicSpline,
    PchipInterpolator,
    pchip_interpolate,
)
from chainer_lite.scipy.interpolate._grids import RegularGridInterpolator
from chainer_lite.scipy.interpolate._piecewise import PPoly
from chainer_lite.scipy.interpolate._tables import interp1d

__getattr__, __dir__ = _mirror(globals())

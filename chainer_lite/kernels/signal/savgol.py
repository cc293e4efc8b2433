"""The constants of Savitzky and Golay's filter, for samples that are 1 apart."""

from __future__ import annotations

import numpy as np
import scipy.signal
from numpy.polynomial import legendre

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy", may_raise=True)
def weights(window: int, degree: int, deriv: int) -> Array:
    """What a window is correlated with."""
    return np.array(scipy.signal.savgol_coeffs(window, degree, deriv)[::-1], float)


@kernel(PURE, "numpy")
def fit_and_slopes(window: int, degree: int, deriv: int) -> tuple[Array, Array]:
    """The matrix from a window to its polynomial, and that from there to a derivative's values."""
    points = np.linspace(-1, 1, window)
    fit = np.linalg.pinv(legendre.legvander(points, degree)).T
    derived = legendre.legder(np.eye(degree + 1), deriv, 2 / (window - 1))
    return fit.copy(), np.ascontiguousarray(legendre.legval(points, derived))

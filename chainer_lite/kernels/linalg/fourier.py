"""The discrete Fourier transform."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def transform(real: Array, imag: Array, inverse: bool, divided: bool) -> tuple[Array, Array]:
    """Transform along the last axis, and divide by its length if asked to."""
    if real.size == 0:
        return real.copy(), imag.copy()
    xp = array_module(real)
    x = xp.empty(real.shape, np.complex128 if real.itemsize == 8 else np.complex64)
    x.real, x.imag = real, imag
    norm = "backward" if inverse == divided else "forward"  # names the direction that divides
    y = (xp.fft.ifft if inverse else xp.fft.fft)(x, norm=norm)
    return y.real.astype(real.dtype), y.imag.astype(real.dtype)

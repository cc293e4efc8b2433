"""The discrete Fourier transform."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.backends.dtypes import real_dtype
from chainer_lite.kernels.registry import PURE, kernel


@kernel(PURE, "numpy cupy")
def transform_parts(real: Array, imag: Array, inverse: bool, divided: bool) -> tuple[Array, Array]:
    """Transform along the last axis, and divide by its length if asked to."""
    if real.size == 0:
        return real.copy(), imag.copy()
    xp = array_module(real)
    x = xp.empty(real.shape, np.complex128 if real.itemsize == 8 else np.complex64)
    x.real, x.imag = real, imag
    norm = "backward" if inverse == divided else "forward"  # names the direction that divides
    y = (xp.fft.ifft if inverse else xp.fft.fft)(x, norm=norm)
    return y.real.astype(real.dtype), y.imag.astype(real.dtype)


class Transform(NamedTuple):
    """A transform along one axis. Its transpose has the same settings."""

    axis: int  # counted from the end
    length: int  # of the signal, which has `length // 2 + 1` bins if it is real
    inverse: bool  # whether the exponent is positive
    norm: str
    by_scipy: bool  # and not by NumPy
    workers: int | None  # SciPy's threads

    def run(self, forward: str, inverse: str, x: Array) -> Array:
        library: Any = array_module(x).fft
        options = {"n": self.length, "axis": self.axis, "norm": self.norm}
        if x.size == 0:  # cuFFT makes no plan for an empty stack
            empty = np.empty(x.shape, x.dtype)
            y = getattr(np.fft, inverse if self.inverse else forward)(empty, **options)
            return array_module(x).asarray(y)
        if self.by_scipy and type(x) is np.ndarray:
            library = importlib.import_module("scipy.fft")
            options["workers"] = self.workers
        return getattr(library, inverse if self.inverse else forward)(x, **options)

    def bins(self, positions: int | slice) -> tuple[Any, ...]:
        return (..., positions, *[slice(None)] * (-1 - self.axis))

    def paired_bins(self) -> tuple[Any, ...]:
        """The bins of a real signal that also stand for their mirror images."""
        return self.bins(slice(1, (self.length + 1) // 2))


@kernel(PURE, "numpy cupy")
def complex_to_complex(z: Array, transform: Transform) -> Array:
    return transform.run("fft", "ifft", z)


@kernel(PURE, "numpy cupy")
def real_to_complex(x: Array, transform: Transform, doubled: bool) -> Array:
    z = transform.run("rfft", "ihfft", x)
    if doubled:
        z[transform.paired_bins()] *= 2
    return z


@kernel(PURE, "numpy cupy")
def complex_to_real(z: Array, transform: Transform, doubled: bool) -> Array:
    if not doubled or type(z) is not np.ndarray:
        z = z.copy()
        # cuFFT's result is undefined unless the bins that are their own mirror images are real.
        z.imag[transform.bins(0)] = 0
        if transform.length % 2 == 0:
            z.imag[transform.bins(-1)] = 0
        if not doubled:
            z[transform.paired_bins()] *= 0.5
    return transform.run("hfft", "irfft", z).astype(real_dtype(z.dtype), copy=False)

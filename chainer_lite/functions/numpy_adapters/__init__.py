"""NumPy's functions for Variables. Importing this fills the registry in `numpy_dispatch`."""

from chainer_lite.functions.numpy_adapters import (
    calculus,
    complex_numbers,
    emath,
    fourier,
    joining,
    linalg,
    no_gradient,
    polynomials,
    products,
    rearranging,
    reductions,
    scans,
    selecting,
    shapes,
    spacing,
    spectra,
    statistics,
    ufuncs,
)

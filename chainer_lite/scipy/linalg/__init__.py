"""`scipy.linalg` with derivatives. A function that reads one triangle has the derivative by that.

The `overwrite_*` arguments are inert, as SciPy allows: no argument is ever written to.
"""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.linalg import (
    banded,
    factors,
    matrix_equations,
    matrix_functions,
    spectra,
    structured,
    systems,
    tridiagonal,
)

__getattr__, __dir__ = _mirror(globals())

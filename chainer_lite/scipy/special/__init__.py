"""`scipy.special` with derivatives. SciPy's own ufuncs find these rules too."""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.special import (
    bessel,
    gamma_family,
    hypergeometric,
    incomplete,
    logarithms,
    losses,
)

__getattr__, __dir__ = _mirror(globals())

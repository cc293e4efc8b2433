"""`scipy.signal` with derivatives: convolutions, correlations and linear filters."""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.signal import convolutions, filters, smoothing

__getattr__, __dir__ = _mirror(globals())

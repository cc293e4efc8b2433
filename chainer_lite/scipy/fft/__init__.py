"""`scipy.fft` with derivatives: the Fourier, cosine and sine transforms, and their helpers.

`overwrite_x` is inert: the input is never changed.
"""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.fft import cosines, fourier

__getattr__, __dir__ = _mirror(globals())

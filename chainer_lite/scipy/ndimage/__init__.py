"""`scipy.ndimage` with derivatives: the linear filters."""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.ndimage import linear_filters

__getattr__, __dir__ = _mirror(globals())

"""`scipy.spatial.distance` with derivatives: `cdist`, `pdist` and `squareform`."""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.spatial.distance import condensed, metrics

__getattr__, __dir__ = _mirror(globals())

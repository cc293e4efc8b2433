"""`scipy.spatial`, of which the k-d trees, `distance` and `transform` take traced values."""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.spatial._trees import KDTree, cKDTree

__getattr__, __dir__ = _mirror(globals())

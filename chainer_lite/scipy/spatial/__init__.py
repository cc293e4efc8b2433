"""`scipy.spatial`, of which `distance` has derivatives."""

from chainer_lite.numpy._modules import mirror as _mirror

__getattr__, __dir__ = _mirror(globals())

"""`scipy.spatial.transform`, in which `Rotation` has derivatives."""

from chainer_lite.numpy._modules import mirror as _mirror
from chainer_lite.scipy.spatial.transform._rotations import Rotation, Slerp

__getattr__, __dir__ = _mirror(globals())

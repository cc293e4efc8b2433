"""`scipy.sparse.csgraph`, for matrices that have no derivative."""

from chainer_lite.scipy.sparse.building import sparse_mirror as _mirror

__getattr__, __dir__ = _mirror(globals())

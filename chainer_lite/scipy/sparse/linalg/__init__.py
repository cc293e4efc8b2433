"""`scipy.sparse.linalg`, whose direct solvers have derivatives for both A and b."""

from chainer_lite.scipy.sparse.building import sparse_mirror as _mirror
from chainer_lite.scipy.sparse.linalg.direct import factorized as factorized
from chainer_lite.scipy.sparse.linalg.direct import splu as splu
from chainer_lite.scipy.sparse.linalg.direct import spsolve as spsolve

__getattr__, __dir__ = _mirror(globals())

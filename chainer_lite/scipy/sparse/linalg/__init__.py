"""`scipy.sparse.linalg`, with derivatives of the direct solvers for the matrix and the right side."""

from chainer_lite.scipy.sparse.building import sparse_mirror as _mirror
from chainer_lite.scipy.sparse.linalg.direct import factorized as factorized
from chainer_lite.scipy.sparse.linalg.direct import splu as splu
from chainer_lite.scipy.sparse.linalg.direct import spsolve as spsolve

__getattr__, __dir__ = _mirror(globals())

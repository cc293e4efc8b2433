"""`scipy.optimize`, in which the root finders, two minimizers and `nnls` have derivatives.

A root is differentiated by `args` and by all that the function closes over, and not by the
starting guess or the bracket. The derivative raises unless the result is a simple root.
"""

from chainer_lite.scipy._callbacks.refusals import mirror_of_solvers as _mirror
from chainer_lite.scipy.optimize import nonnegative
from chainer_lite.scipy.optimize.minimizers import minimize, minimize_scalar
from chainer_lite.scipy.optimize.root_finders import (
    bisect,
    brenth,
    brentq,
    fixed_point,
    fsolve,
    newton,
    ridder,
    root,
    root_scalar,
    toms748,
)

__getattr__, __dir__ = _mirror(globals())

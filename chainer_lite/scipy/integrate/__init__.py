"""`scipy.integrate`, in which initial value problems and integrals have derivatives.

They are differentiated by the start, the times or limits, `args`, and all that the function closes
over. A derivative is that of the exact solution at the times that are returned, to about the
tolerance that was asked for. A loss is computed from SciPy's values, so it has their error too.
"""

from chainer_lite.scipy._callbacks.refusals import mirror_of_solvers as _mirror
from chainer_lite.scipy.integrate import _samples
from chainer_lite.scipy.integrate._initial_values import odeint, solve_ivp
from chainer_lite.scipy.integrate._quadrature import quad

__getattr__, __dir__ = _mirror(globals())

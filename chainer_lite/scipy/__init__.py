"""SciPy with derivatives: the same submodules, names and signatures.

SciPy computes the values. On plain arrays outside a transform, each function calls SciPy's own.
One that has no rule raises an error when it is given a traced value.
"""

__capture__ = "trusted"

from chainer_lite.numpy._modules import mirror as _mirror

__getattr__, __dir__ = _mirror(globals())

"""`numpy.linalg`, on matrices and stacks of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_integer, float_input
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.shaping import broadcast_to
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.array.joining import separate, stack
from chainer_lite.functions.linalg.determinant import Det
from chainer_lite.functions.linalg.linear_algebra import Inv, cholesky
from chainer_lite.functions.linalg.qr import qr
from chainer_lite.functions.linalg.solving import slogdet, solve
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.functions.operands import apply_widely

# These have NumPy's parameters already.
for _function in (qr, slogdet):
    implements(getattr(np.linalg, _function.__name__))(_function)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Variable:
    return solve(*together(a, b))


def _square(op: str, a: Variable) -> Variable:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"{op}: a must be (..., n, n), but has shape {a.shape}.")
    return float_input(op, "a", a)


@implements(np.linalg.inv)
def _inv(a: Variable) -> Variable:
    return apply_widely(Inv(), _square("inv", a))


@implements(np.linalg.det)
def _det(a: Variable) -> Variable:
    return apply_widely(Det(), _square("det", a))


@implements(np.linalg.cholesky)
def _cholesky(a: Variable, *, upper: bool = False) -> Variable:
    if upper:
        return _cholesky(_square("cholesky", a).mT).mT
    if _square("cholesky", a).ndim == 2:
        return cholesky(a)
    return stack([_cholesky(matrices) for matrices in separate(a)]) if a.size else a.copy()


@implements(np.linalg.matrix_power)
def _matrix_power(a: Variable, n: int) -> Variable:
    a, n = _square("matrix_power", a), as_integer("matrix_power", "n", n)
    if n < 0:
        a, n = _inv(a), -n
    if n == 0:
        with a.device.create_context():
            return broadcast_to(a.xp.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()
    y = a
    for bit in f"{n:b}"[1:]:
        y = y @ y @ a if bit == "1" else y @ y
    return y

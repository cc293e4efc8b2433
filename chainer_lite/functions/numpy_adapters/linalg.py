"""`numpy.linalg`, on matrices and stacks of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_integer, inexact_input
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.shaping import broadcast_to, reshape
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.functions.array.axes import moveaxis
from chainer_lite.functions.linalg.determinant import Det
from chainer_lite.functions.linalg.eigenpairs import EigResult, eig
from chainer_lite.functions.linalg.least_squares import least_squares, pseudoinverse
from chainer_lite.functions.linalg.linear_algebra import Inv, cholesky_of_triangle, mirrored
from chainer_lite.functions.linalg.qr import qr
from chainer_lite.functions.linalg.solving import slogdet, solve
from chainer_lite.functions.numpy_adapters.operands import for_linalg
from chainer_lite.functions.operands import apply_widely
from chainer_lite.kernels.linalg import least_squares as least_squares_kernels

# These have NumPy's parameters already.
for _function in (qr, slogdet):
    implements(getattr(np.linalg, _function.__name__))(_function)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Variable:
    return solve(*for_linalg(a, b))


def _square(op: str, a: Variable) -> Variable:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"{op}: a must be (..., n, n), but has shape {a.shape}.")
    return inexact_input(op, "a", a)


@implements(np.linalg.inv)
def _inv(a: Variable) -> Variable:
    return apply_widely(Inv(), _square("inv", a))


@implements(np.linalg.det)
def _det(a: Variable) -> Variable:
    return apply_widely(Det(), _square("det", a))


@implements(np.linalg.cholesky)
def _cholesky(a: Variable, *, upper: bool = False) -> Variable:
    return cholesky_of_triangle(_square("cholesky", a), lower=not upper)


@implements(np.linalg.eig)
def _eig(a: Variable) -> EigResult:
    return eig(_square("eig", a))


@implements(np.linalg.eigvals)
def _eigvals(a: Variable) -> Variable:
    return eig(_square("eigvals", a)).eigenvalues


@implements(np.linalg.pinv)
def _pinv(a: Variable, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Variable:
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"pinv: a must be (..., m, n), but has shape {a.shape}.")
    if rcond is not None and rtol is not ...:
        raise ValueError("pinv: give either `rcond` or `rtol`, but not both.")
    if rcond is None:
        rcond = 1e-15 if rtol is ... else rtol
    if rcond is None:
        rcond = max(a.shape[-2:]) * epsilon(a.dtype)
    a = mirrored(_square("pinv", a), lower=True) if hermitian else a
    return pseudoinverse(a, rtol=rcond)[0]


@implements(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Variable, ...]:
    return least_squares(least_squares_kernels.by_numpy, *for_linalg(a, b), rcond)


@implements(np.linalg.tensorinv)
def _tensorinv(a: Variable, ind: int = 2) -> Variable:
    if as_integer("tensorinv", "ind", ind) <= 0:
        raise ValueError(f"tensorinv: ind must be positive, but is {ind}.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    matrix = _square("tensorinv", reshape(a, (math.prod(rows), math.prod(columns))))
    return reshape(_inv(matrix), columns + rows)


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Variable:
    a, b = for_linalg(a, b)
    if axes is not None:
        a = moveaxis(a, tuple(axes), tuple(range(-len(axes), 0)))
    shape = a.shape[b.ndim :]
    if not b.size == math.prod(shape) == math.prod(a.shape[: b.ndim]):
        raise np.linalg.LinAlgError(
            "tensorsolve: the leading and the other axes of a must each hold as many elements as "
            f"b (a: {a.shape}, b: {b.shape})."
        )
    return reshape(solve(reshape(a, (b.size, b.size)), reshape(b, b.size)), shape)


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

"""The eigenvalues and eigenvectors of matrices that need not be Hermitian."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from chainer_lite.autograd.batched import underlying_array
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.op import Gradients, Wanted, exempt
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.complex_parts import conj, imag, real
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.probing import RefuseDerivative
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import is_complex, working_dtype
from chainer_lite.configuration import config
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.linalg.linear_algebra import Solve
from chainer_lite.functions.linalg.matrices import MatrixOp, projected, transposed
from chainer_lite.kernels.linalg import degeneracy
from chainer_lite.kernels.linalg import eigenpairs as kernels

_TOO_NEAR = (
    "eig: two eigenvalues are too near for a second derivative by their vectors. Use expm, sqrtm "
    "or logm for a function of a matrix."
)


class Eig(MatrixOp):
    by_scipy: bool
    _retained_inputs, _retained_outputs = (0,), (0, 1)
    _needs_cotangents = True
    jvp = exempt("whether a derivative exists depends on the gradients of the outputs")

    def compute(self, a: Array) -> tuple[Array, Array]:
        return kernels.eig(a, self.by_scipy)

    def vjp(
        self, wanted: Wanted, gw: Variable | None, gv: Variable | None, *retained: Variable
    ) -> Gradients:
        a, w, v = retained
        if a.size == 0:
            return (zeros(a.shape, a),)
        gw = None if gw is None else gw[..., None, :]
        given = [g for g in (gw, gv) if g is not None]
        is_distinct = without_gradient(kernels.distinct_pairs, a, w, v, *given, lift=stackwise)
        identity = as_variable(degeneracy.identity_like(underlying_array(v)))
        inner = None if gw is None else gw * identity
        if gv is not None:
            gaps = where(is_distinct, w[..., None, :] - w[..., None], identity + 1)
            turns = transposed(v) @ _before_normalizing(gv, v) / gaps
            inner = sum_of(inner, turns * cast(as_variable(is_distinct), v.dtype))
        assert inner is not None
        ga = projected(Solve(transposed=True).of(v, inner @ transposed(v)), a.dtype)
        if gv is not None and config.enable_backprop:
            is_near = as_variable(without_gradient(kernels.nearly_repeats, w, gv, lift=stackwise))
            ga = RefuseDerivative(np.linalg.LinAlgError, _TOO_NEAR).of(ga, a, is_near)
        return (ga,)


def _before_normalizing(gv: Variable, v: Variable) -> Variable:
    """The gradient by vectors that are then given length 1 and a real largest element."""
    along = (gv * v).sum(-2, keepdims=True)
    gv = gv - conj(v) * real(along)
    if not is_complex(v.dtype):
        return gv
    mask = as_variable(without_gradient(kernels.real_elements, v, lift=stackwise))
    return gv - mask * (imag(along) / (real(v) * mask).sum(-2, keepdims=True)) * 1j


class EigResult(NamedTuple):
    """What `eig` returns."""

    eigenvalues: Variable
    eigenvectors: Variable


def eig(a: Variable, by_scipy: bool = False) -> EigResult:
    """The eigenvalues and right eigenvectors of matrices, (..., n, n), as LAPACK scales them.

    A derivative that depends on a repeated eigenvalue raises `numpy.linalg.LinAlgError`.
    """
    return EigResult(*Eig(by_scipy).apply((cast(a, working_dtype(a.dtype)),)))

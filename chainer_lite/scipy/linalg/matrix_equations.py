"""The equations of Sylvester and Lyapunov. Their derivatives use the same Schur forms again."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.shaping import SumTo, aligned, cast
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.linalg.linear_algebra import Inv, Solve
from chainer_lite.functions.linalg.matrices import MatrixOp, adjoint
from chainer_lite.functions.numpy_adapters.operands import with_ndim
from chainer_lite.kernels.linalg import matrix_functions as kernels
from chainer_lite.scipy.linalg.operands import constants, identity_like, operands, square


class Sylvester(MatrixOp):
    """The x for which `a @ x + x @ b` is q, or `a.T @ x + x @ b.T` if `transposed`.

    Its inputs are a, b, q and the constant Schur forms of a and b. `problem` is the message of the
    error for an equation that is singular.
    """

    problem: str
    transposed: bool = False
    _retained_inputs, _retained_outputs = (0, 1, 3, 4, 5, 6), (0,)

    def compute(self, a: Array, b: Array, q: Array, *forms: Array) -> Array:
        return kernels.sylvester(self.problem, self.transposed, q, *forms)

    def _turned(self, a: Variable) -> Variable:
        return a.mT if self.transposed else a

    def vjp(self, wanted: Wanted, gx: Variable, *retained: Variable) -> Gradients:
        a, b, *forms, x = retained
        gq = self.fresh(transposed=not self.transposed).of(a, b, gx, *forms)
        return (
            SumTo(a.shape).of(self._turned(-gq @ x.mT)) if 0 in wanted else None,
            SumTo(b.shape).of(self._turned(-x.mT @ gq)) if 1 in wanted else None,
            SumTo(self.inputs[2].shape).of(gq) if 2 in wanted else None,
            *[None] * len(forms),
        )

    def jvp(self, tangents: Tangents, *retained: Variable) -> RuleResult:
        (ta, tb, tq, *_), (a, b, *forms, x) = tangents, retained
        if ta is not None:
            tq = sum_of(tq, -self._turned(ta) @ x)
        if tb is not None:
            tq = sum_of(tq, -x @ self._turned(tb))
        return self.fresh().of(a, b, tq, *forms)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        return self.fresh().apply(aligned(inputs, axes))


def _check_fit(op: str, a: Variable, b: Variable, q: Variable) -> None:
    if q.shape[-2:] != (square(op, a).shape[-1], square(op, b).shape[-1]):
        raise ValueError(f"{op}: q has shape {q.shape}, which does not fit {a.shape}, {b.shape}.")


@implements(scipy.linalg.solve_sylvester)
def _solve_sylvester(a: Any, b: Any, q: Any) -> Variable:
    return _sylvester("solve_sylvester", *operands("solve_sylvester", False, a, b, q))


def _sylvester(op: str, a: Variable, b: Variable, q: Variable) -> Variable:
    _check_fit(op, a, b, q)
    if not q.size:
        return q.copy()
    forms = constants(kernels.schur, op, a) + constants(kernels.schur, op, b)
    problem = f"{op}: the equation is singular, since a and -b share an eigenvalue."
    return Sylvester(problem).of(a, b, q, *forms)


def _lyapunov(op: str, a: Variable, q: Variable) -> Variable:
    if not q.size:
        return q.copy()
    t, z = constants(kernels.schur, op, a)
    forms = t, z, adjoint(t)[..., ::-1, ::-1], z[..., ::-1]  # reversed, the adjoint is upper too
    return Sylvester(f"{op}: the equation is singular for this a.").of(a, adjoint(a), q, *forms)


@implements(scipy.linalg.solve_continuous_lyapunov)
def _solve_continuous_lyapunov(a: Any, q: Any) -> Variable:
    op = "solve_continuous_lyapunov"
    a, q = (with_ndim(x, 2) for x in operands(op, True, a, q))
    _check_fit(op, a, a, q)
    return _lyapunov(op, a, q)


@implements(scipy.linalg.solve_discrete_lyapunov)
def _solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Variable:
    op = "solve_discrete_lyapunov"
    a, q = (cast(x, np.promote_types(x.dtype, float)) for x in operands(op, True, a, q))
    a, q = with_ndim(a, 2), with_ndim(q, 2)
    _check_fit(op, a, a, q)
    n = a.shape[-1]
    method = ("direct" if n < 10 else "bilinear") if method is None else method.lower()
    if method == "direct":
        kronecker = a[..., :, None, :, None] * conj(a)[..., None, :, None, :]
        kronecker = kronecker.reshape(*a.shape[:-2], n * n, n * n)
        x: Variable = Solve(False).of(
            identity_like(kronecker) - kronecker, q.reshape(*q.shape[:-2], -1, 1)
        )
        return x.reshape(*x.shape[:-2], n, n)
    if method != "bilinear":
        raise ValueError(f"{op}: method must be 'direct' or 'bilinear', but is {method!r}.")
    identity = identity_like(a)
    inverse = Inv().of(a + identity)
    return _lyapunov(op, inverse @ (a - identity), -2 * inverse @ q @ adjoint(inverse))

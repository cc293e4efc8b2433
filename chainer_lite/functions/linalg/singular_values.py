"""The singular value decomposition."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon
from chainer_lite.configuration import config
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.array.ordering import TakeAlongAxis, topk
from chainer_lite.functions.array.selecting import diagonal
from chainer_lite.functions.linalg.eigenvalues import eigh
from chainer_lite.functions.linalg.factorization import (
    Factorization,
    Slopes,
    Turns,
    ValueGradient,
    without_spare_columns,
)
from chainer_lite.functions.linalg.matrices import (
    apply_to_stack,
    skew_part,
    stack_input,
    symmetric_part,
    transposed,
)
from chainer_lite.kernels.linalg import decompositions


def _outside(basis: Variable, x: Variable) -> Variable:
    """The part of each column of x that is at right angles to the basis."""
    return x - basis @ (transposed(basis) @ x)


class Svd(Factorization):
    full_matrices: bool
    precision: float
    _retained_inputs, _retained_outputs = (0,), (0, 1, 2)

    def compute(self, a: Array) -> tuple[Array, Array, Array]:
        return decompositions.svd(a, self.full_matrices)

    def vjp(
        self,
        wanted: Wanted,
        gu: Variable | None,
        gs: Variable | None,
        gvh: Variable | None,
        *retained: Variable,
    ) -> Gradients:
        a, u, s, vh = retained
        if a.size == 0:
            return (zeros(a.shape, a),)
        count, gv = s.shape[-1], None if gvh is None else transposed(gvh)
        u, gu = without_spare_columns("svd", u, gu, count, self.precision)
        v, gv = without_spare_columns("svd", transposed(vh), gv, count, self.precision)
        parts = [] if gs is None else list(SingularValueGradient().apply((a, gs, s, u, v)))
        if gu is not None or gv is not None:
            turns = Turns("svd", s, gs, gu, gv, precision=self.precision)
            parts.append(_through_vectors(turns, u, gu, v, gv))
        return (sum(parts[1:], parts[0]),)


def _through_vectors(
    turns: Turns, u: Variable, gu: Variable | None, v: Variable, gv: Variable | None
) -> Variable:
    left: Any = 0 if gu is None else skew_part(transposed(u) @ gu)
    right: Any = 0 if gv is None else skew_part(transposed(v) @ gv)
    scaled = u @ (turns.over_gaps(left + right, -1) + turns.over_gaps(left - right, 1))
    if gu is not None and u.shape[-2] > v.shape[-2]:
        scaled += turns.over_gaps(_outside(u, gu), 0)
    ga = scaled @ transposed(v)
    if gv is not None and v.shape[-2] > u.shape[-2]:
        ga += u @ transposed(turns.over_gaps(_outside(v, gv), 0))
    return ga


class SingularValueGradient(ValueGradient):
    """`u @ diag(gs) @ v.T` as a function of a and gs, which is smooth where u and v are not."""

    _retained_inputs = (1, 2, 3, 4)

    def compute(self, a: Array, gs: Array, s: Array, u: Array, v: Array) -> Array:
        return decompositions.recompose(u, gs, v)

    def vjp(self, wanted: Wanted, gy: Variable, *retained: Variable) -> Gradients:
        gs, s, u, v = retained
        ga, turned = None, transposed(u) @ gy @ v
        if 0 in wanted:
            slopes = Slopes("svd", s, gs)
            inner = slopes.between(-1) * symmetric_part(turned)
            scaled = u @ (inner + slopes.between(1) * skew_part(turned))
            if u.shape[-2] > v.shape[-2]:
                scaled += _outside(u, gy @ v) * slopes.between(0)
            ga = scaled @ transposed(v)
            if v.shape[-2] > u.shape[-2]:
                ga += u @ transposed(_outside(v, transposed(gy) @ u) * slopes.between(0))
        return ga, diagonal(turned, 0, -2, -1), None, None, None


class SingularValues(Op):
    """The values alone. It is quicker than `Svd`, but has no vectors, and so no derivative."""

    batch = as_a_stack

    def compute(self, a: Array) -> Array:
        return decompositions.singular_values(a)


class _WithSignOf(Elementwise):
    """x times the sign of `other`. 0 counts as positive, so that no vector is lost."""

    @staticmethod
    def value(x: Expr, other: Expr) -> Expr:
        return m.where(other < 0, -x, x)


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Variable
    S: Variable
    Vh: Variable


def _from_eigenvalues(a: Variable) -> SVDResult:
    w, v = eigh(a)
    s, order = topk(_WithSignOf().apply((w, w))[0], w.shape[-1])
    u, signed = (
        TakeAlongAxis(a.ndim - 1, distinct=True).apply((x, order[..., None, :]))[0]
        for x in (v, w[..., None, :])
    )
    return SVDResult(u, s, transposed(_WithSignOf().apply((u, signed))[0]))


@overload
def svd(
    a: Operand, full_matrices: bool = ..., compute_uv: Literal[True] = ..., hermitian: bool = ...
) -> SVDResult: ...
@overload
def svd(
    a: Operand, full_matrices: bool = ..., *, compute_uv: Literal[False], hermitian: bool = ...
) -> Variable: ...
@overload
def svd(
    a: Operand, full_matrices: bool = ..., compute_uv: bool = ..., hermitian: bool = ...
) -> SVDResult | Variable: ...
def svd(
    a: Operand, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Variable:
    """`(U, S, Vh)` of matrices, (..., m, n), with S descending. Without `compute_uv`, only S.

    For k = min(m, n), a is `U[..., :k] * S[..., None, :] @ Vh[..., :k, :]`. `full_matrices`
    completes U and Vh to squares. `hermitian` takes a to be symmetric, and uses `eigh`.

    Signs, and derivatives where values repeat or are 0, are as for `eigh`. The vectors that
    complete a square count as repeating, but the space that they span has all derivatives.
    """
    a = stack_input("svd", a, square=hermitian)
    if hermitian:
        result = _from_eigenvalues(a)
    elif compute_uv or config.enable_backprop:
        node = Svd(bool(full_matrices and compute_uv), epsilon(a.dtype))
        result = SVDResult(*apply_to_stack(node, a))
    else:
        return apply_to_stack(SingularValues(), a)[0]
    return result if compute_uv else result.S

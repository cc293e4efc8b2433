"""The singular value decomposition."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, overload

from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.complex_parts import conj, real
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import epsilon, working_dtype
from chainer_lite.configuration import config
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.array.ordering import TakeAlongAxis, topk
from chainer_lite.functions.array.selecting import diagonal
from chainer_lite.functions.linalg.eigenvalues import eigh
from chainer_lite.functions.linalg.factorization import without_spare_columns
from chainer_lite.functions.linalg.matrices import adjoint, hermitian_part, stack_input, transposed
from chainer_lite.functions.linalg.spectra import (
    Slopes,
    Spectral,
    Turns,
    ValueGradient,
    narrowed,
    skew_hermitian_part,
)
from chainer_lite.kernels.linalg import decompositions


def _outside(basis: Variable, x: Variable) -> Variable:
    """The part of each column of x that is at right angles to the basis."""
    return x - basis @ (adjoint(basis) @ x)


class Svd(Spectral):
    full_matrices: bool
    name, values_index, signs = "svd", 1, (-1, 1, 0)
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
        a, whole_u, s, vh = retained
        if a.size == 0:
            return (zeros(a.shape, a),)
        count, whole_u, whole_v = s.shape[-1], conj(whole_u), transposed(vh)
        u, v = (x if x.shape[-1] == count else x[..., :count] for x in (whole_u, whole_v))

        def pulls(gu: Variable | None, gvh: Variable | None) -> list[Variable | None]:
            """The gradients of u and v, and their skew parts in those bases."""
            gv = None if gvh is None else adjoint(gvh)
            gu = without_spare_columns("svd", whole_u, gu, count, self.precision)[1]
            gv = without_spare_columns("svd", whole_v, gv, count, self.precision)[1]
            skews = [
                g if g is None else skew_hermitian_part(adjoint(basis) @ g)
                for basis, g in ((u, gu), (v, gv))
            ]
            return [gu, gv, *skews]

        parts = [] if gs is None else [SingularValueGradient(self.precision).of(a, gs, s, u, v)]
        if gu is not None or gvh is not None:
            turns = Turns(self, gs, [gu, gvh], pulls)
            scaled = u @ (turns.over_gaps(_together, -1) + turns.over_gaps(_opposed, 1))
            if gu is not None and u.shape[-2] > v.shape[-2]:
                scaled += turns.over_gaps(lambda gu, *_: _outside(u, gu), 0)
            ga = scaled @ adjoint(v)
            if gvh is not None and v.shape[-2] > u.shape[-2]:
                ga += u @ adjoint(turns.over_gaps(lambda _, gv, *__: _outside(v, gv), 0))
            parts.append(turns.finish(ga, a, _together))
        return (sum(parts[1:], parts[0]),)


def _together(gu: Any, gv: Any, left: Any, right: Any) -> Any:
    """The loss's change as the left and the right vectors turn alike."""
    return right if left is None else left if right is None else left + right


def _opposed(gu: Any, gv: Any, left: Any, right: Any) -> Any:
    return _together(gu, gv, left, None if right is None else -right)


class SingularValueGradient(ValueGradient):
    """`u @ diag(gs) @ v.T` as a function of a and gs, which is smooth where u and v are not."""

    _retained_inputs = (1, 2, 3, 4)

    def compute(self, a: Array, gs: Array, s: Array, u: Array, v: Array) -> Array:
        return decompositions.recompose(u, gs, v)

    def vjp(self, wanted: Wanted, gy: Variable, *retained: Variable) -> Gradients:
        gs, s, u, v, _ = retained
        ga, gy = None, conj(gy)
        turned = adjoint(u) @ gy @ v
        if 0 in wanted:
            slopes = Slopes("svd", self, s, gs)
            inner = slopes.between(-1) * hermitian_part(turned)
            scaled = u @ (inner + slopes.between(1) * skew_hermitian_part(turned))
            if u.shape[-2] > v.shape[-2]:
                scaled += _outside(u, gy @ v) * slopes.between(0)
            ga = scaled @ adjoint(v)
            if v.shape[-2] > u.shape[-2]:
                ga += u @ adjoint(_outside(v, adjoint(gy) @ u) * slopes.between(0))
            ga = slopes.finish(ga)
        return ga, real(diagonal(turned, 0, -2, -1)), None, None, None


class SingularValues(Op):
    """The values alone. It is quicker than `Svd`, but has no vectors, and so no derivative."""

    batch = as_a_stack

    def compute(self, a: Array) -> Array:
        return decompositions.singular_values(a)


class _Sign(Elementwise):
    """1 or -1. 0 counts as positive, so that no vector is lost."""

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.where(x < 0, -1, 1)


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Variable
    S: Variable
    Vh: Variable


def _from_eigenvalues(a: Variable) -> SVDResult:
    w, v = eigh(a)
    s, order = topk(w * _Sign().of(w), w.shape[-1])
    u, signed = (
        TakeAlongAxis(a.ndim - 1, distinct=True).apply((x, order[..., None, :]))[0]
        for x in (v, w[..., None, :])
    )
    return SVDResult(u, s, adjoint(u * _Sign().of(signed)))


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
    completes U and Vh to squares. `hermitian` takes a to be Hermitian, and uses `eigh`, which
    reads the lower triangle.

    Signs, phases, and derivatives where values repeat or are 0, are as for `eigh`. The vectors that
    complete a square count as repeating, but the space that they span has all derivatives.
    """
    a = stack_input("svd", a, square=hermitian)
    if hermitian:
        result = _from_eigenvalues(a)
    elif compute_uv or config.enable_backprop:
        node = Svd(epsilon(a.dtype), bool(full_matrices and compute_uv))
        result = SVDResult(*narrowed(node.apply((cast(a, working_dtype(a.dtype)),)), a))
    else:
        return narrowed(SingularValues().apply((cast(a, working_dtype(a.dtype)),)), a)[0]
    return result if compute_uv else result.S

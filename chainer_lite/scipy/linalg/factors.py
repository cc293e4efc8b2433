"""The Cholesky, LU and QR factors, and the systems that they solve."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.op import Gradients, Tangents, Wanted
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.shaping import spread_to
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.array.ordering import take_along_axis
from chainer_lite.functions.array.triangles import tril, triu
from chainer_lite.functions.linalg.linear_algebra import Solve, cholesky_of_triangle
from chainer_lite.functions.linalg.matrices import MatrixOp
from chainer_lite.functions.linalg.qr import qr
from chainer_lite.functions.numpy_adapters.operands import with_ndim
from chainer_lite.kernels.linalg import factored as kernels
from chainer_lite.scipy.linalg.operands import (
    constants,
    identity_like,
    on_columns,
    operands,
    square,
)


@implements(scipy.linalg.cholesky)
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Variable:
    (a,) = operands("cholesky", check_finite, a)
    return cholesky_of_triangle(square("cholesky", with_ndim(a, 2)), bool(lower))


@implements(scipy.linalg.cho_factor)
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Variable, bool]:
    a = with_ndim(operands("cho_factor", check_finite, a)[0], 2)
    factor = cholesky_of_triangle(square("cho_factor", a), bool(lower))
    return factor + (triu(a, 1) if lower else tril(a, -1)), lower  # LAPACK leaves the rest of a


@implements(scipy.linalg.cho_solve)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Variable:
    c, b = operands("cho_solve", check_finite, c_and_lower[0], b)
    sides = set(np.ravel(c_and_lower[1]).tolist())  # SciPy gives one for each matrix of a stack
    if len(sides) != 1:
        raise ValueError("cho_solve: the factors must be all lower or all upper.")
    lower = bool(sides.pop())
    first, second = (c, conj(c)) if lower else (conj(c), c)

    def solve(b: Variable) -> Variable:
        return Solve(lower, lower).of(second, Solve(not lower, lower).of(first, b))

    return on_columns("cho_solve", solve, square("cho_solve", c), b)


def _swapped(b: Variable, pivots: Variable, inverse: bool = False) -> Variable:
    """The rows of b in the order that pivoting gives them."""
    (order,) = constants(kernels.row_order, pivots, inverse)
    shape = np.broadcast_shapes(order.shape, b.shape)
    return take_along_axis(spread_to(b, shape), spread_to(order, shape), -2)


class LU(MatrixOp):
    """The packed factors of a square matrix, and its pivots."""

    _retained_outputs = (0, 1)

    def compute(self, a: Array) -> tuple[Array, Array]:
        return kernels.lu_factor(a)

    def vjp(
        self, wanted: Wanted, g: Variable | None, _: None, lu: Variable, pivots: Variable
    ) -> Gradients:
        if g is None:
            return (None,)
        lower = tril(lu, -1) + identity_like(lu)
        inner = tril(lower.mT @ g, -1) + triu(g @ triu(lu).mT)
        inner = Solve(True, lower=True, unit=True).of(lu, inner)
        return (_swapped(Solve(False, lower=False).of(lu, inner.mT).mT, pivots, inverse=True),)

    def jvp(self, tangents: Tangents, lu: Variable, pivots: Variable) -> RuleResult:
        inner = Solve(False, lower=True, unit=True).of(lu, _swapped(tangents[0], pivots))
        inner = Solve(True, lower=False).of(lu, inner.mT).mT
        lower = tril(lu, -1) + identity_like(lu)
        return lower @ tril(inner, -1) + triu(inner) @ triu(lu), None


@implements(scipy.linalg.lu_factor)
def _lu_factor(
    a: Any, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Variable, ...]:
    return LU().apply((square("lu_factor", *operands("lu_factor", check_finite, a)),))


@implements(scipy.linalg.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Variable:
    lu, b = operands("lu_solve", check_finite, lu_and_piv[0], b)
    pivots = lu_and_piv[1]
    pivots = as_variable(np.asarray(pivots) if isinstance(pivots, list | tuple) else pivots)
    if trans not in (0, 1, 2):
        raise ValueError(f"lu_solve: trans must be 0, 1 or 2, but is {trans!r}.")
    lu = square("lu_solve", conj(lu) if trans == 2 else lu)
    by_lower, by_upper = Solve(bool(trans), True, unit=True), Solve(bool(trans), False)

    def solve(b: Variable) -> Variable:
        if trans:
            return _swapped(by_lower.of(lu, by_upper.of(lu, b)), pivots, inverse=True)
        return by_upper.of(lu, by_lower.of(lu, _swapped(b, pivots)))

    return on_columns("lu_solve", solve, lu, b)


@implements(scipy.linalg.qr)
def _qr(
    a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True
) -> tuple[Variable, ...]:
    if mode not in ("full", "qr", "r", "economic"):
        raise ValueError(f"qr: with derivatives, mode is 'full', 'r' or 'economic', not {mode!r}.")
    (a,) = operands("qr", check_finite, a)
    q, r = qr(a, "reduced") if mode == "economic" else qr(a, "complete")
    return (r,) if mode == "r" else (q, r)

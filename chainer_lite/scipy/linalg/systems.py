"""Dense linear systems, inverses, determinants and least squares."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.complex_parts import conj
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import epsilon, is_complex
from chainer_lite.functions.array.joining import concat, stack
from chainer_lite.functions.array.selecting import diagonal
from chainer_lite.functions.linalg.determinant import Det
from chainer_lite.functions.linalg.least_squares import least_squares, pseudoinverse
from chainer_lite.functions.linalg.linear_algebra import Solve, mirrored
from chainer_lite.functions.linalg.matrices import stack_input
from chainer_lite.functions.numpy_adapters.operands import with_ndim
from chainer_lite.kernels.linalg import factored as kernels
from chainer_lite.kernels.linalg.least_squares import by_scipy
from chainer_lite.scipy.linalg.banded import solve_bands
from chainer_lite.scipy.linalg.factored import SolveByCholesky, SolveByLU
from chainer_lite.scipy.linalg.operands import (
    constants,
    identity_like,
    on_columns,
    operands,
    square,
)


def _solve_general(a: Variable, b: Variable) -> Variable:
    if a.ndim > 2 or a.xp is not np or is_batched(a) or not a.size:  # one call serves a stack
        return Solve(transposed=False).of(a, b)
    return SolveByLU(False).of(a, b, *constants(kernels.regular_lu, a))


def _solve_as(structure: str | None, lower: bool, a: Variable, b: Variable) -> Variable:
    """Solve for columns, reading only the part of a that its structure names."""
    match structure:
        case None | "gen" | "general" | "banded":  # SciPy looks at all of a to find its band
            return _solve_general(a, b)
        case "sym" | "symmetric":
            return _solve_general(mirrored(a, lower, hermitian=False), b)
        case "her" | "hermitian":
            return _solve_general(mirrored(a, lower), b)
        case "pos" | "positive definite":
            a = mirrored(a, lower)
            return SolveByCholesky(False).of(a, b, *constants(kernels.regular_cholesky, a))
        case "lower triangular" | "upper triangular":
            return Solve(False, lower=structure == "lower triangular").of(a, b)
        case "diagonal":
            return solve_bands(0, 0, diagonal(a, 0, -2, -1)[..., None, :], b)
        case "tridiagonal":
            above, main, below = (diagonal(a, offset, -2, -1) for offset in (1, 0, -1))
            corner = zeros((*a.shape[:-2], 1), a)
            bands = concat((corner, above), -1), main, concat((below, corner), -1)
            return solve_bands(1, 1, stack(bands, -2), b)
    raise ValueError(f"assume_a: {structure!r} is not a recognized matrix structure.")


_OPPOSITES = {"lower triangular": "upper triangular", "upper triangular": "lower triangular"}


@implements(scipy.linalg.solve)
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Variable:
    a, b = operands("solve", check_finite, a, b)
    a, b = square("solve", with_ndim(a, 2)), with_ndim(b, 1)
    if transposed:
        if is_complex(a.dtype):
            raise NotImplementedError("solve: as in SciPy, `transposed` takes no complex matrix.")
        a, lower, assume_a = a.mT, not lower, _OPPOSITES.get(assume_a, assume_a)
    return on_columns("solve", lambda b: _solve_as(assume_a, bool(lower), a, b), a, b)


@implements(scipy.linalg.solve_triangular)
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Variable:
    op = "solve_triangular"
    a, b = operands(op, check_finite, a, b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"{op}: trans must be 0, 1, 2, 'N', 'T' or 'C', but is {trans!r}.")
    a = square(op, conj(a) if trans in (2, "C") else a)
    solver = Solve(trans not in (0, "N"), bool(lower), bool(unit_diagonal))
    return on_columns(op, lambda b: solver.of(a, b), a, b)


@implements(scipy.linalg.inv)
def _inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Variable:
    a = square("inv", *operands("inv", check_finite, a))
    return _solve_as(assume_a, bool(lower), a, identity_like(a))


@implements(scipy.linalg.det)
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Variable:
    a = square("det", *operands("det", check_finite, a))
    return Det().of(cast(a, np.promote_types(a.dtype, float)))  # SciPy's is double, not to overflow


@implements(scipy.linalg.pinv)
def _pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = stack_input("pinv", operands("pinv", check_finite, a)[0], square=False)
    atol = 0 if atol is None else atol
    rtol = max(a.shape[-2:]) * epsilon(a.dtype) if rtol is None else rtol
    if atol < 0 or rtol < 0:
        raise ValueError(f"pinv: atol and rtol must not be negative, but are {atol} and {rtol}.")
    result = pseudoinverse(a, rtol, atol)
    return result if return_rank else result[0]


@implements(scipy.linalg.lstsq)
def _lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Variable | None, ...]:
    a, b = operands("lstsq", check_finite, a, b)
    *results, s = least_squares(by_scipy, a, b, cond, lapack_driver)
    return *results, None if lapack_driver == "gelsy" else s

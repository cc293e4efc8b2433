"""Banded systems. `ab[above + i - j, j]` holds `a[i, j]`, and no dense matrix is ever made."""

from __future__ import annotations

from typing import Any

import scipy.linalg

from chainer_lite.autograd.checks import as_integer
from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.ops.complex_parts import conj, real
from chainer_lite.autograd.ops.joining import zeros
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.array.joining import concat, separate, stack
from chainer_lite.functions.linalg.matrices import transposed
from chainer_lite.kernels.linalg import factored as kernels
from chainer_lite.scipy.linalg.factored import FactoredSolve
from chainer_lite.scipy.linalg.operands import constants, on_columns, operands


def shifted(x: Variable, steps: int) -> Variable:
    """`x[..., j + steps]` at each j, or 0 where that is past an end."""
    count = min(abs(steps), x.shape[-1])
    if not count:
        return x
    padding = zeros((*x.shape[:-1], count), x)
    return concat((x[..., count:], padding) if steps > 0 else (padding, x[..., :-count]), -1)


class BandedSolve(FactoredSolve):
    below: int
    above: int

    def product(self, a: Variable, x: Variable) -> Variable:
        rows = transposed(x)
        terms = [
            band[..., None, :] * shifted(rows, steps)
            if self.transposed
            else shifted(band[..., None, :] * rows, -steps)
            for steps, band in enumerate(separate(a, -2), -self.above)
        ]
        return transposed(sum(terms[1:], terms[0]))

    def outer(self, left: Variable, right: Variable) -> Variable:
        left, right = transposed(left), transposed(right)
        offsets = range(-self.above, self.below + 1)
        return stack([(shifted(left, steps) * right).sum(-2) for steps in offsets], -2)


class SolveByBandLU(BandedSolve):
    _retained_inputs = (0, 2, 3)

    def compute(self, ab: Array, b: Array, lu: Array, pivots: Array) -> Array:
        return kernels.solve_by_band_lu(b, self.transposed, self.below, self.above, lu, pivots)


class SolveByBandCholesky(BandedSolve):
    _retained_inputs = (0, 2)

    def compute(self, ab: Array, b: Array, upper: Array) -> Array:
        return kernels.solve_by_band_cholesky(b, self.transposed, upper)


def solve_bands(below: int, above: int, ab: Variable, b: Variable) -> Variable:
    """Solve for columns, (..., n, k)."""
    if not ab.size:
        return b.copy()
    factors = constants(kernels.band_lu, ab, below, above)
    return SolveByBandLU(False, below, above).of(ab, b, *factors)


@implements(scipy.linalg.solve_banded)
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Variable:
    op = "solve_banded"
    ab, b = operands(op, check_finite, ab, b)
    below, above = (as_integer(op, "l_and_u", count) for count in l_and_u)
    if ab.ndim < 2 or min(below, above) < 0 or ab.shape[-2] != below + above + 1:
        raise ValueError(
            f"{op}: ab must have l + u + 1 rows (l: {below}, u: {above}, ab: {ab.shape})."
        )
    return on_columns(op, lambda b: solve_bands(below, above, ab, b), ab, b)


@implements(scipy.linalg.solveh_banded)
def _solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Variable:
    op = "solveh_banded"
    ab, b = operands(op, check_finite, ab, b)
    if ab.ndim < 2 or not ab.shape[-2]:
        raise ValueError(f"{op}: ab must have shape (..., u + 1, n), but has shape {ab.shape}.")
    main, *given = separate(ab, -2)[:: 1 if lower else -1]
    others = [conj(shifted(band, -at if lower else at)) for at, band in enumerate(given, 1)]
    above, below = (others, given) if lower else (given, others)
    whole, width = stack([*above[::-1], cast(real(main), ab.dtype), *below], -2), len(given)
    factor = constants(kernels.band_cholesky, whole[..., : width + 1, :])
    solver = SolveByBandCholesky(False, width, width)
    return on_columns(op, lambda b: solver.of(whole, b, *factor), ab, b)

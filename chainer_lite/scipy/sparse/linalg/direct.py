"""Solving sparse systems by LU. One factorization serves the value and all its derivatives."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from chainer_lite.autograd.batching.rules import all_batched, folded, moved, unfolded
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import Neg, sum_of
from chainer_lite.autograd.ops.shaping import Reshape, cast
from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import Array
from chainer_lite.functions.linalg.sparse_products import EntryDots, SparseProduct
from chainer_lite.kernels.sparse import lu
from chainer_lite.scipy.sparse.arrays import entries_of, is_sparse
from chainer_lite.scipy.sparse.building import in_place_of
from chainer_lite.scipy.sparse.entries import constant, dense, for_user

_PACKAGE = __name__.rpartition(".")[0]


class Factorization:
    """How to factorize blocks of `size` rows, and the latest factors, which a kernel checks."""

    def __init__(self, size: int, options: dict[str, Any], raises: bool) -> None:
        self.size, self.options, self.raises = size, options, raises
        self._factors: lu.Factors | None = None

    def of(self, entries: Any) -> lu.Factors:
        factors = lu.factorize(entries, self.size, self.options, self.raises, self._factors)
        self._factors = factors
        return factors


class SparseSolve(Op):
    """The x for which `a @ x`, or `a.T @ x`, is b. The matrix has `values` at (rows, columns).

    With leading axes, those are the blocks of a block-diagonal matrix.
    """

    factorization: Factorization
    transposed: bool
    _retained_inputs = (1, 2, 3)
    _retained_outputs = (0,)

    def compute(self, b: Any, *entries: Array) -> Array:
        return lu.solve(self.factorization.of(entries), b, self.transposed)

    def vjp(
        self, wanted: Wanted, gx: Operand, values: Operand, rows: Operand, columns: Operand, x: Any
    ) -> Gradients:
        gb = self.fresh(transposed=not self.transposed).of(gx, values, rows, columns)
        if 1 not in wanted:
            return gb, None, None, None
        entries = (columns, rows) if self.transposed else (rows, columns)
        return gb, EntryDots(values.dtype).of(Neg().of(gb), x, *entries), None, None

    def jvp(
        self, tangents: Tangents, values: Variable, rows: Variable, columns: Variable, x: Variable
    ) -> RuleResult:
        tb, t_values = tangents[:2]
        if t_values is not None:
            entries = (columns, rows) if self.transposed else (rows, columns)
            tb = sum_of(tb, Neg().of(SparseProduct(len(x)).of(t_values, x, *entries)))
        return self.fresh().of(tb, values, rows, columns)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        if axes[1] is None:  # the examples become more columns
            size, height, width = inputs[0].shape
            b = Reshape((height, size * width)).of(moved(inputs[0], 0, 1))
            return moved(Reshape((height, size, width)).of(self.fresh().of(b, *inputs[1:])), 1, 0)
        b, values = all_batched(inputs[:2], axes[:2])
        size, height, _ = b.shape
        entries = [constant(lu.in_each_block(x._array, size, height)) for x in inputs[2:]]
        return unfolded(self.fresh().of(folded(b), values, *entries), (size, height))


class TracedLU:
    """What `splu` gives in a transform. Of SuperLU's attributes it has `solve` and `shape`."""

    def __init__(self, A: Any, options: dict[str, Any], raises: bool, b_dtype: Any = bool) -> None:
        a = entries_of(A)
        self.shape = a.pattern.shape
        if len(self.shape) != 2 or self.shape[0] != self.shape[1]:
            raise ValueError(f"matrix must be square (has shape {self.shape})")
        self._dtype = np.result_type(a.data.dtype, np.float32, b_dtype)
        values = cast(as_variable(a.values), self._dtype)
        self._entries = values, constant(a.pattern.rows), constant(a.pattern.columns)
        self._factorization = Factorization(self.shape[0], options, raises)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        """The x for which `A @ x` is rhs. `trans` "T" transposes A, and "H" conjugates too."""
        b = dense(rhs)
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        if b.ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ValueError(f"matrix - rhs dimension mismatch ({self.shape} - {b.shape})")
        if not np.can_cast(b.dtype, self._dtype):
            raise TypeError(f"The factors of {self._dtype} cannot solve for {b.dtype}.")
        if trans == "H":
            return self.solve(b.conj(), "T").conj()
        columns = Reshape((len(b), *(b.shape[1:] or (1,)))).of(cast(as_variable(b), self._dtype))
        x = SparseSolve(self._factorization, trans == "T").of(columns, *self._entries)
        return for_user(traced(Reshape(b.shape).of(x)))


def _warn_unless(formats: tuple[str, ...], A: Any, message: str) -> None:
    if not (is_sparse(A) and A.format in formats):
        warnings.warn(message, scipy.sparse.SparseEfficiencyWarning, stacklevel=4)


def _spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    """`use_umfpack` is inert: SuperLU always does the work."""
    _warn_unless(("csc", "csr"), A, "spsolve requires A be CSC or CSR matrix format")
    if is_sparse(b) and b.shape[1:] not in ((), (1,)):
        raise TypeError("spsolve: a traced system needs a dense `b`. Pass `b.toarray()`.")
    b = dense(b.toarray() if is_sparse(b) else b)
    factors = TracedLU(A, {"permc_spec": permc_spec}, False, b.dtype)
    return factors.solve(b.reshape(-1) if b.shape[1:] == (1,) else b)


def _splu(
    A: Any,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: dict[str, Any] | None = None,
) -> TracedLU:
    _warn_unless(("csc",), A, "splu converted its input to CSC format")
    settings = {"permc_spec": permc_spec, "diag_pivot_thresh": diag_pivot_thresh, "relax": relax}
    factors = TracedLU(A, {**settings, "panel_size": panel_size, "options": options or {}}, True)
    factors.solve(np.zeros(factors.shape[0], bool))  # so that a singular matrix raises now
    return factors


spsolve = in_place_of(scipy.sparse.linalg.spsolve, _spsolve, _PACKAGE)
splu = in_place_of(scipy.sparse.linalg.splu, _splu, _PACKAGE)
factorized = in_place_of(scipy.sparse.linalg.factorized, lambda A: _splu(A).solve, _PACKAGE)

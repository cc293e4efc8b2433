"""Where SciPy's sparse arrays store their entries. Nothing here looks at a traced number."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chainer_lite.backends.arrays import Shape
from chainer_lite.kernels.registry import PURE, kernel
from chainer_lite.support.types import AnyFunction

HostArray = np.ndarray[Any, Any]


class Pattern(NamedTuple):
    """The coordinates of the entries, in the order of storage. With one axis, all are in row 0."""

    format: str
    is_matrix: bool  # it is an `spmatrix`, for which `*` is the matrix product
    shape: Shape
    rows: HostArray
    columns: HostArray


class StandIn(NamedTuple):
    """An operand whose entries are numbered from `first`, or are all 1 if that is None."""

    layout: Pattern | Shape  # a shape stands for a dense array
    first: int | None = None


def class_of(format: str, is_matrix: bool) -> Any:
    return getattr(scipy.sparse, f"{format}_{'matrix' if is_matrix else 'array'}")


def built(pattern: Pattern, data: HostArray) -> Any:
    """SciPy's own object. It shares no index array with the pattern, since SciPy sorts in place."""
    format, is_matrix, shape, rows, columns = pattern
    kind = class_of(format, is_matrix)
    if len(shape) == 1:
        return scipy.sparse.coo_array((data, (columns.copy(),)), shape).asformat(format)
    if format in ("csr", "csc"):
        return kind((data, *compressed(pattern)), shape)
    if format == "dia":
        offsets = columns - rows
        is_first = np.diff(offsets, prepend=offsets[:1] - 1) != 0
        diagonals = np.zeros((int(is_first.sum()), shape[1]), data.dtype)
        diagonals[is_first.cumsum() - 1, columns] = data
        return kind((diagonals, offsets[is_first]), shape)
    coo = class_of("coo", is_matrix)((data, (rows.copy(), columns.copy())), shape)
    return coo.tobsr((1, 1)) if format == "bsr" else coo.asformat(format)


@kernel(PURE, "numpy")
def compressed(pattern: Pattern) -> tuple[HostArray, HostArray]:
    """The `indices` and `indptr` of a CSR or CSC pattern."""
    height, width = (1, *pattern.shape)[-2:]
    major, minor, count = pattern.rows, pattern.columns, height
    if pattern.format == "csc":
        major, minor, count = minor, major, width
    dtype = np.int32 if max(height, width, len(major)) < 2**31 else np.int64
    return minor.astype(dtype), np.searchsorted(major, np.arange(count + 1)).astype(dtype)


def arrays_of(matrix: Any) -> tuple[HostArray, ...]:
    """The arrays from which `of_arrays` makes a matrix again. LIL and DOK have none."""
    if matrix.format == "dia":
        return matrix.data, matrix.offsets
    if matrix.format == "coo":
        return matrix.data, *matrix.coords
    return matrix.data, matrix.indices, matrix.indptr


def of_arrays(format: str, is_matrix: bool, shape: Shape, arrays: tuple[HostArray, ...]) -> Any:
    parts = (arrays[0], arrays[1:]) if format == "coo" else arrays
    return class_of(format, is_matrix)(parts, shape)


def _real_operands(value: Any) -> Any:
    if type(value) is StandIn:
        layout, first = value
        count = len(layout.rows) if isinstance(layout, Pattern) else math.prod(layout)
        data = np.ones(count) if first is None else np.arange(first, first + count, dtype=float)
        return built(layout, data) if isinstance(layout, Pattern) else data.reshape(layout)
    if type(value) in (list, tuple):
        return type(value)(map(_real_operands, value))
    return value


@kernel(PURE, "numpy", may_raise=True, sized_by_data="always")
def result_of(
    function: AnyFunction, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[str, bool, HostArray, HostArray, HostArray, HostArray]:
    """Call SciPy. Return the format, `is_matrix`, an extent, the rows, the columns and the data.

    The extent is an empty array whose later axes are the shape, so that a replay checks that too.
    A dense result has the format "dense", and is all in the data.
    """
    y = function(*_real_operands(args), **kwargs)
    extent = np.empty((0, *np.shape(y)), bool)
    if not scipy.sparse.issparse(y):
        nowhere = np.empty((2, 0), np.int64)
        return "dense", isinstance(y, np.matrix), extent, *map(np.array, (*nowhere, y))  # type: ignore[return-value]
    if y.ndim > 2:
        raise NotImplementedError(f"A traced sparse array has one or two axes, not {y.ndim}.")
    if y.format == "dia":
        which, columns = np.nonzero(y.data[:, : y.shape[1]])
        rows = columns - y.offsets[which]
        inside = (rows >= 0) & (rows < y.shape[0])
        rows, columns, data = rows[inside], columns[inside], y.data[which, columns][inside]
    else:
        coo = y.tocoo(copy=False)
        rows, columns, data = coo.row.astype(np.int64), coo.col.astype(np.int64), coo.data.copy()
    return y.format, isinstance(y, scipy.sparse.spmatrix), extent, rows, columns, data


@kernel(PURE, "numpy", may_raise=True)
def positions(pattern: Pattern, rows: HostArray, columns: HostArray) -> HostArray:
    """Where the pattern has these coordinates, as it must. Axes of length 1 broadcast."""
    height, width = (1, *pattern.shape)[-2:]
    if height * width >= 2**63:
        raise ValueError(f"A traced sparse array has under 2**63 elements, not {pattern.shape}.")
    down, across = (1, height) if pattern.format == "csc" else (width, 1)
    keys = pattern.rows * down + pattern.columns * across
    order = np.argsort(keys, kind="stable")  # which is quick if they are sorted
    wanted = rows * (down * (height > 1)) + columns * (across * (width > 1))
    return order[np.searchsorted(keys[order], wanted)]


@kernel(PURE, "numpy", sized_by_data="always")
def product_terms(a: Pattern, b: Pattern) -> tuple[HostArray, HostArray, HostArray, HostArray]:
    """For each term of `a @ b`: the positions of its two factors, its row and its column."""
    by_row = np.argsort(b.rows, kind="stable")
    lengths = np.bincount(b.rows, minlength=b.shape[0])
    counts, starts = lengths[a.columns], (lengths.cumsum() - lengths)[a.columns]
    left = np.repeat(np.arange(len(counts)), counts)
    right = by_row[np.arange(len(left)) + (starts - (counts.cumsum() - counts))[left]]
    return left, right, a.rows[left], b.columns[right]


@kernel(PURE, "numpy")
def kronecker_coordinates(a: Pattern, b: Pattern) -> tuple[HostArray, HostArray]:
    rows = a.rows[:, None] * b.shape[0] + b.rows
    return rows.ravel(), (a.columns[:, None] * b.shape[1] + b.columns).ravel()


@kernel(PURE, "numpy")
def as_indexes(numbers: HostArray) -> HostArray:
    return numbers.astype(np.int64)


@kernel(PURE, "numpy")
def in_shape(pattern: Pattern, shape: Shape) -> tuple[HostArray, HostArray]:
    """The coordinates, as indexes into a matrix that broadcasts to the pattern's shape."""
    return pattern.rows * (shape[0] > 1), pattern.columns * (shape[1] > 1)


@kernel(PURE, "numpy", sized_by_data="always")
def without_zeros(pattern: Pattern, data: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    kept = data != 0
    return pattern.rows[kept], pattern.columns[kept], data[kept]


@kernel(PURE, "numpy", may_raise=True)
def check_no_zeros(what: str, data: HostArray) -> None:
    if not data.all():
        raise ValueError(
            f"`{what}` of this traced sparse array would differ from SciPy's, which drops the "
            "entries that happen to be 0. Here they stay, since they have derivatives. Build it as "
            "`coo_array((data, (row, col)))`, which keeps zeros, or use `toarray` or indexing."
        )


@kernel(PURE, "numpy", may_raise=True)
def check_others_are_finite(data: HostArray, met: HostArray) -> None:
    """`met` is the part of a factor's data for which the other factor has entries too."""
    if np.count_nonzero(~np.isfinite(data)) > np.count_nonzero(~np.isfinite(met)):
        raise ValueError(
            "multiply: an entry that is inf or NaN meets a missing one. SciPy stores NaN there, "
            "but the pattern of a traced sparse array cannot depend on its numbers."
        )


@kernel(PURE, "numpy")
def product(
    format: str, shape: Shape, arrays: tuple[HostArray, ...], transposed: bool, dense: HostArray
) -> HostArray:
    """One of SciPy's matrices, or its transpose, times a dense matrix of the result's dtype."""
    matrix = of_arrays(format, False, shape, arrays)
    return np.asarray((matrix.T if transposed else matrix) @ dense, dense.dtype)

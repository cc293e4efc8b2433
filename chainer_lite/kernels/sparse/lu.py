"""Sparse LU factorizations by SuperLU, of one matrix or of several along a diagonal."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from chainer_lite.kernels.registry import PURE, kernel
from chainer_lite.kernels.sparse.patterns import HostArray

Entries = tuple[HostArray, HostArray, HostArray]  # the values, rows and columns


class Factors:
    """The factors of each block, or None for a singular one, and the matrix that they are of."""

    def __init__(self, entries: Entries, size: int, options: Mapping[str, Any]) -> None:
        self._entries, self._key = [x.copy() for x in entries], (size, dict(options))
        count = int(np.prod(entries[0].shape[:-1]))
        blocks = zip(*[x.reshape(count, x.shape[-1]) for x in entries], strict=True)
        self.blocks = [_factorized(block, size, options) for block in blocks]

    def are_of(self, entries: Entries, size: int, options: Mapping[str, Any]) -> bool:
        is_alike = self._key == (size, options) and self._entries[0].dtype == entries[0].dtype
        return is_alike and all(map(np.array_equal, self._entries, entries))


def _factorized(entries: tuple[HostArray, ...], size: int, options: Mapping[str, Any]) -> Any:
    values, rows, columns = entries
    matrix = scipy.sparse.csc_array((values, (rows % size, columns % size)), (size, size))
    matrix.eliminate_zeros()  # they are there for their derivatives, and would only add fill
    matrix.indices, matrix.indptr = matrix.indices.astype(np.intc), matrix.indptr.astype(np.intc)
    try:
        return scipy.sparse.linalg.splu(matrix, **options)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return None


# Time steps often solve with one matrix, and a graph should then hold one factorization.
_latest: weakref.WeakValueDictionary[int, Factors] = weakref.WeakValueDictionary()


@kernel(PURE, "numpy", may_raise=True)
def factorize(
    entries: Entries, size: int, options: Mapping[str, Any], raises: bool, earlier: Factors | None
) -> Factors:
    """The factors of blocks of `size` rows. The entries' last axis runs through one block.

    Earlier factors serve if they are of the same numbers. A singular block warns, or `raises`.
    """
    if earlier is not None and earlier.are_of(entries, size, options):
        return earlier
    factors = _latest.get(size)
    if factors is None or not factors.are_of(entries, size, options):
        factors = _latest[size] = Factors(entries, size, options)
    if None in factors.blocks:
        if raises:
            raise RuntimeError("Factor is exactly singular")
        warning = scipy.sparse.linalg.MatrixRankWarning
        warnings.warn("Matrix is exactly singular", warning, stacklevel=2)
    return factors


@kernel(PURE, "numpy")
def solve(factors: Factors, b: HostArray, transposed: bool) -> HostArray:
    """The solution for each column of b, which is NaN in a singular block."""
    x, size = np.full(b.shape, np.nan, b.dtype), len(b) // max(len(factors.blocks), 1)
    for at, block in enumerate(factors.blocks):
        if block is not None:
            rows = slice(at * size, (at + 1) * size)
            x[rows] = block.solve(b[rows], "T" if transposed else "N")
    return x


@kernel(PURE, "numpy")
def in_each_block(indexes: HostArray, count: int, length: int) -> HostArray:
    """The indexes of `count` copies of a matrix of `length` rows along a diagonal."""
    return np.add.outer(np.arange(count) * length, indexes)

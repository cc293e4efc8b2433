"""Assigning to the elements of a sparse array, at a cost that follows the size of each write."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from chainer_lite.autograd.traced.computing import is_static
from chainer_lite.backends.arrays import Shape
from chainer_lite.kernels.sparse.patterns import HostArray, Pattern
from chainer_lite.scipy.sparse.entries import (
    Entries,
    Zeros,
    constant,
    converted,
    dense,
    gather,
    plain,
    unique,
    with_zeros,
)


def seen(array: Any) -> HostArray:
    """An array whose numbers Python is about to look at, which `compile` must know."""
    return np.asarray(dense(array)._read("an assignment to a sparse array that has entries"))


def _indexes(part: Any, length: int) -> HostArray:
    if type(part) is slice:
        return np.arange(*part.indices(length))
    part = plain(part)
    part = seen(constant(part)) if type(part) is np.ndarray else np.asarray(part)
    if part.dtype == bool and part.shape == (length,):
        return np.flatnonzero(part)
    if part.dtype.kind not in "iu" and part.size:
        raise IndexError(f"An index must be integers or a mask of length {length}.")
    if ((part < -length) | (part >= length)).any():
        raise IndexError(f"An index is out of range for an axis of length {length}.")
    return np.where(part < 0, part + length, part).astype(np.int64)


def coordinates(key: Any, shape: Shape) -> tuple[HostArray, HostArray]:
    """The rows and the columns that an index picks. They broadcast to the shape of the part."""
    parts = key if type(key) is tuple else (key, slice(None))
    if len(parts) != 2 or len(shape) != 2 or any(x is None or x is ... for x in parts):
        raise IndexError("Assign to a traced sparse array as `A[rows, columns]` or `A[rows]`.")
    rows, columns = map(_indexes, parts, shape)
    if slice in map(type, parts) and rows.ndim and columns.ndim:
        return rows.reshape(-1, 1), columns.reshape(1, -1)
    return rows, columns


class Assembly:
    """The entries by row and column, each with its slot in a traced buffer. Slot 0 holds 0."""

    def __init__(self, a: Entries) -> None:
        a = unique(a) if a.data.size else a
        self.pattern, self.zeros, self._count = a.pattern, a.zeros, a.data.size + 1
        self.buffer = dense(np.concatenate([np.zeros(1, a.data.dtype), a.values]))
        self._slots: dict[int, dict[int, int]] = {}
        if a.data.size:
            rows, columns = [seen(constant(x)).tolist() for x in a.pattern[3:]]
            for slot, (row, column) in enumerate(zip(rows, columns, strict=True), 1):
                self._slots.setdefault(row, {})[column] = slot

    def _look_up(self, rows: HostArray, columns: HostArray, adds: bool = False) -> HostArray:
        pairs, slots = np.broadcast(rows, columns), []
        for row, column in pairs:
            entries = self._slots.setdefault(int(row), {})
            if adds and column not in entries:
                entries[int(column)], self._count = self._count, self._count + 1
            slots.append(entries.get(column, 0))
        return np.array(slots, np.int64).reshape(pairs.shape)

    def read(self, rows: HostArray, columns: HostArray) -> Any:
        """The elements as a dense array."""
        slots = self._look_up(rows, columns)
        return self.buffer[slots if slots.ndim else int(slots)]

    def read_block(self, rows: HostArray, columns: HostArray) -> Entries:
        """A block of a LIL or DOK array, for the rows and columns that `np.ix_` gives."""
        slots = self._look_up(rows, columns)
        pattern = Pattern(*self.pattern[:2], slots.shape, *np.nonzero(slots))
        return Entries(pattern, dense(self.buffer[slots[slots > 0]]), Zeros.DROPPED)

    def write(self, rows: HostArray, columns: HostArray, values: Any) -> None:
        shape = np.broadcast_shapes(rows.shape, columns.shape)
        if values.ndim and np.squeeze(values).shape == tuple([n for n in shape if n != 1]):
            values = values.reshape(shape)
        if np.broadcast_shapes(values.shape, shape) != shape:
            raise ValueError(f"Values of shape {values.shape} do not fit a part of shape {shape}.")
        if values.size == 1 and is_static(values) and not values.item():
            self._clear(rows, columns)
            return
        slots = self._look_up(rows, columns, adds=True)
        if self._count > len(self.buffer):
            spare = np.zeros(self._count, self.buffer.dtype)
            self.buffer = dense(np.concatenate([self.buffer, spare]))
        self.buffer[slots if slots.ndim else int(slots)] = values

    def _clear(self, rows: HostArray, columns: HostArray) -> None:
        self.zeros = Zeros.UNKNOWN  # which of these zeros SciPy stores depends on its version
        if rows.ndim and not (rows.shape[1:] == (1,) and columns.shape[:-1] in ((), (1,))):
            for row, column in np.broadcast(rows, columns):
                self._slots.get(row, {}).pop(column, None)
            return
        is_cleared = np.zeros(self.pattern.shape[1], bool)
        is_cleared[columns] = True
        for row in rows.ravel().tolist():
            entries = self._slots.get(row, {}).items()
            self._slots[row] = {column: slot for column, slot in entries if not is_cleared[column]}

    def entries(self) -> Entries:
        triples = [(row, *x) for row, entries in self._slots.items() for x in entries.items()]
        triples.sort(key=operator.itemgetter(0, 1))
        rows, columns, slots = np.array(triples, np.int64).reshape(-1, 3).T.copy()
        pattern = self.pattern._replace(format="coo", rows=rows, columns=columns)
        a = with_zeros(pattern, gather(self.buffer, slots), self.zeros)
        if self.pattern.format in ("lil", "dok"):
            return with_zeros(a.pattern._replace(format=self.pattern.format), a.data, a.zeros)
        return converted(a, self.pattern.format)

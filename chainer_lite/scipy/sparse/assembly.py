"""Assigning to the elements of a sparse array, at a cost that follows the size of each write."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from chainer_lite.autograd.traced.array import TracedArray
from chainer_lite.autograd.traced.computing import is_static
from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.tracers import active_tracer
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
    return np.asarray(np.where(part < 0, part + length, part), np.int64)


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
    """The entries by row and column, each with its slot in a buffer. A missing one has slot -1.

    As in SciPy, the buffer of a CSR or CSC array is its `data` until an entry is added.
    """

    def __init__(self, a: Entries) -> None:
        a = unique(a) if a.data.size else a
        self.pattern, self._zeros, self._count = a.pattern, a.zeros, a.data.size
        self.buffer = a.data
        self._same_pattern: Entries | None = a
        if a.pattern.format not in ("csr", "csc"):
            self._reserve(self._count)
        self._slots: dict[int, dict[int, int]] = {}
        if a.data.size:
            rows, columns = [seen(constant(x)).tolist() for x in a.pattern[3:]]
            for slot, (row, column) in enumerate(zip(rows, columns, strict=True)):
                self._slots.setdefault(row, {})[column] = slot

    def _reserve(self, count: int) -> None:
        """Have a buffer of our own, with room for so many entries."""
        if self._same_pattern is not None or count >= len(self.buffer):
            spare = np.zeros(2 * count + 1 - len(self.buffer), self.buffer.dtype)
            self.buffer = dense(np.concatenate([dense(self.buffer), spare]))
            self._same_pattern = None

    def _look_up(self, rows: HostArray, columns: HostArray, adds: bool = False) -> HostArray:
        pairs, slots = np.broadcast(rows, columns), []
        for row, column in pairs:
            entries = self._slots.setdefault(int(row), {})
            if adds and column not in entries:
                entries[int(column)], self._count = self._count, self._count + 1
            slots.append(entries.get(column, -1))
        return np.array(slots, np.int64).reshape(pairs.shape)

    def _store(self, slots: HostArray, values: Any) -> None:
        if type(self.buffer) is not TracedArray:
            active_tracer().graph_break("assigns to a sparse array that shares a plain `data`")
        self.buffer[slots if slots.ndim else int(slots)] = values

    def element(self, row: HostArray, column: HostArray) -> Any:
        slot = int(self._look_up(row, column))
        return self.buffer[slot] if slot >= 0 else np.zeros((), self.buffer.dtype)

    def block(self, rows: HostArray, columns: HostArray) -> Entries:
        """The part at the rows and columns that `np.ix_` gives."""
        slots = self._look_up(rows, columns)
        pattern = Pattern(*self.pattern[:2], slots.shape, *np.nonzero(slots >= 0))
        return Entries(pattern, dense(self.buffer[slots[slots >= 0]]), Zeros.DROPPED)

    def write(self, rows: HostArray, columns: HostArray, values: Any) -> None:
        shape = np.broadcast_shapes(rows.shape, columns.shape)
        if values.ndim and np.squeeze(values).shape == tuple([n for n in shape if n != 1]):
            values = values.reshape(shape)
        if np.broadcast_shapes(values.shape, shape) != shape:
            raise ValueError(f"Values of shape {values.shape} do not fit a part of shape {shape}.")
        if values.size == 1 and is_static(values) and not values.item():
            self._clear(rows, columns, math.prod(shape))
            return
        count, slots = self._count, self._look_up(rows, columns, adds=True)
        if self._count > count:
            if self._same_pattern is not None and (is_old := slots < count).any():
                self._store(slots[is_old], np.broadcast_to(values, shape)[is_old])
            self._reserve(self._count)
        self._store(slots, values)

    def _stored_in(self, rows: HostArray, columns: HostArray) -> list[tuple[Any, Any]]:
        """The coordinates that have entries. For whole rows, only their entries are visited."""
        if rows.ndim and not (rows.shape[1:] == (1,) and columns.shape[:-1] in ((), (1,))):
            return [(i, j) for i, j in np.broadcast(rows, columns) if j in self._slots.get(i, ())]
        is_picked = np.zeros(self.pattern.shape[1], bool)
        is_picked[columns] = True
        return [(i, j) for i in rows.flat for j in self._slots.get(i, ()) if is_picked[j]]

    def _clear(self, rows: HostArray, columns: HostArray, size: int) -> None:
        stored = self._stored_in(rows, columns)
        if self.pattern.format not in ("csr", "csc"):
            for row, column in stored:
                self._slots[row].pop(column, None)
        elif stored:
            self._store(np.array([self._slots[row][column] for row, column in stored]), 0)
        if len(stored) < size:  # SciPy may store each of the other zeros, which we do not
            self._zeros = Zeros.UNKNOWN
            self._reserve(self._count)

    def entries(self) -> Entries:
        if self._same_pattern is not None:
            return self._same_pattern
        triples = [(row, *x) for row, entries in self._slots.items() for x in entries.items()]
        rows, columns, slots = np.array(sorted(triples), np.int64).reshape(-1, 3).T.copy()
        format, data = self.pattern.format, gather(self.buffer, slots)
        pattern = self.pattern._replace(rows=rows, columns=columns)
        if format in ("lil", "dok"):
            return with_zeros(pattern, data, Zeros.DROPPED)
        return converted(Entries(pattern._replace(format="coo"), data, self._zeros), format)

"""Small writes to a large array, kept as they came, so that each costs only its own size."""

from __future__ import annotations

import numpy as np

from chainer_lite.autograd.ops.indexes import ARRAY
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.autograd.ops.joining import Concat, Stack
from chainer_lite.autograd.ops.shaping import Reshape
from chainer_lite.autograd.variable import Variable, new_variable
from chainer_lite.backends.arrays import Array, Shape


def shaped(x: Variable, shape: Shape) -> Variable:
    return x if x.shape == shape else Reshape(shape).apply((x,))[0]


def picked(vector: Variable, places: Array) -> Variable:
    """`vector[places]` for integers on the host, as a slice where they are evenly spaced."""
    if places.ndim == 0:
        return GetItem((int(places),)).apply((vector,))[0]
    flat = places.ravel()
    step = int(flat[1] - flat[0]) if len(flat) > 1 else 1
    if not len(flat) or step <= 0 or (flat[1:] - flat[:-1] != step).any():
        index = new_variable(vector.device.send(places), False)
        return GetItem((ARRAY,)).apply((vector, index))[0]
    if len(flat) < len(vector):
        vector = GetItem((slice(int(flat[0]), int(flat[-1]) + 1, step),)).apply((vector,))[0]
    return shaped(vector, places.shape)


class WriteLog:
    """An array as *pieces*: the vector that it once was, and the values written since.

    For each of its positions, the log knows which piece has the number, and at which place.
    """

    def __init__(self, vector: Variable) -> None:
        self._pieces = [vector]
        self._vectors = {0: vector}  # the pieces that have been flattened
        self._owners = np.zeros(len(vector), np.intp)
        self._places = np.arange(len(vector))
        self.written = 0  # elements

    def append(self, positions: Array, values: Variable) -> None:
        """Where a position repeats, the last value counts."""
        flat = positions.ravel()
        self._owners[flat], self._places[flat] = len(self._pieces), np.arange(len(flat))
        self._pieces.append(values)
        self.written += len(flat)

    def count_pieces(self, positions: Array) -> int:
        """How many pieces `read` would have to join, at most."""
        owners = self._owners[positions.ravel()]
        return 1 + int(np.count_nonzero(owners[1:] != owners[:-1]))

    def _vector(self, owner: int) -> Variable:
        if owner not in self._vectors:
            piece = self._pieces[owner]
            self._vectors[owner] = shaped(piece, (piece.size,))
        return self._vectors[owner]

    def read(self, positions: Array) -> Variable:
        owners, places = self._owners[positions], np.asarray(self._places[positions])
        owner = int(owners.flat[0]) if owners.size else 0
        if owners.ndim and (owners != owner).any():
            return self._joined(owners.ravel(), places.ravel(), positions.shape)
        piece = self._pieces[owner]
        if piece.shape == places.shape and (places.ravel() == np.arange(places.size)).all():
            return piece
        return picked(self._vector(owner), places)

    def _joined(self, owners: Array, places: Array, shape: Shape) -> Variable:
        """The pieces' shares one after the other, and then put in order. Numbers take one op."""
        by_owner = np.argsort(owners, kind="stable")
        groups = np.split(by_owner, np.flatnonzero(np.diff(owners[by_owner])) + 1)
        pairs = [(int(owners[group[0]]), group) for group in groups]
        numbers = [(owner, group) for owner, group in pairs if not self._pieces[owner].ndim]
        parts = [Stack(0).of(*[self._pieces[owner] for owner, _ in numbers])] if numbers else []
        sources = np.empty(len(owners), np.intp)
        for at, (_, group) in enumerate(numbers):
            sources[group] = at
        length = len(numbers)
        for owner, group in pairs:
            if self._pieces[owner].ndim:
                parts.append(picked(self._vector(owner), places[group]))
                sources[group] = np.arange(length, length + len(group))
                length += len(group)
        return picked(Concat(0).of(*parts) if parts[1:] else parts[0], sources.reshape(shape))

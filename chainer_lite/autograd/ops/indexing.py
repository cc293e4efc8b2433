"""NumPy-style indexing, and its adjoint."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import any_input
from chainer_lite.autograd.constants import as_it_is_now
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Add
from chainer_lite.autograd.ops.shaping import Cast, Copy
from chainer_lite.autograd.variable import Operand, Variable, as_array
from chainer_lite.backends.arrays import Array, Shape, as_ndarray, as_plain, is_array, to_host
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.configuration import config
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import Scalar, array_call
from chainer_lite.kernels.registry import active_tracers
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies

_FEW_ELEMENTS = 1024  # filling so many with zeros costs less than the Python around it


class GetItem(Op):
    defers_gradients = True

    def __init__(self, index: tuple[Any, ...]) -> None:
        self.index = index

    def compute(self, x: Array) -> Array:
        return basic.gather(x, self.index)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Scatter(self.index, self.inputs[0].shape).of(gy),)

    def vjp_on_arrays(self, wanted: Wanted, *gys: Operand) -> Gradients:
        (gy,), shape = gys, self.inputs[0].shape
        if math.prod(shape) > _FEW_ELEMENTS + 8 * gy.size:
            return (SlicedSum(shape, self.index, gy),)
        return self.vjp(wanted, gy)


class GetItemAt(GetItem):
    """The 0-d arrays at some places of the index stand for scalars, which select a view."""

    def __init__(self, index: tuple[Any, ...], places: Shape) -> None:
        self.index = index
        self.places = places

    def compute(self, x: Array) -> Array:
        index = [Scalar(part) if at in self.places else part for at, part in enumerate(self.index)]
        y = array_call(operator.getitem, (x, tuple(index)), ())
        return y.array if type(y) is Scalar else y


class Scatter(Op):
    """Zeros of a shape, with the input added at an index."""

    def __init__(self, index: tuple[Any, ...], shape: Shape) -> None:
        self.index = index
        self.shape = shape

    def compute(self, values: Array) -> Array:
        return basic.scatter(values, self.index, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (GetItem(self.index).of(gy),)


class ScatterAll(Op):
    """Zeros of a shape, with each input added at its own index."""

    def __init__(self, indexes: tuple[tuple[Any, ...], ...], shape: Shape) -> None:
        self.indexes = indexes
        self.shape = shape

    def compute(self, *pieces: Array) -> Array:
        return basic.scatter_all(pieces, self.indexes, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        results = [None] * len(self.indexes)
        for position in wanted:
            results[position] = GetItem(self.indexes[position]).of(gy)
        return results


class SlicedSum:
    """A deferred gradient: zeros of a shape, with each of some pieces added at its index.

    The pieces are arrays or Variables. They are scattered together once they are as large as the
    whole. 16-bit terms are summed in float32.
    """

    def __init__(self, shape: Shape, index: tuple[Any, ...], piece: Operand) -> None:
        self._shape, self._dtype = shape, piece.dtype
        # A copy, because a user's op may refill the buffer that it has returned.
        own = Copy().of(piece) if working_dtype(piece.dtype) == piece.dtype else self._wide(piece)
        self._indexes, self._pieces = [index], [own]
        self._pending = max(piece.size, 1)
        self._total: Operand = None

    def _wide(self, term: Operand) -> Operand:
        dtype = working_dtype(self._dtype)
        return term if term.dtype == dtype else Cast(dtype).of(term)

    def plus(self, term: SlicedSum | Operand) -> SlicedSum:
        """Take in another that has one piece, or a whole gradient. That is not changed."""
        if not isinstance(term, SlicedSum):
            self._add(self._wide(term))
            return self
        self._indexes += term._indexes
        self._pieces += term._pieces
        self._pending += term._pending
        if self._pending >= math.prod(self._shape):
            self._scatter()
        return self

    def _add(self, term: Operand) -> None:
        self._total = term if self._total is None else Add().of(self._total, term)

    def _scatter(self) -> None:
        if self._pieces:
            self._add(ScatterAll(tuple(self._indexes), self._shape).of(*self._pieces))
            self._indexes, self._pieces, self._pending = [], [], 0

    def any_array(self) -> Array:
        return as_array(self._pieces[0] if self._pieces else self._total)

    def dense(self) -> Operand:
        with device_guard(self.any_array()):
            self._scatter()
            total = self._total
            return total if total.dtype == self._dtype else Cast(self._dtype).of(total)


def _in_a_trace(part: Any, x: Variable) -> Any:
    """A part of an index without proxies. A traced bound of a slice is looked at."""
    if type(part) is slice:
        bounds = part.start, part.stop, part.step
        return slice(*[operator.index(n) if type(n) is ArrayProxy else n for n in bounds])
    if not (type(part) is ArrayProxy or isinstance(part, Variable)):
        return part
    array = without_proxies(as_array(part))
    is_elsewhere = array is not None and not x.device.is_array_supported(array)
    return basic.send(array, x.device) if is_elsewhere else array


def as_index(x: Variable, slices: Any) -> tuple[Any, ...]:
    """An index for `x` as a tuple, in which each list is an array on the device of `x`."""
    # Old NumPy read a list as a tuple, unless it held only numbers.
    is_tuple = isinstance(slices, tuple) or (
        isinstance(slices, list)
        and not all(isinstance(p, int | float | np.generic) for p in slices)
    )
    index = []
    for part in slices if is_tuple else (slices,):
        if isinstance(part, list | tuple | range):
            part = as_ndarray(part, None if np.size(part) else np.intp)
        part = _in_a_trace(part, x) if active_tracers else as_array(part)
        if is_array(part):
            plain = part if type(part) is np.ndarray else as_plain(part)
            part = as_it_is_now(x.device.send_array(plain))
        index.append(part)
    if config.debug and x.xp is not np:  # CuPy would wrap around what NumPy refuses
        on_host = tuple([to_host(part) if is_array(part) else part for part in index])
        np.broadcast_to(False, x.shape)[on_host]
    return tuple(index)


def get_item(x: Operand, slices: Any) -> Variable:
    """`x[slices]`, by NumPy's rules. Where an index repeats, the gradients add up.

    A list that holds lists, arrays or slices is a tuple: `x[[rows, cols]]` is `x[rows, cols]`.

    On a GPU, entries of an index array that are out of range wrap around, as in CuPy. In debug
    mode they raise.
    """
    x = any_input("get_item", "x", x)
    index = as_index(x, slices)
    if active_tracers and x.xp is np:
        parts = slices if isinstance(slices, tuple) else (slices,)
        if places := [at for at, p in enumerate(parts) if type(p) is ArrayProxy and p._is_scalar]:
            return GetItemAt(index, tuple(places)).apply((x,))[0]
    return GetItem(index).apply((x,))[0]

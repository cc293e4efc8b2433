"""NumPy-style indexing, and its adjoint."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import is_batched, underlying_array
from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.batching.rules import all_batched, batch_size, moved
from chainer_lite.autograd.checks import any_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.gradient_forms import DeferredGradient, Gradient
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted, as_outputs
from chainer_lite.autograd.ops.arithmetic import Add, sum_of
from chainer_lite.autograd.ops.indexes import (
    ARRAY,
    SCALAR,
    Index,
    count_arrays,
    example_numbers,
    filled,
    is_basic,
    keeping_last_axis,
    per_example,
    placing,
    split_index,
)
from chainer_lite.autograd.ops.shaping import Cast, Copy, Transpose
from chainer_lite.autograd.variable import Operand, Variable, as_array
from chainer_lite.backends.arrays import Array, Shape, as_ndarray, as_plain, is_array, to_host
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.tracers import active_tracers
from chainer_lite.configuration import config
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.numpy_call import Scalar, array_call
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies

_FEW_ELEMENTS = 1024  # filling so many with zeros costs less than the Python around it


class GetItem(LinearOp):
    """`x[index]`. The inputs after x are the arrays that the index has placeholders for."""

    index: Index

    def __post_init__(self) -> None:
        if ARRAY in self.index or SCALAR in self.index:
            self._retained_inputs = tuple(range(1, 1 + count_arrays(self.index)))

    def compute(self, x: Array, *arrays: Array) -> Array:
        if not arrays:
            return basic.gather(x, self.index)
        if SCALAR not in self.index:
            return basic.gather(x, filled(self.index, arrays))
        y = array_call(operator.getitem, (x, filled(self.index, arrays, Scalar)), ())
        return y.array if type(y) is Scalar else y

    def vjp(self, wanted: Wanted, gy: Operand, *arrays: Operand) -> Gradients:
        shape = self.inputs[0].shape
        if math.prod(shape) > _FEW_ELEMENTS + 8 * gy.size:
            return DeferredSlices(shape, self.index, arrays, gy), *(None,) * len(arrays)
        return Scatter(self.index, shape).of(gy, *arrays), *(None,) * len(arrays)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        x, *arrays = inputs
        if 0 not in axes[1:]:
            return _with_shared_index(x, self.index, lambda x, index: GetItem(index).of(x, *arrays))
        ndim, size = x.ndim - (axes[0] == 0), batch_size(inputs, axes)
        index, arrays, start, count = per_example(self.index, inputs[1:], axes[1:], ndim)
        if axes[0] is None:
            return moved(GetItem(index).of(x, *arrays), start, 0)
        y = GetItem((ARRAY, *index)).of(x, example_numbers(size, count, x.device), *arrays)
        return Transpose(placing(y.ndim, start, count)).apply((y,))


class Scatter(LinearOp):
    """Zeros of a shape, with the first input added at an index. It is the adjoint of GetItem."""

    index: Index
    shape: Shape

    def __post_init__(self) -> None:
        if ARRAY in self.index or SCALAR in self.index:
            self._retained_inputs = tuple(range(1, 1 + count_arrays(self.index)))

    def compute(self, values: Array, *arrays: Array) -> Array:
        return basic.scatter(
            values, filled(self.index, arrays) if arrays else self.index, self.shape
        )

    def vjp(self, wanted: Wanted, gy: Operand, *arrays: Operand) -> Gradients:
        return GetItem(self.index).of(gy, *arrays), *(None,) * len(arrays)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        size, (values, *arrays) = batch_size(inputs, axes), inputs
        if 0 not in axes[1:]:
            shape = (size, *self.shape) if is_basic(self.index) else (*self.shape, size)
            return _with_shared_index(
                values, self.index, lambda x, index: Scatter(index, shape).of(x, *arrays)
            )
        values = all_batched(inputs, axes)[0]
        index, arrays, start, count = per_example(self.index, inputs[1:], axes[1:], len(self.shape))
        order = placing(values.ndim, start, count)
        values = Transpose(tuple(map(order.index, range(values.ndim)))).of(values)
        numbers = example_numbers(size, count, values.device)
        return Scatter((ARRAY, *index), (size, *self.shape)).apply((values, numbers, *arrays))


def _with_shared_index(x: Variable, index: Index, apply: Callable[..., Variable]) -> Variable:
    """Index all examples alike. The batch axis goes last, where no advanced index moves it."""
    if is_basic(index):
        return apply(x, (slice(None), *index))
    return moved(apply(moved(x, 0, -1), keeping_last_axis(index)), -1, 0)


class ScatterAll(LinearOp):
    """The sum of a Scatter for each of its first inputs. The indexes' arrays follow those."""

    indexes: tuple[Index, ...]
    shape: Shape

    def __post_init__(self) -> None:
        first = len(self.indexes)
        self._retained_inputs = tuple(range(first, first + sum(map(count_arrays, self.indexes))))

    def _shares(self, values: Sequence[Any]) -> list[tuple[Any, ...]]:
        """One value for each array of the indexes, in a tuple for each index."""
        remaining = iter(values)
        return [tuple(itertools.islice(remaining, count_arrays(index))) for index in self.indexes]

    def compute(self, *inputs: Array) -> Array:
        pieces, arrays = inputs[: len(self.indexes)], inputs[len(self.indexes) :]
        indexes = tuple(map(filled, self.indexes, self._shares(arrays))) if arrays else self.indexes
        return basic.scatter_all(pieces, indexes, self.shape)

    def vjp(self, wanted: Wanted, gy: Operand, *arrays: Operand) -> Gradients:
        results: list[Operand | None] = [None] * len(self.inputs)
        shares = self._shares(arrays)
        for at in wanted:
            if at < len(self.indexes):
                results[at] = GetItem(self.indexes[at]).of(gy, *shares[at])
        return results

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        count, size = len(self.indexes), batch_size(inputs, axes)
        pieces, arrays = all_batched(inputs, axes)[:count], inputs[count:]
        if 0 not in axes[count:]:
            scatter = ScatterAll(tuple(map(keeping_last_axis, self.indexes)), (*self.shape, size))
            return moved(scatter.of(*[moved(x, 0, -1) for x in pieces], *arrays), -1, 0)
        total = None
        parts = self.indexes, pieces, self._shares(arrays), self._shares(axes[count:])
        for index, piece, own, own_axes in zip(*parts, strict=True):
            term = Scatter(index, self.shape).batch((piece, *own), (0, *own_axes))
            total = sum_of(total, *as_outputs(term))
        return total


class DeferredSlices(DeferredGradient):
    """Zeros of a shape, with each of some pieces added at its index.

    The pieces are arrays or Variables. They are scattered together once they are as large as the
    whole, so their cost follows their own sizes. 16-bit terms are summed in float32.
    """

    priority = 2

    def __init__(
        self, shape: Shape, index: Index, arrays: Sequence[Operand], piece: Operand
    ) -> None:
        self._shape, self._dtype = shape, piece.dtype
        # A copy, because a user's op may refill the buffer that it has returned.
        own = Copy().of(piece) if working_dtype(piece.dtype) == piece.dtype else self._wide(piece)
        self._indexes, self._arrays, self._pieces = [index], list(arrays), [own]
        self._pending = max(piece.size, 1)
        self._total: Operand | None = None

    def _wide(self, term: Operand) -> Operand:
        dtype = working_dtype(self._dtype)
        return term if term.dtype == dtype else Cast(dtype).of(term)

    def plus(self, term: Gradient) -> DeferredSlices:
        if not isinstance(term, DeferredSlices):
            self._add(self._wide(term.unrounded() if isinstance(term, DeferredGradient) else term))
            return self
        self._indexes += term._indexes
        self._arrays += term._arrays
        self._pieces += term._pieces
        self._pending += term._pending
        if self._pending >= math.prod(self._shape):
            self._scatter()
        return self

    def _add(self, term: Operand) -> None:
        self._total = term if self._total is None else Add().of(self._total, term)

    def _scatter(self) -> None:
        if self._pieces:
            scatter = ScatterAll(tuple(self._indexes), self._shape)
            self._add(scatter.of(*self._pieces, *self._arrays))
            self._indexes, self._arrays, self._pieces, self._pending = [], [], [], 0

    def any_array(self) -> Array:
        return underlying_array(self._pieces[0] if self._pieces else self._total)

    def dense(self) -> Operand:
        with device_guard(self.any_array()):
            self._scatter()
            total = self._total
            assert total is not None  # there was a piece from the start
            return total if total.dtype == self._dtype else Cast(self._dtype).of(total)


def gather(x: Operand, index: tuple[Any, ...]) -> Operand:
    """`x[index]`, unchecked, for an index that may hold arrays on the device of `x`."""
    static, arrays = split_index(index)
    return GetItem(static).of(x, *arrays)


def scatter(values: Operand, index: tuple[Any, ...], shape: Shape) -> Operand:
    """The adjoint of `gather`."""
    static, arrays = split_index(index)
    return Scatter(static, shape).of(values, *arrays)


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


def _batched_part(part: Variable) -> Operand:
    if part.dtype.kind not in "iu":
        raise InvalidType(
            f"vmap: an index that differs between the examples must be integers, not {part.dtype}. "
            "A mask would give each another shape, so use np.where."
        )
    return stop_gradient(part)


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
        if is_batched(part):
            part = _batched_part(part)
        else:
            part = _in_a_trace(part, x) if active_tracers else as_array(part)
        if is_array(part):
            part = x.device.send_array(part if type(part) is np.ndarray else as_plain(part))
        index.append(part)
    if (
        config.debug and x.xp is not np and not any(map(is_batched, index))
    ):  # CuPy would wrap around what NumPy refuses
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
    if type(slices) is int or (type(slices) is slice and not active_tracers):
        return GetItem((slices,)).apply((x,))[0]
    index, arrays = split_index(as_index(x, slices))
    if arrays and active_tracers and x.xp is np:
        parts = slices if isinstance(slices, tuple) else (slices,)
        places = [at for at, p in enumerate(parts) if type(p) is ArrayProxy and p._is_scalar]
        index = tuple([SCALAR if at in places else part for at, part in enumerate(index)])
    return GetItem(index).apply((x, *arrays))[0]

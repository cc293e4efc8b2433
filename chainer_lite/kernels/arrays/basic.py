"""Kernels that create, copy, view and index arrays.

Those that are also called outside of ops choose their device themselves.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, array_module, force_array, is_array
from chainer_lite.backends.devices import CPU, Device, device_guard
from chainer_lite.backends.dtypes import DType, is_float, upcast, working_dtype
from chainer_lite.configuration import config
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.registry import PURE, VIEW, first, kernel, writes

_numba = jit.back_end(__package__, "basic_on_numba")


@kernel(PURE, "numpy cupy", plan="basic_on_numba.full")
def full(shape: Shape, value: Any, dtype: DType, device: Device) -> Array:
    if device is CPU:  # several times faster than `np.full`
        result = np.empty(shape, dtype)
        result[...] = value
        return result
    with device.create_context():
        return device.xp.full(shape, value, dtype)


@kernel(PURE, "numpy numba cupy", plan="basic_on_numba.copy")
def copy(x: Array) -> Array:
    if type(x) is not np.ndarray:
        with device_guard(x):
            return x.copy(order="C")
    if jit.is_worthwhile(x.size, x.dtype) and (y := _numba().copy.run((x,))) is not None:
        return y
    return x.copy(order="C")


def have_same_bits(a: Array, b: Array) -> bool:
    """Compare NumPy arrays of one dtype, such that -0.0 differs from 0.0 and NaN equals itself."""
    if a.dtype.kind == "c":
        return have_same_bits(a.real, b.real) and have_same_bits(a.imag, b.imag)
    if not is_float(a.dtype) or a.itemsize > 8:
        return bool(np.array_equal(a, b))
    return bool(np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}")))


@kernel(PURE, "numpy numba", view="maybe")
def snapshot(x: Array, earlier: Array | None) -> Array:
    """A copy of a NumPy array that nobody will write to. An earlier one serves if it is equal."""
    # A view, since a tracer would take the same object for the same value in every replay.
    return earlier.view() if earlier is not None and have_same_bits(earlier, x) else copy(x)


@kernel(PURE, "numpy cupy", view="maybe", plan="basic_on_numba.cast")
def cast(x: Array, dtype: DType) -> Array:
    if type(x) is np.ndarray:
        return x.astype(dtype, copy=False)
    with device_guard(x):
        return x.astype(dtype, copy=False)


@kernel(PURE, "numpy cupy", view="maybe")
def send(x: Array, device: Device) -> Array:
    return device.send_array(x)


@kernel(writes(first), "numpy cupy", plan="basic_on_numba.assign")
def assign(target: Array, value: Array) -> None:
    with device_guard(target):
        target[...] = value


@kernel(writes(first), "numpy cupy", view="maybe", plan="basic_on_numba.add_into")
def add_into(total: Array, x: Array) -> Array:
    total += x
    return total


@kernel(PURE, "numpy cupy")
def compare(comparison: Callable[[Any, Any], Any], a: Array, b: Any) -> Array:
    with device_guard(a):
        return force_array(comparison(a, b))


@kernel(VIEW, "numpy cupy", plan="basic_on_numba.reshape")
def reshape(x: Array, shape: Shape) -> Array:
    return x.reshape(shape)


@kernel(VIEW, "numpy cupy", plan="basic_on_numba.transpose")
def transpose(x: Array, axes: Shape) -> Array:
    return x.transpose(axes)


@kernel(VIEW, "numpy cupy", plan="basic_on_numba.broadcast_to")
def broadcast_to(x: Array, shape: Shape) -> Array:
    if type(x) is not np.ndarray or not (x.flags.c_contiguous and x.dtype.kind == "f" and x.size):
        return array_module(x).broadcast_to(x, shape)
    # `np.broadcast_to` takes as long as a small op.
    strides = [0] * (len(shape) - x.ndim) + list(x.strides)
    for axis, length in enumerate(x.shape, len(shape) - x.ndim):
        if length == 1:
            strides[axis] = 0
    result = np.ndarray(shape, x.dtype, x, 0, strides)
    result.setflags(write=False)
    return result


@kernel(PURE, "numpy cupy", plan="basic_on_numba.concatenate")
def concatenate(arrays: tuple[Array, ...], axis: int) -> Array:
    return array_module(arrays[0]).concatenate(arrays, axis)


@kernel(VIEW, "numpy cupy", plan="basic_on_numba.split")
def split(x: Array, bounds: Shape, axis: int) -> tuple[Array, ...]:
    """Views of the stretches of `axis` between consecutive bounds."""
    before = (slice(None),) * axis
    return tuple([x[(*before, slice(bounds[i], bounds[i + 1]))] for i in range(len(bounds) - 1)])


@kernel(PURE, "numpy cupy", plan="basic_on_numba.stack")
def stack(arrays: tuple[Array, ...], axis: int) -> Array:
    new_axis = (*(slice(None),) * axis, None)
    return concatenate(tuple([x[new_axis] for x in arrays]), axis)


@kernel(VIEW, "numpy cupy", plan="basic_on_numba.unstack")
def unstack(x: Array, axis: int) -> tuple[Array, ...]:
    """A view for each position along `axis`."""
    before: tuple[Any, ...] = (slice(None),) * axis
    return tuple([x[(*before, position, ...)] for position in range(x.shape[axis])])


@kernel(VIEW, "numpy cupy")
def flip(x: Array, axes: Shape) -> Array:
    steps: list[Any] = [slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim)]
    return x[(*steps, ...)]


@kernel(
    PURE,
    "numpy cupy",
    view="maybe",
    may_raise=True,
    sized_by_data="maybe",
    plan="basic_on_numba.gather",
)
def gather(x: Array, index: tuple[Any, ...]) -> Array:
    return force_array(x[index])


def _may_repeat(index: tuple[Any, ...]) -> bool:
    return any(is_array(part) and part.dtype.kind != "b" for part in index)


@kernel(PURE, "numpy cupy", may_raise=True, plan="basic_on_numba.scatter")
def scatter(values: Array, index: tuple[Any, ...], shape: Shape) -> Array:
    """The adjoint of `gather`: zeros of `shape`, with the values added at the index."""
    xp = array_module(values)
    if not _may_repeat(index):
        result = xp.zeros(shape, values.dtype)
        result[index] = values
        return result
    result = xp.zeros(shape, working_dtype(values.dtype))
    add_at(result, index, upcast(values))
    return result.astype(values.dtype, copy=False)


@kernel(PURE, "numpy cupy", may_raise=True, plan="basic_on_numba.scatter_all")
def scatter_all(
    pieces: tuple[Array, ...], indexes: tuple[tuple[Any, ...], ...], shape: Shape
) -> Array:
    """The sum of a `scatter` for each piece. The pieces have one working dtype."""
    total = array_module(pieces[0]).zeros(shape, pieces[0].dtype)
    for index, piece in zip(indexes, pieces, strict=True):
        _add_at_any_index(total, index, piece)
    return total


def _add_at_any_index(total: Array, index: tuple[Any, ...], values: Array) -> None:
    if _may_repeat(index):
        add_at(total, index, values)
    else:
        total[index] += values


@kernel(PURE, "numpy cupy", may_raise=True)
def scatter_add(x: Array, index: tuple[Any, ...], values: Array) -> Array:
    """A copy of `x`, with the values added at the index."""
    total = x.astype(working_dtype(x.dtype), order="C")
    _add_at_any_index(total, index, upcast(values))
    return total.astype(x.dtype, copy=False)


def add_at(total: Array, index: Any, values: Array) -> None:
    """`total[index] += values`, where an index that appears twice adds twice."""
    xp = array_module(total)
    if xp is not np:
        warn_of_atomic_adds("values with equal indexes")
        if total.dtype.kind == "c":  # which has no atomic add
            xp.add.at(total.real, index, values.real)
            total, values = total.imag, values.imag
    xp.add.at(total, index, values)


def warn_of_atomic_adds(what: str) -> None:
    if config.warn_nondeterministic:
        warnings.warn(f"A GPU adds {what} in no fixed order.", stacklevel=2)

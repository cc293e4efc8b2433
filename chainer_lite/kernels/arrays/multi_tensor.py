"""Multi-tensor apply: kernels over many arrays of one device, such as a model's gradients."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from chainer_lite.backends.arrays import Array, force_array, is_gpu_array
from chainer_lite.backends.devices import device_guard, get_device_from_array
from chainer_lite.backends.dtypes import DType, upcast
from chainer_lite.kernels.cuda import multi_tensor
from chainer_lite.kernels.cuda.code import Code
from chainer_lite.kernels.cuda.layouts import empty
from chainer_lite.kernels.registry import PURE, kernel, writes

_Item = TypeVar("_Item")
_Pairs = tuple[tuple[Array, Array], ...]

_SQUARE = Code("square", ("x",), (), ("W(x) * W(x)",))
_NOT_FINITE = Code("not_finite", ("x",), (), ("!isfinite(W(x))",))
_QUOTIENT = Code("quotient", ("target", "x"), ("divisor",), ("W(x) / divisor",))
_FOLLOW = Code(
    "follow", ("master", "stored"), (), ("W(A1(master)) == W(stored) ? master : W(stored)",)
)


def _first_of_each(pairs: _Pairs, *_: Any) -> list[Array]:
    return [pair[0] for pair in pairs]


def by_device(items: Iterable[_Item], array_of: Callable[[_Item], Array]) -> list[list[_Item]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[device_id(array_of(item))].append(item)
    return list(groups.values())


def device_id(array: Array) -> int:
    return -1 if isinstance(array, np.ndarray) else int(array.data.device_id)


def _sum_of_squares_on_numpy(array: Array) -> Any:
    if array.dtype == np.float32:
        flat = array.ravel("K")
        with np.errstate(over="ignore"):
            total = np.einsum("i,i", flat, flat)
        if np.isfinite(total):  # exploding gradients overflow float32
            return np.float64(total)
    return np.square(array.astype(np.float64, copy=False)).sum()


@kernel(PURE, "numpy cupy")
def sum_of_squares(arrays: tuple[Array, ...]) -> Array:
    """The sum of the squares of all elements, as one float64 that stays on the device."""
    if is_gpu_array(arrays[0]):
        with device_guard(arrays[0]):
            return multi_tensor.total(_SQUARE, arrays)
    return np.asarray(sum(map(_sum_of_squares_on_numpy, arrays)))


@kernel(PURE, "numpy cupy")
def any_not_finite(arrays: tuple[Array, ...]) -> Array:
    """Whether any element is NaN or infinite, as one bool that stays on the device."""
    if is_gpu_array(arrays[0]):
        with device_guard(arrays[0]):
            return multi_tensor.total(_NOT_FINITE, arrays) > 0
    return np.asarray(not all(np.isfinite(array).all() for array in arrays))


@kernel(PURE, "numpy cupy")
def divided(
    arrays: tuple[Array, ...], divisor: Any, dtypes: tuple[DType, ...]
) -> tuple[Array, ...]:
    """New arrays of these dtypes. The divisor is a number, or a float64 on any device."""
    pairs = zip(arrays, dtypes, strict=True)
    if is_gpu_array(arrays[0]):
        with device_guard(arrays[0]):
            if is_gpu_array(divisor):
                divisor = get_device_from_array(arrays[0]).send(divisor)
            results = tuple([empty(x.shape, dtype) for x, dtype in pairs])
            multi_tensor.update(_QUOTIENT, list(zip(results, arrays, strict=True)), (divisor,))
        return results
    return tuple([force_array(upcast(x) / float(divisor), dtype) for x, dtype in pairs])


@kernel(writes(_first_of_each), "numpy cupy")
def assign(pairs: _Pairs, divisor: int) -> None:
    """Write the second of each pair, divided, into the first."""
    if is_gpu_array(pairs[0][0]):
        with device_guard(pairs[0][0]):
            multi_tensor.update(_QUOTIENT, pairs, (divisor,))
        return
    for target, value in pairs:
        if divisor == 1:
            target[...] = value
        else:
            with np.errstate(over="ignore"):  # loss scaling looks for overflows itself
                np.divide(upcast(value), divisor, out=target, casting="unsafe")


@kernel(writes(_first_of_each), "numpy cupy")
def follow(pairs: _Pairs) -> None:
    """Copy into each master the elements that someone has changed in its rounded copy."""
    if is_gpu_array(pairs[0][0]):
        with device_guard(pairs[0][0]):
            multi_tensor.update(_FOLLOW, pairs, ())
        return
    for master, stored in pairs:
        np.copyto(master, stored.astype(master.dtype), where=master.astype(stored.dtype) != stored)

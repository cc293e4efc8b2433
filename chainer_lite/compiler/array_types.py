"""The type of an array in the IR. A replay's arrays lie in memory as the traced ones did."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, is_array, is_gpu_array
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import DType


class ArrayType(NamedTuple):
    """All that is known of an array but its numbers and its address."""

    shape: Shape
    strides: Shape
    dtype: DType
    device: int  # -1 is the CPU


def type_of(value: Any) -> ArrayType | None:
    if type(value) is np.ndarray:
        return ArrayType(value.shape, value.strides, value.dtype, -1)
    if not is_array(value):
        return None
    device = value.data.device_id if is_gpu_array(value) else -1
    return ArrayType(value.shape, value.strides, value.dtype, device)


def type_test(expression: str, array: Array, first: int) -> tuple[str, tuple[Any, ...]]:
    """A guard's test that an array is laid out like this one, and its objects from `first` on."""
    kind, dtype = f"{{{first}}}", f"{{{first + 1}}}"
    test = f"type(array := {expression}) is {kind} and array.dtype == {dtype}"
    test += f" and array.shape == {array.shape} and array.strides == {array.strides}"
    if is_gpu_array(array):
        test += f" and array.data.device_id == {array.data.device_id}"
    return test, (type(array), array.dtype)


def root_of(array: Array | memoryview) -> Any:
    """The object that owns the array's memory, through views, stride tricks and buffers."""
    if is_gpu_array(array):
        return array.data.mem
    while (
        base := getattr(array, "obj" if type(array) is memoryview else "base", None)
    ) is not None:
        array = base
    return array


def address_of(array: Array) -> int:
    return int(array.data.ptr if is_gpu_array(array) else array.__array_interface__["data"][0])


def empty(array_type: ArrayType) -> Array:
    """An array with exactly these strides, which must be those of a dense one."""
    shape, strides, dtype, device = array_type
    if device < 0:
        return np.ndarray(
            shape, dtype, np.empty(shape, dtype).reshape(-1).view(np.uint8), 0, strides
        )
    cupy = load_cupy()
    on_gpu: Array = cupy.ndarray(shape, dtype, cupy.empty(shape, dtype).data, strides)
    return on_gpu


def is_dense(array_type: ArrayType) -> bool:
    size = array_type.dtype.itemsize
    for stride, length in sorted(zip(array_type.strides, array_type.shape, strict=True)):
        if length > 1 and stride != size:
            return False
        size *= length
    return True


def is_in_c_order(array_type: ArrayType) -> bool:
    strides = [
        stride
        for stride, length in zip(array_type.strides, array_type.shape, strict=True)
        if length > 1
    ]
    return is_dense(array_type) and strides == sorted(strides, reverse=True)

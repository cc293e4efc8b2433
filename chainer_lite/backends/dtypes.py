"""Facts about a single dtype. `promotion.py` says how several are combined."""

from __future__ import annotations

import numbers
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.backends.arrays import Array

DType: TypeAlias = "np.dtype[Any]"

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)


def is_float(dtype: DType) -> bool:
    kind = dtype.kind
    return kind == "f" or (kind == "V" and dtype.type.__name__ == "bfloat16")  # `name` is slow


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_inexact(dtype: DType) -> bool:
    """A float or a complex dtype. These are the ones that have derivatives."""
    return dtype.kind in "fc" or is_float(dtype)


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's parts. Any other is returned as it is."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that holds a float or complex one."""
    return np.promote_types(working_dtype(dtype), np.complex64)


def is_real_number(value: object) -> bool:
    """A Python or NumPy scalar that is real. bfloat16 is not registered as a `numbers.Real`."""
    return isinstance(value, numbers.Real) or (
        isinstance(value, np.generic) and is_float(value.dtype)
    )


def working_dtype(dtype: DType) -> DType:
    """The dtype to compute in. The 16-bit floats are storage formats."""
    return FLOAT32 if dtype.itemsize == 2 and is_float(dtype) else dtype


def upcast(array: Array) -> Array:
    """Convert a 16-bit float array to float32, and return any other as it is."""
    return array if array.itemsize != 2 else array.astype(working_dtype(array.dtype), copy=False)


def epsilon(dtype: DType) -> float:
    """The gap between 1 and the next larger number of a float dtype."""
    return 2.0**-7 if dtype.kind == "V" else float(np.finfo(dtype).eps)


def check_can_hold(dtype: DType, integer: int) -> None:
    """Check that a number would not wrap around in a Variable of an integer dtype."""
    if dtype.kind in "iu" and not (limits := np.iinfo(dtype)).min <= integer <= limits.max:
        raise OverflowError(
            f"A Variable of {dtype} cannot hold the integer {integer}. Convert the Variable to a "
            "wider dtype with `astype`."
        )

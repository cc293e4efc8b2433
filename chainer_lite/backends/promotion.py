"""The dtype in which operands of different dtypes are combined.

*Plain* values are arrays, lists and numbers. *Integers* include booleans.

| Operands | Are combined in | Decided by |
| --- | --- | --- |
| Variables in elementwise ops and joins; a layer's bias | their one dtype, or refused | `==` |
| A float or complex Variable and a plain real value | the Variable's | `dtype_beside` |
| The same and a plain complex value | complex, of the Variable's precision | `dtype_beside` |
| An integer Variable and a plain integer array | one that holds both, or refused | `dtype_beside` |
| An integer Variable and an integer number | the Variable's, or refused | `check_can_hold` |
| An integer Variable and a plain float | refused | `dtype_beside` |
| Floats in `matmul`, `einsum` and `solve` | the narrowest that holds all | `common_dtype` |
| Variables in NumPy's functions | the widest float, or else NumPy's choice | `widest_float` |
| A layer's input and weight | the input's | `weight_dtype` |
| A normalization's input and parameters | the input's, but at least float32 | `working_dtype` |

The last gives a result in the input's dtype. A function here returns None where it refuses, and
its caller words the error. `check_can_hold` and `working_dtype` concern one dtype: see `dtypes.py`.

Under autocast, float32 and the 16-bit floats go together wherever they meet: see `Autocast`.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable

import numpy as np

from chainer_lite.backends.dtypes import (
    FLOAT32,
    DType,
    complex_dtype,
    is_float,
    is_inexact,
    working_dtype,
)
from chainer_lite.configuration import current_settings


def common_dtype(a: DType, b: DType) -> DType:
    """The narrowest dtype that holds two float or complex dtypes."""
    if a.kind == "c" or b.kind == "c":
        return np.promote_types(complex_dtype(a), complex_dtype(b))
    if a.itemsize == b.itemsize and a != b:  # float16 and bfloat16
        return FLOAT32
    return a if a.itemsize >= b.itemsize else b


def common_integer_dtype(a: DType, b: DType) -> DType | None:
    """The narrowest integer dtype that holds both. NumPy would give a float where there is none."""
    dtype = np.promote_types(a, b)
    return dtype if dtype.kind in "biu" else None


def dtype_beside(variable: DType, plain: DType) -> DType | None:
    """The dtype in which a Variable is combined with a plain array."""
    if is_inexact(plain) and not is_inexact(variable):
        return None
    if plain.kind == "c":
        return complex_dtype(variable)
    if variable.itemsize == 2 and is_float(plain) and plain != variable:
        return result_dtype(variable)
    return common_integer_dtype(variable, plain) if variable.kind in "biu" else variable


def widest_float(dtypes: Iterable[DType]) -> DType | None:
    """The `common_dtype` of the floats among the dtypes, real or complex, if there are any."""
    floats = list(filter(is_inexact, dtypes))
    return functools.reduce(common_dtype, floats) if floats else None


def weight_dtype(x: DType) -> DType:
    """The dtype in which a layer uses its weight, given its input's. The stored one has no say."""
    return x


class Autocast(enum.Enum):
    """What autocast converts an op's float32 and 16-bit inputs to. Each op class declares one."""

    HALF = enum.auto()  # the 16-bit dtype of the block
    FLOAT32 = enum.auto()
    WIDEST = enum.auto()  # float32 if they differ
    NOTHING = enum.auto()  # the op takes any mix

    def common_dtype(self, dtypes: Iterable[DType], half: DType) -> DType | None:
        """The dtype for inputs that autocast manages. None leaves them as they are."""
        if self is Autocast.WIDEST:
            return FLOAT32 if len(set(dtypes)) > 1 else None
        return {Autocast.HALF: half, Autocast.FLOAT32: FLOAT32}.get(self)


def is_managed(dtype: DType | None) -> bool:
    """Tell whether autocast converts this dtype: whether it is float32 or a 16-bit float."""
    return dtype is not None and working_dtype(dtype) == FLOAT32


def autocast_joins(a: DType, b: DType) -> bool:
    """Tell whether autocast is on, and will convert inputs of these two dtypes to one."""
    return bool(current_settings().autocast) and is_managed(a) and is_managed(b)


def result_dtype(x: DType) -> DType:
    """The dtype of a statistic or a loss: its input's, but under autocast at least float32."""
    return working_dtype(x) if x.itemsize == 2 and current_settings().autocast else x

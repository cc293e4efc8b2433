"""Making arrays of traced values, and arrays that traced values will be written into."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.ops.shaping import Copy
from chainer_lite.autograd.traced import writes
from chainer_lite.autograd.traced.array import TracedArray, traced
from chainer_lite.autograd.traced.computing import (
    adopted,
    as_variable_of,
    has_variables,
    is_in_any_transform,
)
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.tracers import active_tracer, is_tracing
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.pytree import leaves
from chainer_lite.tracing.proxy import ArrayProxy

__all__ = [
    "array",
    "has_traced_values",
    "in_no_set_order",
    "is_in_any_transform",
    "is_watched",
    "to_be_filled",
]

__capture__ = "relay"


def is_watched() -> bool:
    """Tell whether a transform or `compile` is following what happens to arrays."""
    return is_in_any_transform() or is_tracing()


def has_traced_values(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Tell whether a Variable, a traced array or a proxy of `compile` is among the arguments."""
    if has_variables(args, kwargs) or (args and hasattr(type(args[0]), "_traced_array")):
        return True
    return is_tracing() and any(type(x) is ArrayProxy for x in leaves((args, dict(kwargs))))


def to_be_filled(blank: Any) -> Any:
    """A new plain array as one that takes the values which are being followed."""
    if is_in_any_transform():
        return adopted(blank, (), {})
    if (
        type(blank) is not np.ndarray
        or blank.dtype.kind not in "biufc"
        or not blank.flags.c_contiguous
    ):
        return blank
    return active_tracer().proxy(basic.copy(blank))


def array(values: Any, dtype: Any, copy: bool | None, order: str | None, ndmin: int = 0) -> Any:
    """`np.array` of a value that is traced, or of a nested list that holds one."""
    if hasattr(type(values), "_traced_array"):  # it stands for an np.matrix
        values = values._traced_array
    x = values
    if not (isinstance(values, Variable) or type(values) is ArrayProxy):
        if copy is False:
            raise ValueError("An array cannot be made of a list without a copy.")
        x = _of_list(values, dtype)
    if isinstance(x, Variable) and type(x) is not TracedArray:
        x = writes.converted(x, x.dtype if dtype is None else np.dtype(dtype))
        x = Copy().of(x) if copy else x
    else:
        x = x[...] if _is_immutable(x) else x
        y = x.astype(x.dtype if dtype is None else dtype, order or "K", copy=bool(copy))
        if copy is False and y is not x:
            raise ValueError("This array cannot be converted without a copy.")
        x = y
    return x[(None,) * (ndmin - x.ndim)] if x.ndim < ndmin else x


def in_no_set_order(x: Any) -> Any:
    """A new array, as one for which NumPy's layout is not known."""
    return traced(as_variable(x), order=None) if type(x) is TracedArray and x.ndim > 1 else x


def _is_immutable(x: Any) -> bool:
    return bool(x._is_scalar if type(x) is ArrayProxy else x._is_number)


def _of_list(values: Any, dtype: Any) -> Any:
    if not has_variables((values,), {}):
        joined = _stacked(values, dtype).copy()  # in C order
        return adopted(joined, (), {})
    x = as_variable_of(values)
    has_real_variable = any(
        type(y) is not TracedArray and isinstance(y, Variable) for y in leaves(values)
    )
    return x if has_real_variable and not is_in_any_transform() else traced(x)


def _stacked(values: Any, dtype: Any) -> Any:
    """A nested list that holds proxies, by calls that a replay repeats."""
    if isinstance(values, list | tuple) and values:
        return np.stack([_stacked(value, dtype) for value in values])
    return values if type(values) is ArrayProxy else np.array(values, dtype)

"""Turning whatever NumPy takes as an array into Variables."""

from __future__ import annotations

import functools
import numbers
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.constants import stackwise, stop_gradient, without_gradient
from chainer_lite.autograd.numpy_dispatch import (
    follows_numpy,
    has_fractions,
    on_arrays,
    variables_in,
)
from chainer_lite.autograd.ops.arithmetic import like
from chainer_lite.autograd.ops.complex_parts import real
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends.arrays import as_ndarray, is_array, to_host
from chainer_lite.backends.dtypes import FLOAT64, DType, complex_dtype, is_inexact
from chainer_lite.backends.promotion import common_dtype, widest_float
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.array.joining import stack
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays.requiring import require_all
from chainer_lite.support.pytree import map_leaves
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.proxy import ArrayProxy, as_fill, without_proxies


def together(*values: Any) -> list[Variable]:
    """Variables, arrays, numbers and nested lists of them, as Variables of one float dtype.

    It is the widest among the Variables. Plain values have no say in it, but a complex one makes
    it complex. In a call on traced arrays it is NumPy's choice, in which only Python's numbers
    have no say.
    """
    variables = [x for x in variables_in(values) if not x._stands_for_array]
    if (dtype := widest_float([x.dtype for x in variables])) is None:
        raise TypeError("A float Variable was given as an argument that can have no gradient.")
    if follows_numpy.get():
        dtype = functools.reduce(_promoted, values, dtype)
    first = next(x for x in variables if is_inexact(x.dtype))
    model = cast(first, dtype)
    return _alike([model if value is first else _converted(value, model) for value in values])


def as_arrays(*values: Any) -> list[Variable]:
    """`together`, for a function that starts with `np.asarray`: Python's numbers have a say too."""
    if not follows_numpy.get():
        return together(*values)
    return together(*[np.asarray(x)[()] if type(x) in (int, float, complex) else x for x in values])


def in_double(x: Variable) -> Variable:
    """For a function that NumPy computes in double precision. A Variable keeps its own."""
    return cast(x, common_dtype(x.dtype, FLOAT64)) if follows_numpy.get() else x


def for_linalg(*values: Any) -> list[Variable]:
    """`together`, for `numpy.linalg`, to which integers of any size count as doubles."""
    xs = together(*values)
    has_integers = follows_numpy.get() and not all(is_inexact(dtype_of(x)) for x in values)
    return list(map(in_double, xs)) if has_integers else xs


def dtype_of(value: Any) -> DType:
    """The dtype of `np.asarray(value)`, where a list may hold Variables."""
    if isinstance(value, list | tuple) and has_variable(value):
        return np.result_type(*map(dtype_of, value))
    dtype: DType = value.dtype if hasattr(value, "dtype") else as_ndarray(value).dtype
    return dtype


def stored_like(op: str, target: Any, *values: Any) -> list[Variable]:
    """An array and the values that go into a copy of it, all in the array's dtype."""
    xs = together(target, *values)
    if not (follows_numpy.get() or isinstance(target, Variable)):
        return xs
    if not is_inexact(dtype := dtype_of(target)) or (xs[0].dtype.kind == "c") > (dtype.kind == "c"):
        raise TypeError(
            f"{op}: an array of {dtype} cannot hold these values and their derivatives. Make it "
            f"{xs[0].dtype} first."
        )
    return [cast(x, dtype) for x in xs]


def in_one_precision(*values: Any) -> list[Variable]:
    """`together`, except that a real value stays real beside a complex one."""
    pairs = zip(together(*values), values, strict=True)
    return [
        real(x) if x.dtype.kind == "c" and not _holds_complex(value) else x for x, value in pairs
    ]


def _holds_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_complex, value))
    return isinstance(value, complex) or (hasattr(value, "dtype") and value.dtype.kind == "c")


def _promoted(dtype: DType, value: Any, is_in_list: bool = False) -> DType:
    if isinstance(value, list | tuple) and has_variable(value):
        return functools.reduce(functools.partial(_promoted, is_in_list=True), value, dtype)
    if type(value) in (bool, int, float, complex) and not is_in_list:
        return dtype
    other = value.dtype if hasattr(value, "dtype") else as_ndarray(value).dtype
    if other.kind in "iu":
        other = np.promote_types(other, np.float16)
    return common_dtype(dtype, other) if is_inexact(other) else dtype


def _alike(variables: list[Variable]) -> list[Variable]:
    """All complex, if one is."""
    for z in variables:
        if z.dtype.kind == "c":
            return [cast(x, z.dtype) for x in variables]
    return variables


def _converted(value: Any, model: Variable) -> Variable:
    if isinstance(value, Variable):
        return like(model, value) if value._stands_for_array else cast(value, model.dtype)
    if isinstance(value, numbers.Real | np.bool_):
        return as_variable(basic.full((), as_fill(value), model.dtype, model.device))
    if isinstance(value, numbers.Complex):
        return as_variable(basic.full((), value, complex_dtype(model.dtype), model.device))
    if has_variable(value):
        return stack(_alike([_converted(item, model) for item in value]))
    if not is_array(value) and (array := as_ndarray(value)).dtype.kind in "biufc":
        value = model.device.send(array)
    return like(model, value)


def has_variable(*values: Any) -> bool:
    return next(variables_in(values), None) is not None


def as_mask(condition: Any, model: Variable) -> Operand:
    """Where the condition is not zero. Numbers and lists go to the device of `model`."""
    if isinstance(condition, list | tuple) and has_variable(condition):
        condition = stack([as_mask(item, model) for item in condition])
    elif isinstance(condition, np.generic):
        condition = model.device.send(condition)
    elif not (isinstance(condition, Variable) or is_array(condition)):
        condition = model.device.send(as_ndarray(condition))
    condition = as_variable(condition)
    return (
        stop_gradient(condition)
        if condition.dtype == bool
        else on_arrays(np.not_equal, condition, 0)
    )


def with_dtype(x: Variable, dtype: Any) -> Variable:
    return x if dtype is None else cast(x, dtype)


def with_ndim(x: Variable, ndim: int) -> Variable:
    """Add leading axes until there are at least `ndim`."""
    return x if x.ndim >= ndim else reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def flat(x: Variable) -> Variable:
    return x if x.ndim == 1 else reshape(x, x.size)


def constant(function: AnyFunction, /, *args: Any, **kwargs: Any) -> Variable:
    """NumPy's own result, as a Variable through which no gradient passes."""
    return as_variable(on_arrays(function, *args, **kwargs))


def with_value(y: Variable, x: Variable) -> Variable:
    """The numbers of the constant y, with the derivatives of x, which must be finite."""
    x = cast(x, y.dtype)
    return y + (x - as_variable(stop_gradient(x)))


def static(op: str, name: str, value: Any) -> Any:
    """An argument that Python looks at, with each array in it on the host."""
    if has_fractions([value]):
        raise TypeError(
            f"{op}: `{name}` can have no gradient, but is a Variable of {dtype_of(value)}."
        )

    def on_host(x: Any) -> Any:
        if isinstance(x, Variable):
            return to_host(x._read(f"`numpy.{op}`"))
        if type(x) is not ArrayProxy and not is_array(x):
            return x
        active_tracer().concretize(x, f"`numpy.{op}`")
        return to_host(without_proxies(x))

    return map_leaves(on_host, value)


def require(condition: Any, message: str) -> None:
    """Raise a ValueError unless the mask is true everywhere, also in a replay and under `vmap`."""
    condition = as_variable(condition)
    with condition.device.create_context():
        without_gradient(require_all, condition, message, lift=stackwise)

"""Any call of NumPy's or SciPy's that has a traced array among its arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd import numpy_dispatch
from chainer_lite.autograd.numpy_dispatch import map_variables, name_of, variables_in
from chainer_lite.autograd.ops import complex_parts
from chainer_lite.autograd.ops.shaping import Copy
from chainer_lite.autograd.traced import (
    callbacks,
    conversions,
    layouts,
    sparse_operands,
    views,
    writes,
)
from chainer_lite.autograd.traced.array import TracedArray, is_real_variable, traced
from chainer_lite.autograd.traced.computing import (
    as_traced,
    as_variable_of,
    compute,
    is_static,
    map_results,
)
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.numpy_purity import LAYOUT_FUNCTIONS, by_name, functions_named

__capture__ = "relay"


def call(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return what the function would for plain arrays, and write what it would."""
    if type(function) is np.ufunc:
        if len(args) > function.nin:
            args, kwargs = args[: function.nin], {**kwargs, "out": tuple(args[function.nin :])}
        return _with_out(function, args, kwargs) if kwargs else compute(function, args, kwargs)
    if function is np.empty_like:  # no trace could repeat its numbers
        function = np.zeros_like
    if function in _WITH_CALLBACKS:
        return _WITH_CALLBACKS[function](*args, **kwargs)
    if function in LAYOUT_FUNCTIONS:
        return function(*map(_blank, args), **{name: _blank(x) for name, x in kwargs.items()})
    if function in writes.WRITERS or (function.__name__ == "at" and _ufunc_of(function)):
        return _write(function, args, kwargs)
    if kwargs or len(args) > 1:
        args, kwargs = _out_by_name(function, args, kwargs)
        if kwargs.get("out") is not None:
            return _with_out(function, args, kwargs)
    if (special := _SPECIAL.get(function)) and (args or kwargs):
        if not args:  # the array has come by its name
            first = next(iter(by_name(function, (None,), {})))
            args, kwargs = (
                (kwargs[first],),
                {name: x for name, x in kwargs.items() if name != first},
            )
        if type(args[0]) is TracedArray or special in _OF_ALL_ARGUMENTS:
            return special(function, args, kwargs)
    return compute(function, args, kwargs)


def bound_to(function: AnyFunction) -> Callable[[Sequence[Any], Mapping[str, Any]], Any]:
    """`call` for one function, which the code that `compile` watches then need not pass on."""
    return lambda args, kwargs: call(function, args, kwargs)


def _blank(value: Any) -> Any:
    """An array of the same shape and dtype, with no memory."""
    if not isinstance(value, Variable):
        return map_variables(_blank, value)
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _ufunc_of(method: AnyFunction) -> np.ufunc | None:
    owner = getattr(method, "__self__", None)
    return owner if isinstance(owner, np.ufunc) else None


def _write(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    target = args[0] if args else next(iter(kwargs.values()))
    if type(target) is not TracedArray:
        return writes.write_to_plain(function, args, kwargs)
    if ufunc := _ufunc_of(function):
        return writes.apply_at(ufunc, *args)
    return writes.WRITERS[function](*args, **kwargs)


# `out`


def _out_by_name(
    function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if _ufunc_of(function) and function.__name__ in ("reduce", "accumulate"):
        names = ["axis", "dtype", "out", "keepdims", "initial", "where"]
        return args[:1], {**dict(zip(names, args[1:], strict=False)), **kwargs}
    if function in (np.dot, np.concatenate):  # no signatures before NumPy 2.4
        names = ["", "", "out"]
    else:
        names = list(by_name(function, args, {}))
    if "out" not in names[: len(args)]:
        return args, kwargs
    at = names.index("out")
    return args[:at], {**dict(zip(names[at:], args[at:], strict=False)), **kwargs}


def _with_out(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    options = dict(kwargs)
    out, is_ufunc = options.pop("out", None), type(function) is np.ufunc
    outs = out if type(out) is tuple else (out,) * getattr(function, "nout", 1)
    where = options.pop("where", True) if is_ufunc else True
    if all(x is None for x in outs) and where is True:
        return compute(function, args, options)
    has_variable = any(map(is_real_variable, [*outs, *variables_in(args)]))
    if has_variable and not all(type(x) is TracedArray for x in outs):
        return numpy_dispatch.call(function, args, kwargs)
    casting = options.pop("casting", "same_kind" if is_ufunc else "unsafe")
    results = masked_result(function, args, options, where)
    stored = []
    for y, target in zip(results if len(outs) > 1 else [results], outs, strict=True):
        if target is None:
            shape = np.broadcast_shapes(y.shape, np.shape(where))
            target = as_traced(basic.full(shape, 0, y.dtype, as_variable(y).device), always=True)
        writes.check_fits(name_of(function), y, target, casting)
        writes.store(target, y, where)
        stored.append(target)
    return stored[0] if len(stored) == 1 else tuple(stored)


def masked_result(
    function: AnyFunction, args: Sequence[Any], options: Mapping[str, Any], where: Any
) -> Any:
    """The result of a call. Where it is not wanted, that comes from a harmless number.

    So an element that `where` leaves out, such as a division by 0, puts no NaN in the derivative.
    """
    if where is not True:
        harmless = 2 if function is np.arccosh else 0.5
        args = [
            compute(np.where, (where, x, harmless if is_inexact(x.dtype) else True), {})
            if type(x) is TracedArray
            else np.where(where, x, harmless if is_inexact(x.dtype) else True)
            if hasattr(x, "dtype")
            else x
            for x in args
        ]
    if next(variables_in([args, *options.values()]), None) is None:
        result = function(*args, **options)
        return np.asarray(result) if isinstance(result, np.generic) else result
    return call(function, args, options)


# Functions whose results may share memory with their arguments

Rule = Callable[[AnyFunction, Sequence[Any], Mapping[str, Any]], Any]


def _for_each(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function is np.atleast_2d and (caller := sparse_operands.calling_multiply()):
        # This is how SciPy 1.13 converts the operand of a sparse `*`.
        return np.atleast_2d(conversions.to_array(args[0], None, True, caller))
    results = [
        views.viewing(function, (x,), kwargs) if _has_variable(x) else function(x) for x in args
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _has_variable(value: Any) -> bool:
    return next(variables_in([value]), None) is not None


def _broadcast_arrays(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if any(map(is_real_variable, variables_in(args))):
        return compute(function, args, kwargs)
    shape = np.broadcast_shapes(*[np.shape(_blank(x)) for x in args])
    arrays = [x if type(x) is TracedArray else as_array_like(x) for x in args]
    return tuple([x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays])


def as_array_like(value: Any) -> Any:
    """An array for a list or a number, which is traced if it holds a Variable."""
    if _has_variable(value):
        return value if isinstance(value, Variable) else traced(as_variable_of(value))
    return value if hasattr(value, "shape") else np.asarray(value)


def _einsum(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    position = int(isinstance(args[0], str))
    has_one_operand = len(args) <= (2 if position else 3)
    if has_one_operand and kwargs.get("dtype") is None:
        return views.viewing(function, args, kwargs, position)
    return compute(function, args, kwargs)


def _possibly_views(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function is np.real_if_close and type(x := args[0]) is TracedArray and x.dtype.kind != "c":
        return x[...] if x._is_number else x
    result = compute(function, args, kwargs)
    if function is np.meshgrid and kwargs.get("copy", True):
        return result
    return map_results(lambda y: views.possibly_a_view(y, args), result)


def _possibly_itself(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    n = by_name(function, args, kwargs).get("m" if function in (np.polyder, np.polyint) else "n")
    is_idle = n == (1 if function is np.linalg.matrix_power else 0)
    return args[0] if is_idle else compute(function, args, kwargs)


def _part(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    (z,) = args
    if z.dtype.kind != "c" and function is np.real:
        return z
    take = complex_parts.real if function is np.real else complex_parts.imag
    if z._is_number:
        return as_traced(take(z), True)
    if z.dtype.kind != "c":
        return np.broadcast_to(as_traced(take(z)), z.shape)  # which is read-only, as in NumPy

    return views.part_of(z, is_real=function is np.real)


def copied(x: TracedArray, dtype: Any = None, order: str | None = "K") -> TracedArray:
    """A new array with the numbers of x."""
    value = x._as_variable()
    if dtype is not None and dtype != x.dtype:
        value = writes.converted(value, dtype)
    else:
        value = new_variable(value._array.copy(), False) if is_static(value) else Copy().of(value)
    return traced(value, order=layouts.order_of_copy(x, order))


def _copy(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return copied(args[0], None, by_name(function, args, kwargs).get("order"))


def _astype(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    x, dtype = args
    if kwargs.get("device") not in (None, "cpu"):
        raise TypeError("astype: the argument `device` is not supported with traced arrays.")
    return x.astype(dtype, copy=kwargs.get("copy", True))


def _nan_to_num(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    options = by_name(function, args, kwargs)
    x, makes_copy = options.pop("x"), options.pop("copy", True)
    result = compute(function, (x,), options)
    if makes_copy or x._is_number:
        return result
    writes.store(x, result)
    return x


def _share_memory(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    a, b, *rest = args
    if not (type(a) is type(b) is TracedArray) or a._is_number or b._is_number:
        return False
    first, second = views.storage_of(a), views.storage_of(b)
    if first is not second and first.is_linked_to(second):
        raise TypeError(f"{name_of(function)}: this depends on a memory layout that is not traced.")
    return function(a._ghost, b._ghost, *rest, **kwargs)


_SPECIAL: dict[AnyFunction, Rule] = {
    **dict.fromkeys(views.VIEWING, views.viewing),
    **dict.fromkeys(functions_named("atleast_1d atleast_2d atleast_3d"), _for_each),
    **dict.fromkeys(functions_named("meshgrid real_if_close trim_zeros"), _possibly_views),
    **dict.fromkeys((np.diff, np.polyder, np.polyint, np.linalg.matrix_power), _possibly_itself),
    **dict.fromkeys((np.shares_memory, np.may_share_memory), _share_memory),
    **dict.fromkeys((np.real, np.imag), _part),
    np.astype: _astype,
    np.broadcast_arrays: _broadcast_arrays,
    np.copy: _copy,
    np.einsum: _einsum,
    np.nan_to_num: _nan_to_num,
}
_WITH_CALLBACKS: dict[AnyFunction, AnyFunction] = {
    np.apply_along_axis: callbacks.apply_along_axis,
    np.piecewise: callbacks.piecewise,
}
_OF_ALL_ARGUMENTS = (_for_each, _broadcast_arrays, _einsum, _possibly_views)

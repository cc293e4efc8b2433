"""NumPy's functions on traced arrays, where they make new arrays and write nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd import numpy_dispatch
from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import innermost_vmap, stop_gradient
from chainer_lite.autograd.constants import Copies, in_transform
from chainer_lite.autograd.numpy_dispatch import map_variables, on_arrays, variables_in
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.running import runs_elsewhere
from chainer_lite.autograd.traced import layouts
from chainer_lite.autograd.traced.array import (
    Order,
    TracedArray,
    has_derivative,
    is_real_variable,
    traced,
)
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.backends.arrays import is_array, is_gpu_array
from chainer_lite.backends.dtypes import FLOAT64, DType, is_inexact
from chainer_lite.backends.tracers import active_tracer, active_tracers, is_tracing
from chainer_lite.configuration import current_settings, using_config
from chainer_lite.support.pytree import leaves
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.numpy_purity import by_name, facts_of, functions_named
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies

__capture__ = "relay"

_COPYING = frozenset(functions_named("astype copy empty_like full_like ones_like zeros_like"))
_ELEMENTWISE = frozenset(functions_named("around clip round where"))
_ALWAYS_IN_C_ORDER = frozenset(functions_named("dot inner outer repeat take tensordot"))
# NumPy's own code leaves their results in an order that depends on how it goes about them.
_IN_NO_SET_ORDER = frozenset(
    functions_named("""cross delete einsum geomspace insert linspace logspace nanpercentile
    nanquantile percentile quantile apply_along_axis linalg.lstsq linalg.qr linalg.svd
    linalg.cross polyfit""")
)
# Where their result has no axes, it is an array all the same, and not a NumPy scalar.
_GIVING_ARRAYS = _COPYING | frozenset(
    functions_named("broadcast_to cov reshape roll select squeeze tensordot tile transpose where")
)


def is_traceable(dtype: DType) -> bool:
    """Tell whether a new array of this dtype might be given a traced value."""
    return is_inexact(dtype) or (dtype.kind in "biu" and innermost_vmap() is not None)


def as_plain_value(x: Variable) -> Any:
    """The array or scalar in a traced array. Nobody may write to it."""
    array, is_number = x._array, getattr(x, "_is_number", False)
    if active_tracers and active_tracer().follows(array):
        return active_tracer().proxy(array, is_number)
    return array[()] if is_number and type(array) is np.ndarray else array


def is_static(x: Variable) -> bool:
    """Tell whether NumPy may work on its array unseen: no transform or tracer follows that."""
    array = x._array
    if type(array) is not np.ndarray or x._node.requires_grad:
        return False
    return not (active_tracers and active_tracer().follows(array))


def as_traced(y: Any, is_number: bool = False, order: Order = (), always: bool = False) -> Any:
    """A new Variable or plain array as a traced one, where that may matter, or else `always`."""
    if type(y) is TracedArray:
        y._order = order if y.ndim > 1 else ()
        return y
    if isinstance(y, Variable):
        if y._node.requires_grad and y._node.dtype.kind in "biu":
            y = as_variable(stop_gradient(y)) if is_batched(y) else new_variable(y._array, False)
    elif type(y) is ArrayProxy and y._is_scalar:
        return y
    elif (y.__class__ is np.ndarray or is_gpu_array(y)) and (always or is_traceable(y.dtype)):
        y = new_variable(without_proxies(y), False) if y.dtype.isnative else as_variable(y)
    else:
        return _laid_out(y, order) if type(y) is np.ndarray and y.ndim > 1 else y
    shape = y._node.shape
    return traced(y, is_number and not shape, order if len(shape) > 1 else ())


def _laid_out(array: Any, order: Order) -> Any:
    """A new plain array, such as a mask, in the order that NumPy's would have."""
    if order is None or layouts.order_of_strides(array) == order:
        return array
    return array.transpose(order).copy().transpose(np.argsort(order)) if order else array.copy()


def map_results(function: Callable[[Any], Any], result: Any) -> Any:
    if type(result) is not TracedArray and isinstance(result, list | tuple):
        parts = [map_results(function, part) for part in result]
        return getattr(result, "_make", type(result))(parts)
    return function(result)


def compute(
    function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any], always: bool = False
) -> Any:
    """Call a function of NumPy's or SciPy's. With `always`, integer arrays are traced too."""
    if _is_simple(args, kwargs):
        operands = (args[0]._as_variable(), *args[1:])
        result = numpy_dispatch.call_adapter(function, operands, kwargs, as_numpy_does=True)
    elif any(map(is_real_variable, given := list(variables_in([args, *kwargs.values()])))):
        return numpy_dispatch.call(function, args, kwargs)
    elif _needs_adapter(function, given):
        result = _differentiated(function, args, kwargs, has_derivative)
    elif numpy_dispatch.is_pure(function):
        result = _of_constants(function, args, kwargs, given)
    elif _must_be_seen(given) and numpy_dispatch.has_adapter(function):
        result = _differentiated(function, args, kwargs, lambda x: is_inexact(x.dtype))
    elif any(map(is_batched, given)):
        return on_arrays(function, *args, **kwargs)  # which refuses it by name
    else:
        return _of_unknown_kind(function, args, kwargs)
    is_number = function not in _GIVING_ARRAYS
    if isinstance(result, Variable) and result.ndim < 2:
        return as_traced(result, is_number)
    order = _order_of_result(function, args, kwargs)
    return map_results(lambda y: as_traced(y, is_number, _fitted(order, y), always), result)


def _is_simple(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether it has one operand, of float64 with a derivative, as in `np.sin(x)` or `x.sum(0)`."""
    if not args or type(args[0]) is not TracedArray or "dtype" in kwargs:
        return False
    for option in (*args[1:], *kwargs.values()):
        if not (option is None or type(option) is int or type(option) is bool):
            return False
    node = args[0]._as_variable()._node
    return node.requires_grad and node.dtype is FLOAT64 and current_settings().enable_backprop


def _fitted(order: Order, y: Any) -> Order:
    return None if order and len(order) != getattr(y, "ndim", 0) else order


def _needs_adapter(function: AnyFunction, given: Sequence[Variable]) -> bool:
    if any(map(has_derivative, given)):
        return current_settings().enable_backprop or numpy_dispatch.has_adapter(function)
    return False


def _must_be_seen(given: Sequence[Variable]) -> bool:
    """Whether `vmap` or `compile` must see the work on these floats."""
    floats = [x for x in given if is_inexact(x.dtype)]
    return bool(floats) and (is_tracing() or any(map(is_batched, given)))


def _differentiated(
    function: AnyFunction,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    is_operand: Callable[[Variable], bool],
) -> Any:
    def unwrapped(x: Variable) -> Any:
        return x._as_variable() if is_operand(x) else x if is_batched(x) else as_plain_value(x)

    given = map_variables(unwrapped, args)
    keywords = {name: map_variables(unwrapped, x) for name, x in kwargs.items()}
    if type(function) is np.ufunc:
        given = _promoted(function, args, given, keywords.pop("dtype", None))
    if in_transform() or not runs_elsewhere():
        return numpy_dispatch.call_adapter(function, given, keywords, as_numpy_does=True)
    # The plain arrays of a worker thread may change after their use too.
    with using_config("_transform_constants", Copies()):
        return numpy_dispatch.call_adapter(function, given, keywords, as_numpy_does=True)


def _promoted(
    ufunc: np.ufunc, args: Sequence[Any], operands: Sequence[Any], dtype: Any
) -> list[Any]:
    """The Variables in the dtype in which NumPy's loop takes them."""
    kinds: Any = tuple([type(x) if type(x) in _WEAK else getattr(x, "dtype", None) for x in args])
    if any(kind is None for kind in kinds):  # lists, which the adapter promotes
        if dtype is not None:
            raise TypeError(f"{ufunc.__name__}: `dtype` needs arrays for operands, not lists.")
        return list(operands)
    dtypes = _loop_dtypes(ufunc, kinds, None if dtype is None else np.dtype(dtype))
    return [
        cast(x, wanted)
        if is_inexact(wanted) and (is_real_variable(x) or (dtype is not None and is_array(x)))
        else x
        for x, wanted in zip(operands, dtypes, strict=False)
    ]


_WEAK = (int, float, complex)


@functools.lru_cache(maxsize=1024)
def _loop_dtypes(ufunc: np.ufunc, kinds: tuple[Any, ...], result: DType | None) -> Sequence[DType]:
    signature: Any = (None,) * ufunc.nin + (result,) * ufunc.nout
    return ufunc.resolve_dtypes((*kinds, *(None,) * ufunc.nout), signature=signature)


def _of_constants(
    function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any], given: Sequence[Variable]
) -> Any:
    """NumPy's own call, since nothing has a derivative."""
    if not any(map(is_batched, given)):
        if "overwrite_input" in kwargs:
            kwargs = {**kwargs, "overwrite_input": False}
        is_ours = active_tracers and not any(map(_is_plain_array, leaves((args, dict(kwargs)))))
        if is_ours and all(map(is_static, given)):  # so Python may go on to look at the result
            keywords = {name: map_variables(as_plain_value, x) for name, x in kwargs.items()}
            return function(*map_variables(as_plain_value, args), **keywords)
    result = on_arrays(function, *args, **kwargs)
    return map_results(_as_number if isinstance(function, np.ufunc) else _apart, result)


def _apart(y: Any) -> Any:
    """A result that stays plain must be no view of a Variable's array."""
    is_view = type(y) is np.ndarray and y.base is not None
    return y.copy("K") if is_view and not is_traceable(y.dtype) else y


def _is_plain_array(value: Any) -> bool:
    return type(value) is ArrayProxy or (type(value) is not TracedArray and is_array(value))


def _as_number(y: Any) -> Any:
    return y[()] if type(y) is not TracedArray and y.__class__ is np.ndarray and not y.ndim else y


def _of_unknown_kind(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A function that may write to its arguments or keep them, so it is lent their memory."""

    def lent(x: Any) -> Any:
        return as_plain_value(x) if x._is_number or x.xp is not np else np.asarray(x)

    args = map_variables(lent, args)
    kwargs = {name: map_variables(lent, x) for name, x in kwargs.items()}
    active_tracer().graph_break(f"calls `{numpy_dispatch.name_of(function)}` on a traced array")
    return adopted(function(*args, **kwargs), args, kwargs)


def is_in_any_transform() -> bool:
    settings = current_settings()
    return settings._transform_constants is not None or bool(settings._transforms)


def has_variables(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return next(variables_in([args, *kwargs.values()]), None) is not None


def adopted(result: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What NumPy has made of plain values. In a transform, each array that is new is traced."""
    if not is_in_any_transform():
        return result

    def adopt(y: Any) -> Any:
        is_array_of_ours = type(y) in (np.ndarray, ArrayProxy) and y.__class__ is np.ndarray
        if not (is_array_of_ours and is_traceable(y.dtype)):
            return y
        array = without_proxies(y)
        owner = array if array.base is None else array.base
        if type(owner) is not np.ndarray or not owner.flags.owndata or not array.flags.writeable:
            return y
        others = [_memory_of(x) for x in leaves((args, dict(kwargs)))]
        if any(x is array or np.may_share_memory(x, array) for x in others if x is not None):
            return y
        return as_traced(y, order=layouts.order_of(array))

    return map_results(adopt, result) if _may_hold_arrays(result) else adopt(result)


def _memory_of(value: Any) -> Any:
    """The NumPy array that an argument is or holds, if any."""
    value = without_proxies(value)
    has_memory = hasattr(type(value), "__array__") and not isinstance(value, Variable | np.generic)
    return np.asarray(value) if has_memory and not is_gpu_array(value) else None


def _may_hold_arrays(result: Any) -> bool:
    """Other subclasses of tuple, such as SciPy's results, cannot be rebuilt from their items."""
    return type(result) in (list, tuple) or hasattr(type(result), "_make")


def _order_of_result(
    function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Order:
    if function in _COPYING:
        named = by_name(function, args, kwargs)
        return layouts.order_of_copy(args[0] if args else named["a"], named.get("order"))
    if function in _ALWAYS_IN_C_ORDER:
        return ()
    if function in _IN_NO_SET_ORDER or facts_of(function) is None or "order" in kwargs:
        return None
    if layouts.are_in_c_order([*args, *kwargs.values()]):
        return ()
    if function is np.matmul:
        return () if all(np.ndim(x) <= 2 for x in args) else None
    is_elementwise = function in _ELEMENTWISE or getattr(function, "signature", "") is None
    return layouts.order_of_ufunc(args) if is_elementwise else None


def as_variable_of(values: Any, dtype: Any = None) -> Variable:
    """`np.array(values, dtype)` as a Variable, for a nested list that holds Variables."""
    if isinstance(values, Variable):
        return as_variable(values) if dtype is None else cast(as_variable(values), np.dtype(dtype))
    device = next(variables_in([values])).device

    def nested(value: Any) -> Any:
        if type(value) is TracedArray or is_array(value):
            return value
        if isinstance(value, Variable):
            return traced(value)
        if isinstance(value, list | tuple) and next(variables_in(value), None) is not None:
            parts = [nested(part) for part in value]
            if len(shapes := {part.shape for part in parts}) > 1:
                raise ValueError(
                    f"An array cannot be made of parts of the shapes {sorted(shapes)}."
                )
            return compute(np.stack, (parts,), {}, always=True)
        return as_traced(device.send(np.array(value, dtype)), always=True)

    return as_variable_of(nested(values), dtype)

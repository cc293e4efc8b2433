"""What NumPy's functions and ufuncs do when they are given a Variable.

An adapter stands in for one of them. Its positional parameters are the first of NumPy's, and its
keyword-only ones are those of the rest that it supports. Any other argument is refused here.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.numpy_rules import for_all_examples
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.running import decided
from chainer_lite.autograd.traced.array import has_derivative, is_real_variable
from chainer_lite.autograd.variable import Variable, as_array, as_variable
from chainer_lite.backends.arrays import as_plain, force_array, is_array
from chainer_lite.backends.dtypes import DType, check_can_hold
from chainer_lite.backends.promotion import dtype_beside, widest_float
from chainer_lite.backends.tracers import active_tracer, active_tracers, is_tracing
from chainer_lite.configuration import autocast, current_settings
from chainer_lite.support.pytree import map_leaves
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing import numpy_calls
from chainer_lite.tracing.numpy_purity import LAYOUT_FUNCTIONS, by_name, facts_of
from chainer_lite.tracing.proxy import without_proxies

__capture__ = "relay"

_Adapter = TypeVar("_Adapter", bound=AnyFunction)


class _Entry(NamedTuple):
    adapter: AnyFunction
    positional_count: int
    keywords: frozenset[str]
    variable_name: str | None  # of its first parameter, if a list must be stacked for that


# By the start of a function's name. Importing them fills the registry, at the first miss.
adapter_packages: dict[str, str] = {}
_adapters: dict[AnyFunction | str, _Entry] = {}
_without_gradient: set[AnyFunction] = set()

# While an adapter runs: whether it stands in for a call on traced arrays, with NumPy's promotion.
follows_numpy: ContextVar[bool] = ContextVar("follows_numpy", default=False)

# Pure, but not in the table of `numpy_purity`, since they give Python's bool.
_PREDICATES = (np.allclose, np.array_equal, np.array_equiv)

# NumPy has no signature for its compiled functions before version 2.4.
_COMMON_DEFAULTS = {
    "casting": "same_kind",
    "dtype": None,
    "out": None,
    "subok": True,
    "where": True,
}


def implements(*functions: AnyFunction | str) -> Callable[[_Adapter], _Adapter]:
    """Register an adapter. SciPy's ufuncs go by their full names, so that SciPy need not load."""

    def register(adapter: _Adapter) -> _Adapter:
        spec = inspect.getfullargspec(adapter)
        count = sys.maxsize if spec.varargs else len(spec.args)
        first = spec.annotations.get(spec.args[0]) if spec.args else None
        name = spec.args[0] if first in ("Variable", "Operand") else None
        entry = _Entry(adapter, count, frozenset(spec.args + spec.kwonlyargs), name)
        _adapters.update(dict.fromkeys(functions, entry))
        return adapter

    return register


def has_no_gradient(*functions: AnyFunction) -> None:
    """Let these functions run on the arrays, and return what they return."""
    _without_gradient.update(functions)


def variables_in(values: Sequence[Any]) -> Iterator[Variable]:
    """The Variables and TracedArrays among the values, and in their lists and tuples."""
    for value in values:
        if isinstance(value, Variable):
            yield value
        elif isinstance(value, list | tuple) and not _holds_only_numbers(value):
            yield from variables_in(value)


def _holds_only_numbers(values: Sequence[Any]) -> bool:
    """A quick test for long lists."""
    return len(values) > 16 and {*map(type, values)} <= {int, float, np.float64}


def map_variables(function: Callable[[Variable], Any], value: Any) -> Any:
    """The value, with each Variable in it or in its lists and tuples replaced."""
    if isinstance(value, Variable):
        return function(value)
    if not isinstance(value, list | tuple) or _holds_only_numbers(value):
        return value
    return getattr(value, "_make", type(value))([map_variables(function, x) for x in value])


def has_fractions(values: Iterable[Any]) -> bool:
    """Whether any Variable among the values holds more than integers or booleans."""
    for value in values:
        if isinstance(value, Variable):
            if value.dtype.kind not in "biu" and not value._stands_for_array:
                return True
        elif isinstance(value, list | tuple) and has_fractions(value):
            return True
    return False


def _arrays(value: Any) -> Any:
    if isinstance(value, Variable):
        array = as_array(value)
        return (
            active_tracer().proxy(without_proxies(array))
            if active_tracers and array is not None
            else array
        )
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_arrays, value))
    return as_plain(value)


def on_arrays(function: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
    """Call NumPy's own function on the Variables' arrays. The graph does not see it.

    While `compile` traces, the results are proxies. Under `vmap` they may be TracedArrays.
    """
    if current_settings()._transforms and any(
        map(is_batched, variables_in([args, *kwargs.values()]))
    ):
        _check_is_pure(function, args, kwargs)
        return for_all_examples(on_arrays, function, args, kwargs)
    device = next(variables_in([args, *kwargs.values()])).device
    is_ufunc = isinstance(function, np.ufunc)
    operands, args = args, _arrays(args)
    if is_ufunc:  # CuPy's take no lists
        args = tuple([device.send(np.asarray(x)) if type(x) in (list, tuple) else x for x in args])
    with device.create_context():
        keywords = {name: _arrays(value) for name, value in kwargs.items()}
        if active_tracers and is_tracing():
            result = numpy_calls.call(function, args, keywords)
        else:
            result = decided(function, variables_in(operands), function(*args, **keywords))
    if function in (np.where, np.select, np.pad) and is_array(result):
        fills = [kwargs.get(name) for name in ("default", "constant_values", "end_values")]
        _check_fills(result.dtype, fills if function is np.pad else [args[1:], fills])
    return map_leaves(force_array, result) if is_ufunc else result


def is_pure(function: AnyFunction) -> bool:
    """Tell whether a function is known to touch nothing but its arguments, and to keep none."""
    return facts_of(function) is not None or function in LAYOUT_FUNCTIONS or function in _PREDICATES


def cannot_write(what: str) -> TypeError:
    return TypeError(f"vmap: {what} would write in place, which a batched Variable cannot.")


def _check_is_pure(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Check that a call is known to do nothing but compute its result from its arguments."""
    facts, named = facts_of(function), by_name(function, args, kwargs)
    if not is_pure(function):
        raise TypeError(
            f"vmap: {name_of(function)} is not known to be pure, so it takes no batched values."
        )
    if function in (np.dot, np.concatenate) and len(args) > 2:  # no signatures before NumPy 2.4
        named["out"] = args[2]
    if named.get("out") is not None:
        raise cannot_write(f"The argument `out` of {name_of(function)}")
    is_in_place = function is np.nan_to_num and not named.get("copy", True)
    if (facts and facts.writes) or named.get("overwrite_input") or is_in_place:
        raise cannot_write(name_of(function))


def _check_fills(dtype: DType, values: Sequence[Any]) -> None:
    """A few of NumPy's functions wrap an integer that does not fit, where the others raise."""
    for value in values:
        if type(value) is int:
            check_can_hold(dtype, value)
        elif isinstance(value, list | tuple):
            _check_fills(dtype, value)


def as_constant(result: Any) -> Any:
    """NumPy's result, with each array as a Variable that needs no gradient."""
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))(map(as_constant, result))
    is_numeric = is_array(result) or isinstance(result, np.generic | Variable)
    return as_variable(result) if is_numeric else result


def name_of(function: AnyFunction) -> str:
    """The name under which users know a function."""
    name = function.__name__
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{name_of(ufunc)}.{name}"
    path = str(getattr(function, "__module__", None) or "").split(".")
    packages = [".".join(path[:length]) for length in range(1, len(path) + 1)]
    for module in ("numpy", "scipy.special", *packages):
        if vars(sys.modules.get(module, sys)).get(name) is function:
            return f"{module}.{name}"
    return ".".join([*path, name]).lstrip(".")


@functools.cache
def _parameters_of(function: AnyFunction) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return {}


def _unsupported(function: AnyFunction, name: str) -> TypeError:
    hint = " Use the result that it returns." if name == "out" else ""
    return TypeError(
        f"{name_of(function)}: the argument `{name}` is not supported with Variables.{hint}"
    )


def _is_default(function: AnyFunction, name: str, value: Any) -> bool:
    defaults = [_COMMON_DEFAULTS[name]] if name in _COMMON_DEFAULTS else []
    if name in (parameters := _parameters_of(function)):
        defaults.append(parameters[name].default)
    return any(type(value) is type(default) and value == default for default in defaults)


def _supported_arguments(
    function: AnyFunction, entry: _Entry, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    count = entry.positional_count
    if len(args) <= count and entry.keywords.issuperset(kwargs):
        return args, kwargs
    names = list(_parameters_of(function))[count:] or ["out"]
    kwargs = {**dict(zip(names, args[count:], strict=False)), **kwargs}
    for name, value in kwargs.items():
        if name not in entry.keywords and not _is_default(function, name, value):
            raise _unsupported(function, name)
    return args[:count], {name: kwargs[name] for name in kwargs if name in entry.keywords}


def _find(function: AnyFunction) -> _Entry | None:
    if entry := _adapters.get(function):
        return entry
    if function in _without_gradient:
        return None
    name = name_of(function)
    for start, package in adapter_packages.items():
        if name.startswith(start):
            importlib.import_module(package)
    if entry := _adapters.get(function) or _adapters.get(name):
        _adapters[function] = entry
    return entry


def has_adapter(function: AnyFunction) -> bool:
    return _find(function) is not None


def _look_up(function: AnyFunction) -> _Entry | None:
    """The function's adapter, or None if it has no gradient."""
    if (entry := _find(function)) or function in _without_gradient:
        return entry
    raise TypeError(
        f"{name_of(function)} does not support Variables and traced values, since it has no rule "
        "for its derivative. If no gradient needs to pass through it, give it `x.array`. If SciPy "
        "has called it, change that import to `chainer_lite.scipy`."
    )


def call(function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a NumPy function, a ufunc or a ufunc's method, with a Variable among its arguments."""
    given = list(variables_in([args, *kwargs.values()]))
    if not all(map(is_real_variable, given)):
        dtype = widest_float([x.dtype for x in given if is_real_variable(x)])
        beside = functools.partial(_beside_variables, dtype)
        args = map_variables(beside, args)
        kwargs = {name: map_variables(beside, x) for name, x in kwargs.items()}
    return call_adapter(function, args, kwargs)


def _beside_variables(dtype: DType | None, x: Variable) -> Variable:
    """A TracedArray takes the Variables' dtype as a plain array does, but keeps its derivative."""
    if is_real_variable(x) or not has_derivative(x):
        return x
    return cast(as_variable(x), (dtype and dtype_beside(dtype, x.dtype)) or x.dtype)


def call_adapter(
    function: AnyFunction,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    as_numpy_does: bool = False,
) -> Any:
    """`call`, where each value that has a derivative is a real Variable."""
    entry = _look_up(function)
    if entry is None:
        for name in ("out", "where") if not as_numpy_does else ():
            if name in kwargs and not _is_default(function, name, kwargs[name]):
                raise _unsupported(function, name)
        return on_arrays(function, *args, **kwargs)
    args, kwargs = _supported_arguments(function, entry, args, kwargs)
    if not (has_fractions(args) or has_fractions(kwargs.values())):
        return as_constant(on_arrays(function, *args, **kwargs))  # integers have no gradient
    if current_settings().autocast:  # an adapter's steps are not the user's, so none is rounded
        if not as_numpy_does:
            args = map_variables(in_float32, args)
            kwargs = {name: map_variables(in_float32, x) for name, x in kwargs.items()}
        with autocast(None):
            return call_adapter(function, args, kwargs, as_numpy_does)
    token = follows_numpy.set(as_numpy_does)
    try:
        if (first := entry.variable_name) and args and type(args[0]) in (list, tuple):
            args = (_stacked(args[0]), *args[1:])
        elif first and not args and type(kwargs.get(first)) in (list, tuple):
            kwargs = {**kwargs, first: _stacked(kwargs[first])}
        if "cupy" in sys.modules and (given := [*variables_in([args, *kwargs.values()])]):
            with given[0].device.create_context():  # an adapter may work on plain arrays too
                return entry.adapter(*args, **kwargs)
        return entry.adapter(*args, **kwargs)
    finally:
        follows_numpy.reset(token)


def _stacked(values: Any) -> Any:
    if not has_fractions(values):
        return values
    return _adapters[np.stack].adapter(values)

"""What users' code gets in place of a traced array, so that `compile` sees what it does with it."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, force_array
from chainer_lite.core.listening import listener
from chainer_lite.kernels.recording import kernel

_LAYOUT = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "device", "flags"}
# These return arrays and change none.
_METHODS = {
    *("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var"),
    *("astype", "clip", "copy", "cumsum", "dot", "round"),
    *("flatten", "ravel", "reshape", "squeeze", "swapaxes", "transpose"),
}
_FUNCTIONS = _METHODS | {
    *("amax", "amin", "count_nonzero", "where", "full_like", "ones_like", "zeros_like"),
    *("broadcast_to", "concatenate", "expand_dims", "moveaxis", "stack"),
}
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"


@kernel
def array_call(
    function: Callable[..., Any] | str, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """A name stands for a method of the first argument. A scalar result becomes an array."""
    if isinstance(function, str):
        function, args = getattr(args[0], function), args[1:]
    result = function(*args, **keywords)
    return force_array(result) if isinstance(result, np.generic) else result


def with_items(function: Callable[[Any], Any], container: Any) -> Any:
    """Map a function over a tuple, list or dict. If no item changes, it stays the same object."""
    old = list(container.values() if isinstance(container, dict) else container)
    new = list(map(function, old))
    if all(map(operator.is_, old, new)):
        return container
    if not isinstance(container, dict):
        return getattr(container, "_make", type(container))(new)
    twin = copy.copy(container)
    for key, item in zip(container, new, strict=True):
        twin[key] = item
    return twin


def unwatched(value: Any) -> Any:
    """The value with its real arrays."""
    if type(value) is Watched:
        return value._array
    return with_items(unwatched, value) if isinstance(value, tuple | list | dict) else value


def _has_variable(values: tuple[Any, ...]) -> bool:
    return any(
        _has_variable(tuple(x)) if isinstance(x, tuple | list) else hasattr(type(x), "backward")
        for x in values
    )


def _recorded(function: Any, *args: Any, **keywords: Any) -> Any:
    if _has_variable(args):
        return NotImplemented
    args, keywords = unwatched(args), unwatched(keywords)
    result = array_call(function, args, keywords)
    if "out" in keywords or any(result is argument for argument in args[1:]):
        listener().refuses("has NumPy write to `out` from a traced array")
    return listener().hands_out(result)


class Watched:
    """Acts as its array. Arithmetic on it is recorded, and a look at its numbers is reported."""

    __slots__ = ("__weakref__", "_array", "_is_scalar")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, array: Array, is_scalar: bool = False) -> None:
        self._array = array
        self._is_scalar = is_scalar  # it stands for `array[()]`

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance`
        return type(self._array)

    def _looked_at(self, how: str) -> Array:
        listener().reads(self, how)
        return self._array

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(self._array, name)
        if name in _METHODS:
            return functools.partial(_recorded, name, self)
        if name == "array":
            listener().unwraps()
            return self
        if name == "T":
            return _recorded("transpose", self)
        value = getattr(self._array, name)
        self._looked_at(f"`.{name}`")
        return value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._looked_at("a conversion to an array"), dtype, copy=copy)

    def __cupy_get_ndarray__(self) -> Array:
        return self._looked_at("a function of CuPy")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "at":
            listener().refuses(f"gives a traced array to `{ufunc.__name__}.at`")
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _recorded(function, *inputs, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function.__name__ in _FUNCTIONS or _has_variable(args):
            return _recorded(function, *args, **keywords)
        if function not in (np.shape, np.ndim, np.size):
            self._looked_at(f"`numpy.{function.__name__}`")
        return function(*unwatched(args), **unwatched(keywords))


def _reading(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self._looked_at(f"`{name}`"), *unwatched(args))


def _computing(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: _recorded(function, *(operands[::-1] if is_reflected else operands))


def _writing(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Watched, *operands: Any) -> Any:
        if _has_variable(operands):
            return NotImplemented
        listener().effect(function, unwatched((self, *operands)))
        return self

    return method


def _define_operators() -> None:
    methods = {"__setitem__": _writing(operator.setitem)}
    for reader in (bool, int, float, complex, repr, str, format, operator.index, operator.contains):
        methods[f"__{reader.__name__}__"] = _reading(reader.__name__, reader)
    for name in ("neg", "pos", "abs", "invert", "getitem", "lt", "le", "gt", "ge", "eq", "ne"):
        methods[f"__{name}__"] = _computing(getattr(operator, f"__{name}__"))
    for name in _OPERATORS.split():
        function = getattr(operator, f"__{name}__")
        methods[f"__{name}__"] = _computing(function)
        methods[f"__r{name}__"] = _computing(function, is_reflected=True)
        methods[f"__i{name}__"] = _writing(getattr(operator, f"__i{name}__"))
    methods |= {"__divmod__": _computing(divmod), "__rdivmod__": _computing(divmod, True)}
    methods["__reduce_ex__"] = _reading("copy", lambda array, level: array.__reduce_ex__(level))
    for name, method in methods.items():
        setattr(Watched, name, method)


_define_operators()

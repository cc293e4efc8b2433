"""What users' code gets in place of a traced array, so that `compile` sees what it does with it."""

from __future__ import annotations

import copy
import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, GpuArray, is_gpu_array
from chainer_lite.backends.devices import Device, copyto
from chainer_lite.backends.tracers import Proxy, active_tracer
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.call_sites import running_site
from chainer_lite.tracing import numpy_calls, numpy_purity
from chainer_lite.tracing.numpy_calls import call
from chainer_lite.tracing.numpy_purity import UFUNCS, operator_named

__capture__ = "relay"

CONVERSION = "a conversion to an array"
_LAYOUT = {
    *("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "device"),
    "__array_priority__",
}
_LAYOUT_FLAGS = {"c_contiguous", "f_contiguous", "contiguous", "fortran", "forc", "fnc", "c", "f"}
_PLAIN = frozenset({np.ndarray, int, float, bool, slice, type(None)})
_VIEWS = {"T", "mT", "real", "imag"}
_RELAYOUTS = {"resize", "setflags"}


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


def without_proxies(value: Any) -> Any:
    """The value with its real arrays. A scalar's proxy gives a 0-d array."""
    if type(value) is ArrayProxy:
        return value._array
    if type(value) is tuple and _PLAIN.issuperset(map(type, value)):
        return value
    return with_items(without_proxies, value) if isinstance(value, (tuple, list, dict)) else value


def as_fill(number: Any) -> Any:
    """A real number as `basic.full` takes it. A traced one is not concretized."""
    return number if type(number) is ArrayProxy else float(number)


def _is_variable(value: Any) -> bool:
    return hasattr(type(value), "_call_numpy")


def _converted(value: Any) -> Any:
    """An index or an assigned value, with each Variable as the array that NumPy would ask for."""
    if _is_variable(value) and not value._carries_gradient():
        return without_proxies(value.array)
    return with_items(_converted, value) if type(value) is tuple else value


def _is_taken_for_granted(frame: FrameType) -> bool:
    """Whether the frame takes an attribute, and does not test for it as with `getattr`."""
    return running_site(frame).function is None and "AttributeError" not in frame.f_code.co_names


class _Flags:
    """A proxy's `flags`. Only the order of the elements is the same in each replay."""

    def __init__(self, owner: ArrayProxy) -> None:
        vars(self)["_owner"] = owner

    def _flags(self, name: str) -> Any:
        owner = self._owner
        is_layout = name.lower() in _LAYOUT_FLAGS
        return (owner._value if is_layout else owner._objects("`.flags`")[0]).flags

    def __getattr__(self, name: str) -> Any:
        return getattr(self._flags(name), name)

    def __getitem__(self, name: str) -> Any:
        return self._flags(name)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        for array in self._owner._objects("`.flags`"):
            setattr(array.flags, name, value)

    def __setitem__(self, name: str, value: Any) -> None:
        for array in self._owner._objects("`.flags`"):
            array.flags[name] = value

    def __repr__(self) -> str:
        return repr(self._flags(""))


class ArrayProxy(Proxy):
    """Acts as its array or scalar. NumPy's work on it is recorded, and a read concretizes it."""

    __slots__ = ("__weakref__", "_array", "_is_scalar")

    def __init__(self, array: Array, is_scalar: bool = False) -> None:
        self._array = array
        self._is_scalar = is_scalar  # it stands for `array[()]`

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance`
        if not self._is_scalar:
            return type(self._array)
        kind: type = active_tracer().class_of(self) or self._array.dtype.type
        return kind

    @property
    def _value(self) -> Any:
        return self._array[()] if self._is_scalar else self._array

    def _concretized(self, how: str) -> Any:
        active_tracer().concretize(self, how)
        return self._value

    def _objects(self, how: str) -> list[Any]:
        """Concretize it. Return the user's own array, and then any view that is traced for that."""
        own = active_tracer().argument_for(value := self._concretized(how))
        return [value] if own is value else [own, value]

    def _relayout(self, name: str, /, *args: Any, **keywords: Any) -> None:
        for array in self._objects(f"`.{name}`"):
            getattr(array, name)(*args, **keywords)

    def _sent(self, device: Device) -> Any:
        return active_tracer().proxy(basic.send(self._array, device))

    def _copy(self, dst: Array, src: Array) -> None:
        numpy_calls.write(dst, copyto, (dst, src), {})

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        iter(self._value)  # a scalar or a 0-d array raises
        return map(self.__getitem__, range(len(self)))

    def __hash__(self) -> int:
        return hash(self._concretized("`hash`") if self._is_scalar else self._array)

    def __index__(self) -> int:
        # NumPy tries this on operands, and a failure does not depend on the numbers.
        is_integer = self._array.dtype.kind in "biu" and self._array.ndim == 0
        return operator.index(self._concretized("`index`") if is_integer else self._value)

    def __getattr__(self, name: str) -> Any:
        is_variables = name == "array" or (name == "data" and not is_gpu_array(self._array))
        if is_variables and _is_taken_for_granted(sys._getframe(1)):
            active_tracer().treats_as_variable()
            return self
        value = getattr(self._value, name)
        if name in _LAYOUT:
            return value
        if name in _VIEWS:
            return call(getattr, (self, name), {})
        if numpy_purity.is_method(name):
            return functools.partial(_method, name, self)
        if name == "flags":
            return _Flags(self)
        if name in _RELAYOUTS:
            return functools.partial(self._relayout, name)
        own, *_ = self._objects(CONVERSION if name.startswith("__array_") else f"`.{name}`")
        return getattr(own, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ArrayProxy.__slots__:
            object.__setattr__(self, name, value)
        else:
            arrays = self._objects(f"an assignment to `.{name}`")
            for array in arrays if name in _LAYOUT else arrays[:1]:  # they share their numbers
                setattr(array, name, value)

    def __getitem__(self, index: Any) -> Any:
        return call(operator.getitem, (self, _converted(index)), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        call(operator.setitem, (self, _converted(index), _converted(value)), {})

    def __copy__(self) -> Any:
        return call(copy.copy, (self,), {})

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self._array.dtype.hasobject:
            return copy.deepcopy(self._concretized("`deepcopy`"), memo)
        return self.__copy__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._concretized(CONVERSION), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(map(_is_variable, inputs)):
            return NotImplemented
        return call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if any(hasattr(kind, "_call_numpy") for kind in types):
            return NotImplemented
        return call(function, args, keywords)

    def __cupy_get_ndarray__(self) -> GpuArray:
        return self._concretized("a function of CuPy")

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **keywords: Any) -> Any:
        count = kernel.nin  # what follows the inputs is `out`
        if len(args) == count + 1 and numpy_purity.facts_of(kernel):
            args, keywords = args[:count], {**keywords, "out": args[count]}
        return call(kernel, args, keywords)


def _method(name: str, /, *args: Any, **keywords: Any) -> Any:
    return call(name, args, keywords)


def _reading(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: ArrayProxy, *args: Any) -> Any:
        args = tuple([x._concretized(f"`{name}`") if type(x) is ArrayProxy else x for x in args])
        return function(self._concretized(f"`{name}`"), *args)

    return method


def _computing(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if any(map(_is_variable, operands)):
            return (
                np.divmod(*operands) if function is divmod and not is_reflected else NotImplemented
            )
        return call(function, operands[::-1] if is_reflected else operands, {})

    return method


def _is_part(array: Array) -> bool:
    """Whether this is a view of less, or in another layout, than its base.

    Each argument is traced as a view of all of itself, which does not count.
    """
    base = array.base
    return base is not None and (array.shape, array.strides) != (base.shape, base.strides)


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: ArrayProxy, other: Any) -> Any:
        if self._is_scalar:  # it is immutable, so Python binds the name to a new one
            return NotImplemented
        references = sys.getrefcount(self)
        if getattr(other, "_stands_for_array", False):
            return other._update_plain(UFUNCS[name], self, references)
        if _is_variable(other):  # so does a Variable, which may refuse that for a view
            if _is_part(self._array):
                other._check_may_replace_a_view()
            return NotImplemented
        result = call(operator_named(f"i{name}"), (self, other), {})
        return self if result is None or result is self._array else result

    return method


def _define_operators() -> None:
    methods = {}
    readers = (bool, bytes, int, float, complex, repr, str, format, round, math.floor, math.ceil)
    for reader in (*readers, math.trunc, operator.contains):
        methods[f"__{reader.__name__}__"] = _reading(reader.__name__, reader)
    for name in ("abs", *numpy_purity.UNARY_OPERATORS, *numpy_purity.COMPARISONS):
        methods[f"__{name}__"] = _computing(operator_named(name))
    for name in numpy_purity.BINARY_OPERATORS:
        methods[f"__{name}__"] = _computing(operator_named(name))
        methods[f"__r{name}__"] = _computing(operator_named(name), is_reflected=True)
        methods[f"__i{name}__"] = _in_place(name)
    methods |= {"__divmod__": _computing(divmod), "__rdivmod__": _computing(divmod, True)}
    methods["__reduce_ex__"] = _reading("pickle", lambda array, level: array.__reduce_ex__(level))
    # NumPy asks for this first, and would get a scalar's own memory, which is read-only.
    methods["__buffer__"] = lambda self, flags: np.asarray(self._concretized(CONVERSION)).data
    for name, method in methods.items():
        setattr(ArrayProxy, name, method)


_define_operators()

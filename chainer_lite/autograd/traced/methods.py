"""What makes a traced array act as an ndarray. Importing this adds it to the class."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from chainer_lite.autograd import printing
from chainer_lite.autograd.array_methods import is_augmented_assignment
from chainer_lite.autograd.batched import BatchedValueError, is_batched
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.running import is_being_differentiated
from chainer_lite.autograd.traced import conversions, dispatch, layouts, ownership, views, writes
from chainer_lite.autograd.traced.array import (
    TracedArray,
    has_derivative,
    is_followed,
    is_real_variable,
    traced,
)
from chainer_lite.autograd.traced.computing import compute
from chainer_lite.autograd.traced.operators import operator_methods
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.backends.arrays import Array, as_plain
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.call_sites import callee_name
from chainer_lite.support.conversions import is_explicit
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.numpy_purity import UFUNCS
from chainer_lite.tracing.proxy import ArrayProxy, without_proxies

__capture__ = "relay"

_REFLECTED = {ufunc: f"__r{name}__" for name, ufunc in UFUNCS.items()}


class Methods:
    """Each is called on a TracedArray."""

    # NumPy's protocols

    def __array_ufunc__(
        self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any
    ) -> Any:
        if method != "__call__":
            return dispatch.call(getattr(ufunc, method), inputs, kwargs)
        if not kwargs:
            if len(inputs) == 2 and any(map(is_real_variable, inputs)):
                return NotImplemented
            if ufunc in _REFLECTED and type(inputs[0]) in (np.ndarray, np.float64):
                return getattr(self, _REFLECTED[ufunc])(inputs[0])
            return compute(ufunc, inputs, kwargs)
        if type(kwargs.get("out", (None,))[0]) in (np.ndarray, ArrayProxy) and ufunc.nout == 1:
            references = sys.getrefcount(kwargs["out"][0])
            if is_augmented_assignment(ufunc, inputs[0], kwargs, sys._getframe(1)):
                return self._update_plain(ufunc, inputs[0], references)
            if any(is_followed(x) for x in inputs if type(x) is TracedArray):
                others = references - ownership.references_to_a_new_out()
                others += ownership.count_borrowed(kwargs["out"][0], sys._getframe(1), 0)
                kwargs["out"] = (_taken_over(kwargs["out"][0], others, sys._getframe()),)
        return dispatch.call(ufunc, inputs, kwargs)

    def _update_plain(self: Any, ufunc: np.ufunc, left: Any, references: int) -> Any:
        """`left += self` and the like. A traced result can only take the place of one name."""
        if not is_followed(self):
            return dispatch.call(ufunc, (left, self), {"out": (left,)})
        own = ownership.references_in_augmented_assignment(
            type(left) is ArrayProxy, ufunc is np.matmul
        )
        references += ownership.count_borrowed(left, sys._getframe(2), 1)
        out = _taken_over(left, references - own, sys._getframe(1))
        return dispatch.call(ufunc, (out, self), {"out": (out,)})

    def _call_numpy(
        self: Any, function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        return dispatch.call(function, args, kwargs)

    def _as_new_variable(self: Any) -> Variable:
        return Identity().of(as_variable(self))

    # Indexing

    def __getitem__(self: Any, index: Any) -> Any:
        if type(index) is int and self._is_current():
            node = (x := self._value)._node
            if node.requires_grad and len(node.shape) == 1:
                return traced(GetItem((index,)).apply((x,))[0], True)
        return views.get_item(self, index, writes.assign)

    def __setitem__(self: Any, index: Any, value: Any) -> None:
        if type(value) is TracedArray and value._storage is not None and type(index) is int:
            _check_is_no_shuffle(sys._getframe().f_back)
        writes.assign(self, index, value)

    def __contains__(self: Any, value: Any) -> bool:
        return bool(np.any(self == value))

    @property
    def flat(self: Any) -> FlatIterator:
        return FlatIterator(self)

    @flat.setter
    def flat(self: Any, values: Any) -> None:
        FlatIterator(self)[:] = values

    # Conversions

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Array:
        return conversions.to_array(self, dtype, copy, sys._getframe().f_back)

    def __dlpack__(self: Any, **options: Any) -> Any:
        array = self.__array__() if self.xp is np else self._values_if_no_gradient_is_lost().copy()
        return array.__dlpack__(**options)

    def __float__(self: Any) -> float:
        return float(_as_python_number(self, sys._getframe().f_back))

    def __complex__(self: Any) -> complex:
        return complex(_as_python_number(self, sys._getframe().f_back))

    def __index__(self: Any) -> int:
        if self.dtype.kind not in "biu" or self.ndim:
            raise TypeError(f"A traced array of {self.dtype} and shape {self.shape} is no integer.")
        return int(self._read("its use as a Python integer"))

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        rounded = np.round(self, ndigits or 0)
        if ndigits is not None:
            return rounded
        return rounded.astype(int) if is_batched(rounded) else int(rounded)

    def __hash__(self: Any) -> int:
        if not self._is_number or is_followed(self):
            raise TypeError("A traced value is unhashable.")
        return hash(self.item())

    def item(self: Any, *index: Any) -> Any:
        return self._read("`item` or `float`").item(*index)

    def tolist(self: Any) -> Any:
        """The elements as nested lists, of traced numbers if they have a derivative."""
        if not is_followed(self):
            return self._read("`tolist`").tolist()
        return [row.tolist() for row in self] if self.ndim else self[()]

    def __repr__(self: Any) -> str:
        if is_batched(self):
            return f"batched array(shape={self.shape}, dtype={self.dtype})"
        return printing.format_array("traced array(", self._read("printing it"), ", ")

    def __str__(self: Any) -> str:
        return repr(self) if is_batched(self) else str(self._read("printing it"))

    # Copies and casts

    def copy(self: Any, order: str = "C") -> Any:
        return self if self._is_number else dispatch.copied(self, None, order)

    def __copy__(self: Any) -> Any:
        return self.copy("K")

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Any:
        return self.copy("K")

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return conversions.to_array(self, None, True, None).__reduce_ex__(protocol)

    def astype(
        self: Any,
        dtype: Any,
        order: Any = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        """As for an ndarray. `subok` is inert, since a traced array stands for no subclass."""
        dtype = np.dtype(dtype).newbyteorder("=")
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"astype: {self.dtype} cannot become {dtype} by {casting!r}.")
        if not (dtype.kind in "biufcV" or is_followed(self)):
            return np.array(self).astype(dtype, order)
        y = dispatch.copied(self, dtype, order)
        if not copy and dtype == self.dtype:
            if order in "KA" or (own := layouts.order_of(self)) == y._order or self.size < 2:
                return self
            if own is None and not views.storage_of(self).knows_layout:
                views.possibly_a_view(y, [self])
        y._is_number = self._is_number
        return y

    def flatten(self: Any, order: str = "C") -> Any:
        return dispatch.copied(self, None, "K" if order in "KA" else order).ravel(order)

    # Views

    def reshape(self: Any, *shape: Any, order: str = "C") -> Any:
        return views.viewing(np.reshape, (self, shape[0] if len(shape) == 1 else shape, order), {})

    def transpose(self: Any, *axes: Any) -> Any:
        return views.viewing(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    @property
    def T(self: Any) -> Any:
        if self._is_number:
            return self
        value = self._value.T if self._is_current() and self._value.requires_grad else None
        views.storage_of(self)
        return views.view_of(self, self._ghost.T, value) if value is not None else self.transpose()

    def view(self: Any, dtype: Any = None) -> Any:
        if dtype is not None and dtype is not np.ndarray and np.dtype(dtype) != self.dtype:
            raise TypeError(
                f"A traced array of {self.dtype} cannot be viewed as {np.dtype(dtype)}. Use "
                "`astype`, or `.real` and `.imag`."
            )
        return self[...]

    @property
    def real(self: Any) -> Any:
        return dispatch.call(np.real, (self,), {})

    @real.setter
    def real(self: Any, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self: Any) -> Any:
        return dispatch.call(np.imag, (self,), {})

    @imag.setter
    def imag(self: Any, values: Any) -> None:
        self.imag[...] = values

    def conjugate(self: Any) -> Any:
        return compute(np.conjugate, (self,), {}) if self.dtype.kind == "c" else self

    conj = conjugate

    # Methods that write

    def fill(self: Any, value: Any) -> None:
        if np.ndim(value):
            raise ValueError(f"fill takes one number, not an array of shape {np.shape(value)}.")
        self[...] = value

    def put(self: Any, indices: Any, values: Any, mode: str = "raise") -> None:
        writes.WRITERS[np.put](self, indices, values, mode)

    def sort(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = dispatch.call(np.sort, (self, *args), kwargs)

    def partition(self: Any, *args: Any, **kwargs: Any) -> None:
        self[...] = dispatch.call(np.partition, (self, *args), kwargs)

    # The others that are not NumPy's function of the same name

    def mean(self: Any, *args: Any, weights: Any = None, **kwargs: Any) -> Any:
        if weights is None:
            return dispatch.call(np.mean, (self, *args), kwargs)
        return dispatch.call(np.average, (self, *args), {**kwargs, "weights": weights})

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return dispatch.call(np.clip, (self, min, max), {"out": out})

    def compress(self: Any, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call(np.compress, (condition, self, *args), kwargs)

    @property
    def itemsize(self: Any) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self: Any) -> int:
        return int(self.size * self.dtype.itemsize)


class FlatIterator:
    """`x.flat`: the elements in C order, to read and to write."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def _places(self, index: Any) -> Any:
        x, (part,) = self._x, views.parts_of(index)
        if type(part) is int:
            return np.unravel_index(range(x.size)[part], x.shape)
        if views.is_basic((part,)):
            part = np.arange(x.size)[part]
        elif part.dtype == bool:
            part = np.flatnonzero(part)
        return np.unravel_index(np.where(part < 0, part + x.size, part), x.shape)

    def __len__(self) -> int:
        return int(self._x.size)

    def copy(self) -> Any:
        return self._x.flatten()

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self._x[self._places(index)]

    def __setitem__(self, index: Any, values: Any) -> None:
        places, values = self._places(index), dispatch.as_array_like(values)
        if values.size > 1:  # they repeat as often as needed
            shape = np.shape(places[0])
            values = values.ravel()[
                np.arange(np.prod(shape, dtype=int)).reshape(shape) % values.size
            ]
        self._x[places] = values.reshape(()) if values.size == 1 else values


def _check_is_no_shuffle(caller: FrameType | None) -> None:
    """NumPy shuffles what is no ndarray by swapping items, which goes wrong for views."""
    if callee_name(caller) == "shuffle":
        raise TypeError("The rows of a traced array cannot be shuffled. Index it by a permutation.")


def _taken_over(out: Any, other_references: int, counter: FrameType) -> TracedArray:
    """A traced array in place of a plain one that nothing else can see."""
    is_alone = other_references <= 0 or other_references <= ownership.count_hidden(out, counter)
    if type(out) is ArrayProxy:
        is_alone = is_alone and ownership.is_only_held_by(out, "_array")
    array = without_proxies(out)
    if not (is_alone and type(array) is np.ndarray and ownership.has_no_other_view(array)):
        raise writes.cannot_write_to_plain()
    if not array.flags.writeable:
        raise ValueError("output array is read-only")
    return traced(new_variable(basic.copy(as_plain(array)), False), order=layouts.order_of(array))


def _as_python_number(x: TracedArray, caller: Any) -> Any:
    if is_batched(x):
        raise BatchedValueError("`float`")
    is_implicit = x._carries_gradient() and not is_explicit(caller)
    if has_derivative(x) and (is_being_differentiated(x._node) or is_implicit):
        raise conversions.refusal(caller, "a Python number, as with float()")
    return x.item()


def _function_as_method(function: AnyFunction) -> AnyFunction:
    return lambda self, *args, **kwargs: dispatch.call(function, (self, *args), kwargs)


def _about_memory(name: str) -> property:
    def get(x: TracedArray) -> Any:
        if is_followed(x):
            raise AttributeError(f"A traced array has no {name!r}, since it has no memory.")
        return getattr(np.asarray(x), name)

    return property(get)


class _OfArraysOnly:
    """A method that `hasattr` does not find on a number."""

    def __init__(self, method: AnyFunction) -> None:
        self._method = method

    def __get__(self, x: TracedArray | None, kind: type | None = None) -> Any:
        if x is not None and x._is_number:
            asker = sys._getframe(1)
            if asker.f_code.co_name == "_hasattr" or callee_name(asker) == "hasattr":
                raise AttributeError(self._method.__name__)
        return self._method.__get__(x, kind)


def _members() -> dict[str, Any]:
    members = {name: x for name, x in vars(Methods).items() if callable(x) or type(x) is property}
    for name in """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max
        min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace
        var""".split():  # noqa: SIM905
        members[name] = _function_as_method(getattr(np, name))
    for name in ("ctypes", "flags", "strides", "tobytes", "tofile"):
        members[name] = _about_memory(name)
    for name in ("__len__", "__iter__"):
        members[name] = _OfArraysOnly(getattr(TracedArray, name))
    return members | operator_methods()


for _name, _member in _members().items():
    setattr(TracedArray, _name, _member)

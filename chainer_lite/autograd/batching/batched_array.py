"""What stands for a plain array that differs between the examples of a `vmap`."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from chainer_lite.autograd.array_methods import is_augmented_assignment
from chainer_lite.autograd.batched import Batched, BatchedValueError
from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.variable import Operand, Variable, as_array, new_variable
from chainer_lite.support.call_sites import running_site
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.numpy_purity import BINARY_OPERATORS, COMPARISONS, operator_named

__capture__ = "relay"


class BatchedArray(Variable):
    """Acts as each example's plain array would, by NumPy's rules, and has no gradient.

    It is a Variable so that ops take it, but `as_variable` gives a real one. Its memory is never
    written. `x += y` gives the object other values, which is right only if it shares its memory
    with nothing else, and raises otherwise.
    """

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]  # or `i in {1, 2}` would be False for all examples

    _stands_for_array = True
    _is_number = False  # each example has a NumPy scalar, which is immutable
    _owns_memory = False  # it is known to be no view, and no Variable has been made of it
    _bases: Sequence[BatchedArray] = ()  # the owners of the memory that it may be a view of
    _views: Sequence[weakref.ref[BatchedArray]] = ()

    def _become_view_of(self, bases: Sequence[BatchedArray]) -> None:
        self._bases = [x for base in bases for x in (base, *base._bases) if x._owns_memory]
        for base in self._bases:
            vars(base).setdefault("_views", []).append(weakref.ref(self))

    def _as_variable(self) -> Variable:
        if not in_transform():  # which takes a copy of each plain array
            for x in (self, *self._bases):
                x._owns_memory = False
        return new_variable(self._array, False)

    def _numpy(self, function: AnyFunction, *args: Any, **kwargs: Any) -> Any:
        return self._call_numpy(function, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(map(is_real_variable, inputs)):
            return NotImplemented
        if method == "__call__" and is_augmented_assignment(ufunc, inputs[0], kwargs):
            references = sys.getrefcount(inputs[0])
            left = inputs[0]
            # An explicit `out=` makes the same call, but nobody binds its result to the name.
            rebinds = running_site(sys._getframe(1)).operator.endswith("=")
            if type(left) is np.ndarray and rebinds and references <= _references_to_a_local():
                if left.base is not None or not left.flags.writeable:
                    raise cannot_write("An in-place operator on a view or a read-only array")
                return _fitted(self._numpy(ufunc, *inputs), left)
        return self._call_numpy(
            ufunc if method == "__call__" else getattr(ufunc, method), inputs, kwargs
        )

    def _update(self, function: AnyFunction, other: Any) -> Any:
        """`self <operator>= other`. With NotImplemented, Python binds the name to a new value."""
        if self._is_number:
            return NotImplemented
        if is_real_variable(other) and (self._owns_memory or not in_transform()):
            return NotImplemented
        if not self._owns_memory or any(view() is not None for view in self._views):
            raise cannot_write(
                "An in-place operator on an argument, or on an array that may share its memory "
                "with a view or a Variable,"
            )
        self._array, self._views = _fitted(function(self, other), self)._array, []
        return self

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple([as_plain_array(x) if is_real_variable(x) else x for x in parts])
        return self._numpy(operator.getitem, self, parts)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise cannot_write("Item assignment")

    def __index__(self) -> NoReturn:
        raise BatchedValueError("its use as a Python integer")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise BatchedValueError(
            "a conversion, such as np.asarray or np.array of a list (use np.stack), or an index "
            "into a plain array (use `as_variable(table)[i]`)"
        )

    def __repr__(self) -> str:
        return f"batched array(shape={self.shape}, dtype={self.dtype})"

    # The methods that are not NumPy's function of the same name

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        return self._numpy(np.reshape, self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Any:
        return self._numpy(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return self._numpy(np.astype, self, dtype, copy=copy)

    def __round__(self, ndigits: int | None = None) -> Any:
        rounded = self._numpy(np.round, self, ndigits or 0)
        return rounded.astype(int) if ndigits is None else rounded

    def copy(self) -> Any:
        return self if self._is_number else self._numpy(np.copy, self)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize


def as_plain_array(x: Variable) -> Operand:
    """The array of a Variable that has no graph, or the BatchedArray that stands for it."""
    if type(x._array) is not Batched:
        return as_array(x)
    result = new_variable(x._array, False)
    result.__class__ = BatchedArray
    return result


def as_argument(x: Variable) -> Operand:
    """`as_plain_array` for a row of the caller's array: a view of that, or a NumPy scalar."""
    row = as_plain_array(x)
    vars(row)["_is_number"] = x.ndim == 0 and x.xp is np
    return row


def is_real_variable(value: object) -> bool:
    """Tell whether this is a Variable, and not one that stands for a plain array."""
    return isinstance(value, Variable) and not value._stands_for_array


def cannot_write(what: str) -> TypeError:
    return TypeError(
        f"vmap: {what} would write in place, which a batched value cannot. Compute a new array, "
        "as with `a = a + x`, np.where or np.stack."
    )


def _fitted(result: BatchedArray, target: Operand) -> BatchedArray:
    """The result of an in-place operator, which keeps the shape and dtype of its left side."""
    if result.shape != target.shape:
        raise ValueError(f"A result of shape {result.shape} cannot replace one of {target.shape}.")
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(f"A result of {result.dtype} cannot be stored in {target.dtype}.")
    fitted: BatchedArray = result._numpy(np.copy, result.astype(target.dtype))
    return fitted


@functools.cache
def _references_to_a_local() -> int:
    """What `__array_ufunc__` counts in `a += x`, if nothing but the name `a` holds the array."""

    class Probe:
        def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> int:
            return sys.getrefcount(inputs[0])

    a: Any = np.zeros(1)
    a += Probe()
    return int(a)


# Each returns NotImplemented beside a real Variable, whose own method then decides.


def _binary(function: AnyFunction, is_reflected: bool = False) -> AnyFunction:
    def method(self: BatchedArray, other: Any) -> Any:
        if is_real_variable(other):
            return NotImplemented
        return self._numpy(function, *((other, self) if is_reflected else (self, other)))

    return method


def _method(function: AnyFunction) -> AnyFunction:
    return lambda self, *args, **kwargs: self._numpy(function, self, *args, **kwargs)


def _writing_method(name: str) -> AnyFunction:
    def method(self: BatchedArray, *args: Any, **kwargs: Any) -> NoReturn:
        raise cannot_write(f"The method `{name}`")

    return method


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {"__divmod__": _binary(np.divmod)}
    members["__rdivmod__"] = _binary(np.divmod, is_reflected=True)
    for name in [*BINARY_OPERATORS, *COMPARISONS]:
        members[f"__{name}__"] = _binary(operator_named(name))
    for name in BINARY_OPERATORS:
        members[f"__r{name}__"] = _binary(operator_named(name), is_reflected=True)
        members[f"__i{name}__"] = functools.partialmethod(
            BatchedArray._update, operator_named(name)
        )
    for name in ("neg", "pos", "invert", "abs"):
        members[f"__{name}__"] = _method(operator_named(name))
    for name in """all any argmax argmin argpartition argsort choose conj conjugate cumprod cumsum
        max mean min prod round searchsorted std sum take var""".split():  # noqa: SIM905
        members[name] = _method(getattr(np, name))
    for name, function in (("T", np.transpose), ("real", np.real), ("imag", np.imag)):
        members[name] = property(_method(function))
    return members | {name: _writing_method(name) for name in ("fill", "partition", "put", "sort")}


for _name, _member in _members().items():
    setattr(BatchedArray, _name, _member)

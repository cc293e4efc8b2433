"""The part of Variable that makes it look like an ndarray, to NumPy and to its users."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.autograd.batched import BatchedValueError, is_batched
from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.running import decided, is_being_differentiated
from chainer_lite.backends.arrays import Array, Axes, is_array
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.configuration import config
from chainer_lite.support.call_sites import running_site
from chainer_lite.support.conversions import is_explicit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from chainer_lite.autograd.variable import Operand, OperandOrNumber, Variable
    from chainer_lite.autograd.variable_node import VariableNode

__capture__ = "relay"

# NumPy turns `array * variable` into a call of a ufunc. These turn it back.
_REFLECTED_ARITHMETIC: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
}
_REFLECTED: dict[np.ufunc, str] = {
    **_REFLECTED_ARITHMETIC,
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift)
_AUGMENTED = frozenset([*_REFLECTED_ARITHMETIC, *_BITWISE])


def is_augmented_assignment(
    ufunc: np.ufunc, left: Any, kwargs: Mapping[str, Any], caller: FrameType
) -> bool:
    """Whether this is the call that NumPy makes for `array += variable` and the like.

    An explicit `out=array` makes the same call, but nobody binds its result to the name.
    """
    expected = {"out", "axes"} if ufunc is np.matmul else {"out"}
    if not (ufunc in _AUGMENTED and kwargs.keys() == expected and kwargs["out"][0] is left):
        return False
    site = running_site(caller)
    if site.function is None:
        return site.operator.endswith("=")
    names_out = any(type(x) is tuple and "out" in x for x in caller.f_code.co_consts)
    return not (names_out or isinstance(site.function(caller), np.ufunc))


class ArrayMethods:
    """Each method is NumPy's function of the same name, and none changes the array in place."""

    __slots__ = ()

    if TYPE_CHECKING:  # what Variable provides
        _node: VariableNode

        @property
        def _values(self) -> Array: ...

        @property
        def requires_grad(self) -> bool: ...

        def _call_numpy(
            self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
        ) -> Any: ...

    # NumPy's protocols

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            return self._call_numpy(getattr(ufunc, method), inputs, kwargs)
        left = inputs[0]
        if (
            ufunc in _REFLECTED
            and (type(left) is np.ndarray or isinstance(left, np.generic) or is_array(left))
            and (not kwargs or is_augmented_assignment(ufunc, left, kwargs, sys._getframe(1)))
        ):
            if kwargs and left.base is not None:
                self._check_may_replace_a_view()
            return getattr(self, _REFLECTED[ufunc])(left)
        is_reflected = getattr(left, "_stands_for_array", False) and inputs[-1] is self
        if is_reflected and ufunc in _REFLECTED and not kwargs:
            return getattr(self, _REFLECTED[ufunc])(left)
        return self._call_numpy(ufunc, inputs, kwargs)

    def _check_may_replace_a_view(self) -> None:
        """`view += self` only binds the name anew."""
        if in_transform() or is_batched(self):
            raise TypeError(
                "A Variable cannot be written into a view of an array, whose base would not "
                "change. Write `a = a + x`, and join pieces with np.stack or np.where."
            )

    def __array_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        return self._call_numpy(func, args, kwargs)

    # Conversions

    def _read(self, how: str) -> Array:
        """The array, for Python to look at its numbers."""
        if is_batched(self):
            raise BatchedValueError(how)
        if active_tracers:
            active_tracer().concretize(self, how)
        return self._values

    def _carries_gradient(self) -> bool:
        return (
            self.requires_grad and config.enable_backprop and self._values.dtype.kind not in "biu"
        )

    def _values_if_no_gradient_is_lost(self) -> Array:
        if self._carries_gradient() and not is_batched(self):
            raise TypeError(
                "Converting this Variable to an array would cut it off from its gradient. "
                "To keep the gradient, use NumPy's functions and operators: np.stack or Python's "
                "`sum` for a list, `A @ x` for A.dot(x), np.where for an assignment. To drop it, "
                "use the Variable's `.array`."
            )
        return self._read("a conversion to an array")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._values_if_no_gradient_is_lost(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        options = {"max_version": max_version, "dl_device": dl_device, "copy": copy}
        # NumPy 2.0 knows only `stream`.
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        return self._values_if_no_gradient_is_lost().__dlpack__(stream=stream, **given)

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = self._values.__dlpack_device__()
        return device

    def item(self) -> Any:
        """Return the only element as a Python number, which has no gradient."""
        return self._read("`item` or `float`").item()

    def __float__(self) -> float:
        if is_batched(self):
            raise BatchedValueError("`float`")
        if is_being_differentiated(self._node):
            raise TypeError(
                "float() would cut this value off from its derivative. Use NumPy's functions, not "
                "those of `math`. To look at the value, use `.item()`."
            )
        if self._carries_gradient() and not is_explicit(sys._getframe().f_back):
            raise TypeError(
                "Converting this Variable to a number would cut it off from its gradient. To keep "
                "the gradient, use NumPy's functions: np.exp(x) for math.exp(x), and np.stack or "
                "np.where for `array[i] = x`. To drop it, write `float(x)` or `x.item()`."
            )
        return float(self.item())

    def __complex__(self) -> complex:
        if self._carries_gradient() or (in_transform() and self.requires_grad):
            raise TypeError(
                "Converting this Variable to a complex number would cut it off from its gradient. "
                "To keep the gradient, write `x + 1j * y` for complex(x, y), and np.exp(x) for "
                "cmath.exp(x). To drop it, use `.item()`."
            )
        return complex(self._read("`complex`").item())

    def __bool__(self) -> bool:
        return decided(bool, (self,), bool(self._read("`bool`")))

    def __int__(self) -> int:
        return decided(int, (self,), int(self._read("`int`").item()))

    def tolist(self) -> Any:
        """The elements as nested lists. Like `np.asarray`, it refuses to drop a gradient."""
        return self._values_if_no_gradient_is_lost().tolist()

    # Methods that record the graph

    def _through(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Variable:
        result: Variable = self._call_numpy(function, (self, *args), kwargs)
        return result

    def __mod__(self, other: OperandOrNumber) -> Variable:
        return self._through(np.remainder, other)

    def __rmod__(self, other: OperandOrNumber) -> Variable:
        result: Variable = self._call_numpy(np.remainder, (other, self), {})
        return result

    def sum(
        self, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Variable:
        return self._through(np.sum, axis, dtype, keepdims=keepdims)

    def prod(
        self, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Variable:
        return self._through(np.prod, axis, dtype, keepdims=keepdims)

    def max(self, axis: Axes | None = None, *, keepdims: bool = False) -> Variable:
        return self._through(np.max, axis, keepdims=keepdims)

    def min(self, axis: Axes | None = None, *, keepdims: bool = False) -> Variable:
        return self._through(np.min, axis, keepdims=keepdims)

    def var(
        self,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Variable:
        return self._through(np.var, axis, dtype, ddof=ddof, keepdims=keepdims)

    def std(
        self,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Variable:
        return self._through(np.std, axis, dtype, ddof=ddof, keepdims=keepdims)

    def cumsum(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Variable:
        return self._through(np.cumsum, axis, dtype)

    def cumprod(self, axis: int | None = None, dtype: DTypeLike | None = None) -> Variable:
        return self._through(np.cumprod, axis, dtype)

    def trace(
        self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
    ) -> Variable:
        return self._through(np.trace, offset, axis1, axis2, dtype)

    def dot(self, b: Operand) -> Variable:
        return self._through(np.dot, b)

    def clip(
        self, min: Operand | float | None = None, max: Operand | float | None = None
    ) -> Variable:
        return self._through(np.clip, min, max)

    def round(self, decimals: int = 0) -> Variable:
        return self._through(np.round, decimals)

    def copy(self) -> Variable:
        """A Variable with an array of its own. The gradient passes through it."""
        return self._through(np.copy)

    def ravel(self, order: str = "C") -> Variable:
        return self._through(np.ravel, order)

    def flatten(self, order: str = "C") -> Variable:
        """A copy with one axis. Unlike the result of `ravel`, it is never a view."""
        return self.ravel(order).copy()

    def squeeze(self, axis: Axes | None = None) -> Variable:
        return self._through(np.squeeze, axis)

    def swapaxes(self, axis1: int, axis2: int) -> Variable:
        return self._through(np.swapaxes, axis1, axis2)

    @property
    def mT(self) -> Variable:
        """The last two axes swapped."""
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Variable:
        return self._through(np.real)

    @property
    def imag(self) -> Variable:
        return self._through(np.imag)

    def conjugate(self) -> Variable:
        return self._through(np.conjugate)

    conj = conjugate

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Variable:
        return self._through(np.repeat, repeats, axis)

    def take(self, indices: ArrayLike, axis: int | None = None) -> Variable:
        return self._through(np.take, indices, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
        return self._through(np.diagonal, offset, axis1, axis2)

    # Methods that give plain arrays

    def _plain(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Array:
        result: Array = self._call_numpy(function, (self, *args), kwargs)
        return result

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Array:
        return self._plain(np.argmax, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Array:
        return self._plain(np.argmin, axis, keepdims=keepdims)

    def argsort(self, axis: int | None = -1, kind: str | None = None) -> Array:
        return self._plain(np.argsort, axis, kind)

    def nonzero(self) -> tuple[Array, ...]:
        return tuple(self._plain(np.nonzero))

    def any(self, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
        return self._plain(np.any, axis, keepdims=keepdims)

    def all(self, axis: Axes | None = None, *, keepdims: bool = False) -> Array:
        return self._plain(np.all, axis, keepdims=keepdims)

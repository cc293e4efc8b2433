"""Python's operators on traced arrays. Beside a real Variable, that one's own method decides."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.ops import arithmetic, products
from chainer_lite.autograd.traced import sparse_operands, writes
from chainer_lite.autograd.traced.array import TracedArray, is_real_variable, traced
from chainer_lite.autograd.traced.computing import compute
from chainer_lite.autograd.variable import as_variable
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.configuration import current_settings
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing.numpy_purity import UFUNCS

__capture__ = "relay"

_WITH_SPARSE = {UFUNCS[name]: name for name in sparse_operands.OPERATORS}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}

# The op for two arrays, for a number on the right, and for one on the left.
_OPS: dict[np.ufunc, tuple[type[Elementwise], ...]] = {
    np.add: (arithmetic.Add, arithmetic.AddConstant, arithmetic.AddConstant),
    np.subtract: (arithmetic.Sub, arithmetic.SubConstant, arithmetic.SubFromConstant),
    np.multiply: (arithmetic.Mul, arithmetic.MulConstant, arithmetic.MulConstant),
    np.divide: (arithmetic.Div, arithmetic.DivConstant, arithmetic.DivFromConstant),
    np.power: (arithmetic.Pow, arithmetic.PowVarConst, arithmetic.PowConstVar),
}


def _leaves_it_to(other: Any) -> bool:
    """Whether the other operand has its own idea of the operator, as a sparse matrix does."""
    kind = type(other)
    if kind is TracedArray or kind is np.ndarray or kind is float or kind is int:
        return False
    if is_real_variable(other) or getattr(kind, "__array_ufunc__", NotImplemented) is None:
        return True
    return not hasattr(kind, "__array_ufunc__") and getattr(other, "__array_priority__", 0) > 0


def _binary(ufunc: np.ufunc, is_reflected: bool = False) -> AnyFunction:
    def method(self: TracedArray, other: Any) -> Any:
        if _leaves_it_to(other):
            if ufunc in _WITH_SPARSE and sparse_operands.is_scipy_matrix(other):
                name = ("" if is_reflected else "r") + _WITH_SPARSE[ufunc]
                return sparse_operands.operate(name, other, self)
            return NotImplemented
        return compute(ufunc, (other, self) if is_reflected else (self, other), {})

    if ufunc is np.matmul:
        return _product_with_shortcut(is_reflected, method)
    if ufunc not in _OPS:
        return method
    shortcut = _with_shortcut(ufunc, is_reflected, method)
    if ufunc is np.power:  # autocast would widen the result of the shortcut's op
        return lambda x, other: (method if current_settings().autocast else shortcut)(x, other)
    return shortcut


def _product_with_shortcut(is_reflected: bool, general: AnyFunction) -> AnyFunction:
    """A product of vectors and matrices of one dtype is in C order, whatever theirs are."""

    def method(self: TracedArray, other: Any) -> Any:
        if type(other) is not TracedArray and not (type(other) is np.ndarray and in_transform()):
            return general(self, other)
        x = self._as_variable()
        is_usual = other.dtype is x._node.dtype and 0 < x.ndim <= 2 and 0 < other.ndim <= 2
        if not (is_usual and x._node.requires_grad):
            return general(self, other)
        y = as_variable(other)
        result = products.matmul(y, x) if is_reflected else products.matmul(x, y)
        return traced(result, not result._node.shape)

    return method


def _with_shortcut(ufunc: np.ufunc, is_reflected: bool, general: AnyFunction) -> AnyFunction:
    """Most arithmetic needs no promotion and is in C order, so its op can be applied at once."""
    of_arrays, of_number = _OPS[ufunc][0], _OPS[ufunc][1 + is_reflected]

    def method(self: TracedArray, other: Any) -> Any:
        x = self._value if self._storage is None else self._as_variable()
        node, kind = x._node, type(other)
        if self._order != ():
            return general(self, other)
        if kind is TracedArray:
            y = other._value if other._storage is None else other._as_variable()
            if not (node.requires_grad or y._node.requires_grad):
                return general(self, other)
            if y._node.dtype is not node.dtype or other._order != ():
                return general(self, other)
            (result,) = of_arrays().apply((y, x) if is_reflected else (x, y))
        elif not node.requires_grad:
            return general(self, other)
        elif kind is float or kind is int or (kind is np.float64 and node.dtype is FLOAT64):
            (result,) = of_number(other).apply((x,))
        elif kind is np.ndarray and other.dtype is node.dtype and _is_safe(other):
            y = as_variable(other)
            (result,) = of_arrays().apply((y, x) if is_reflected else (x, y))
        else:
            return general(self, other)
        return traced(result, not result._node.shape)

    return method


def _is_safe(array: np.ndarray[Any, Any]) -> bool:
    return array.ndim > 0 and (array.ndim == 1 or array.flags.c_contiguous) and in_transform()


def _in_place(name: str, binary: AnyFunction) -> AnyFunction:
    def method(self: TracedArray, other: Any) -> Any:
        """With NotImplemented, Python binds the name to a new value."""
        if self._is_number or (result := binary(self, other)) is NotImplemented:
            return NotImplemented
        if result.dtype is not self.dtype or result.shape != self.shape:
            writes.check_fits(UFUNCS[name].__name__, result, self, "same_kind")
        writes.assign(self, ..., result)
        return self

    return method


def _comparison(name: str) -> AnyFunction:
    compare = _binary(_COMPARISONS[name])

    def method(self: TracedArray, other: Any) -> Any:
        if name in ("eq", "ne") and (other is None or type(other) is str):
            return np.full(self.shape, name == "ne")[()]
        return compare(self, other)

    return method


def _unary(ufunc: np.ufunc) -> AnyFunction:
    return lambda self: compute(ufunc, (self,), {})


def operator_methods() -> dict[str, AnyFunction]:
    methods = {"__divmod__": _binary(np.divmod), "__rdivmod__": _binary(np.divmod, True)}
    for name, ufunc in UFUNCS.items():
        methods[f"__{name}__"] = binary = _binary(ufunc)
        methods[f"__r{name}__"] = _binary(ufunc, is_reflected=True)
        methods[f"__i{name}__"] = _in_place(name, binary)
    methods |= {f"__{name}__": _comparison(name) for name in _COMPARISONS}
    return methods | {f"__{name}__": _unary(ufunc) for name, ufunc in _UNARY.items()}

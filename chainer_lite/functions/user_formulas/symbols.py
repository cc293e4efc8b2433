"""The stand-in for an array in a user's formula, and what NumPy's functions do with it."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from chainer_lite.autograd.checks import kind_of
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType, is_float, is_real_number
from chainer_lite.formulas import Expr, m
from chainer_lite.formulas.derivatives import integer_power, spread
from chainer_lite.functions.numpy_adapters.formulas import Sinc
from chainer_lite.functions.user_formulas.tracing import Trace, Unsupported, current_trace
from chainer_lite.functions.user_formulas.ufuncs import LOGICAL, builder_of
from chainer_lite.tracing.proxy import ArrayProxy

_BOOL = np.dtype(bool)
_SMALL_EXPONENTS = range(-8, 17)
_OUTSIDE = "Do that outside the function, and pass the result as an argument."
_AS_FLOAT = "Convert it first, with `astype(float)`."


def _refusing(reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(reason)

    return refuse


def _in_place(ufunc: np.ufunc) -> Callable[[Symbol, Any], Symbol]:
    def update(self: Symbol, other: Any) -> Symbol:
        if self.is_argument:
            raise Unsupported("a formula cannot change its argument. Write `x = x + ...`.")
        result = _apply_ufunc(ufunc, self, other)
        if not (is_float(self.dtype) or np.can_cast(result.dtype, self.dtype, "same_kind")):
            raise Unsupported(f"an array of {self.dtype} cannot hold {result.dtype}. {_AS_FLOAT}")
        self.expr = result.expr  # so that other names for this array see the change
        return self

    return update


class Symbol(NDArrayOperatorsMixin):
    """An array whose elements are `expr`. That is a mask if `dtype` is bool, and else a float.

    `dtype` is the one that NumPy would give it, and tells masks and integers from floats.
    """

    device = "cpu"  # so that `get_array_module` gives NumPy

    def __init__(self, expr: Expr, dtype: DType, is_argument: bool = False) -> None:
        is_mask = expr.primitive is not None and expr.primitive.is_boolean
        if is_mask != (dtype == _BOOL):
            expr = m.where(expr, 1.0, 0.0) if is_mask else m.not_equal(expr, 0)
        self.expr, self.dtype, self.is_argument = expr, dtype, is_argument
        self.trace = current_trace.get()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Code that asks `isinstance` must take the branch that it takes for an array."""
        return np.ndarray

    def __repr__(self) -> str:
        return f"<Symbol {self.expr}>"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__":
            raise Unsupported(f"`{ufunc.__name__}.{method}` is not elementwise. {_OUTSIDE}")
        if kwargs:
            raise Unsupported(
                f"`{ufunc.__name__}` takes no `{next(iter(kwargs))}=` in a formula. "
                "Use what it returns, and select with `np.where`."
            )
        if ufunc is np.divmod:
            return _apply_ufunc(np.floor_divide, *inputs), _apply_ufunc(np.remainder, *inputs)
        return _apply_ufunc(ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in FUNCTIONS:
            raise Unsupported(f"formulas have no `{function.__name__}`. {_OUTSIDE}")
        return _call(FUNCTIONS[function], function.__name__, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _METHODS:
            return lambda *args, **kwargs: _call(_METHODS[name], name, (self, *args), kwargs)
        raise Unsupported(
            f"a formula sees one element at a time, so it has no `.{name}`. {_OUTSIDE}"
        )

    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__, __ipow__ = _in_place(np.bitwise_xor), _in_place(np.power)

    __bool__ = _refusing(
        "Python cannot branch on an array's values, as `if`, `and`, `or`, `not`, `max` and `min` "
        "do. Use `np.where`, `&`, `|`, `~`, `np.maximum` or `np.minimum`."
    )
    __float__ = __int__ = __index__ = __complex__ = __round__ = __trunc__ = _refusing(
        "an array cannot become a Python number, as in `float(x)` or `math.exp(x)`. "
        "Use NumPy's function, such as `np.exp`."
    )
    __getitem__ = __iter__ = __len__ = __contains__ = _refusing(
        f"a formula sees one element at a time, so it cannot index or count them. {_OUTSIDE}"
    )
    __setitem__ = _refusing("a formula cannot assign to elements. Use `np.where`.")
    __array__ = _refusing(
        "a formula's array has no numbers to convert, as `np.asarray` and `chainer_lite.functions` "
        "would. Give it straight to NumPy's ufuncs and operators."
    )


def is_number(value: Any) -> bool:
    return type(value) is not Symbol and (is_real_number(value) or isinstance(value, np.bool_))


def _trace() -> Trace:
    if (trace := current_trace.get()) is None:
        raise TypeError("An array of a formula was kept, and used after its function returned.")
    return trace


def _dtype_of(value: Any) -> DType | type:
    """An operand's dtype, or its Python type if it is a number, which takes the arrays' dtype."""
    if type(value) is Symbol:
        if value.trace is not _trace():
            raise Unsupported("an array was kept from another call. Pass it as an argument.")
        return value.dtype
    if isinstance(value, Variable) or (is_array(value) and value.ndim):
        raise Unsupported(
            f"it uses {'a Variable' if isinstance(value, Variable) else 'an array'} that is not "
            "one of its arguments. Pass it as one."
        )
    kind = value.dtype.kind if hasattr(value, "dtype") else "f" if is_number(value) else "O"
    if kind not in "biufV":
        raise Unsupported(f"formulas compute on real numbers, and not on {kind_of(value)}.")
    if kind == "b" or isinstance(value, bool):
        return _BOOL
    return int if kind in "iu" or isinstance(value, int) else float


def as_float(value: Any) -> Expr:
    """A symbol or a number as an expression, in which True is 1."""
    dtype = _dtype_of(value)
    if type(value) is not Symbol:
        return _trace().number(value)
    return m.where(value.expr, 1.0, 0.0) if dtype == _BOOL else value.expr


def _as_mask(value: Any) -> Expr:
    if type(value) is Symbol and _dtype_of(value) == _BOOL:
        return value.expr
    return m.not_equal(as_float(value), 0)


def result_dtype(*values: Any) -> DType:
    """The dtype of an array that may hold any of these symbols and numbers."""
    dtypes = map(_dtype_of, values)
    return np.result_type(*[x() if isinstance(x, type) else _native(x) for x in dtypes])


def _native(dtype: Any) -> Any:
    """NumPy's rules of promotion do not know bfloat16."""
    return FLOAT32 if getattr(dtype, "kind", None) == "V" else dtype


def _apply_ufunc(ufunc: np.ufunc, *inputs: Any) -> Symbol:
    name, dtypes = ufunc.__name__, [_native(_dtype_of(x)) for x in inputs]
    if (build := builder_of(ufunc)) is None:
        raise Unsupported(f"formulas have no `{name}`. {_OUTSIDE}")
    try:
        dtype = ufunc.resolve_dtypes((*dtypes, None))[-1]
    except TypeError as error:
        raise Unsupported(f"NumPy's `{name}` refuses these operands: {error}") from None
    if ufunc in LOGICAL and dtype == _BOOL:
        return Symbol(build(*map(_as_mask, inputs)), dtype)
    if dtype.kind in "iu":
        return Symbol(_on_integers(ufunc, build, inputs, dtype), dtype)
    if ufunc is np.float_power:
        _trace().widen(FLOAT64)
    if build is m.power and type(inputs[1]) not in (Symbol, ArrayProxy):
        return Symbol(_power(as_float(inputs[0]), inputs[1]), dtype)
    return Symbol(build(*map(as_float, inputs)), dtype)


def _power(base: Expr, exponent: Any) -> Expr:
    if is_number(exponent) and exponent in _SMALL_EXPONENTS:
        return integer_power(base, int(exponent))
    if is_number(exponent) and exponent == 0.5:
        return m.sqrt(base)
    return m.constant_power(base, as_float(exponent))


def _on_integers(ufunc: np.ufunc, build: Any, inputs: Sequence[Any], dtype: DType) -> Expr:
    """Integer arithmetic in floats, where that gives the same."""
    may_wrap = dtype.kind == "u" or dtype.itemsize < 4
    if may_wrap or ufunc in LOGICAL or ufunc is np.reciprocal:
        raise Unsupported(f"formulas have no `{ufunc.__name__}` of {dtype}. {_AS_FLOAT}")
    operands = list(map(as_float, inputs))
    expr: Expr = build(*operands)
    if ufunc in (np.floor_divide, np.remainder, np.fmod):
        expr = m.where(m.equal(operands[1], 0), 0.0, expr)
    return expr + 0.0  # integers have no -0


def _call(function: Callable[..., Symbol], name: str, args: Any, kwargs: Any) -> Symbol:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        parameters = ", ".join(inspect.signature(function).parameters)
        raise Unsupported(f"in a formula, `{name}` takes only ({parameters}).") from None
    return function(*args, **kwargs)


def _where(condition: Any, x: Any, y: Any) -> Symbol:
    return Symbol(m.where(_as_mask(condition), as_float(x), as_float(y)), result_dtype(x, y))


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = (np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)
    result = _copy(a)
    for limit, bound in bounds:
        if bound is not None:
            result = _apply_ufunc(limit, result, bound)
    return result


def _copy(a: Any) -> Symbol:
    return Symbol(as_float(a), result_dtype(a))


def _astype(x: Symbol, dtype: Any, *, copy: bool = True) -> Symbol:
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return Symbol(x.expr, dtype) if copy else x
    if dtype == _BOOL or (x.dtype == _BOOL and (is_float(dtype) or dtype.kind in "iu")):
        return Symbol(x.expr, dtype)
    if is_float(dtype) and not is_float(x.dtype):
        return Symbol(x.expr, dtype)
    if is_float(dtype) and dtype.itemsize > x.dtype.itemsize:
        _trace().widen(dtype)
        return Symbol(x.expr, dtype)
    if is_float(dtype) and dtype == _trace().result_dtype:
        return Symbol(x.expr, dtype)
    if dtype.kind == "i" and dtype.itemsize >= 4:
        return Symbol(m.trunc(x.expr) + 0.0, dtype)
    raise Unsupported(f"a formula cannot round {x.dtype} to {dtype}. {_OUTSIDE}")


def _full_like(a: Symbol, fill_value: Any, dtype: Any = None) -> Symbol:
    filled = Symbol(spread(as_float(fill_value), as_float(a)), result_dtype(fill_value))
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    return (
        Symbol(filled.expr, dtype)
        if is_float(dtype) and filled.dtype != _BOOL
        else _astype(filled, dtype)
    )


def _round(a: Symbol, decimals: int = 0) -> Symbol:
    x, scale = as_float(a), 10.0 ** abs(decimals)
    if decimals == 0:
        return Symbol(m.rint(x), a.dtype)
    return Symbol(m.rint(x * scale) / scale if decimals > 0 else m.rint(x / scale) * scale, a.dtype)


def _nan_to_num(x: Symbol, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Symbol:
    if not is_float(x.dtype):
        return _copy(x)
    largest = float.fromhex("0x1.fep127") if x.dtype.kind == "V" else float(np.finfo(x.dtype).max)
    fills = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]
    result: Symbol = _select([x != x, x == math.inf, x == -math.inf], fills, x)
    return result


FUNCTIONS: dict[Any, Callable[..., Symbol]] = {
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.copy: _copy,
    np.astype: _astype,
    np.full_like: _full_like,
    np.zeros_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, 1, dtype),
    np.round: _round,
    np.around: _round,
    np.nan_to_num: _nan_to_num,
    np.isposinf: lambda x: _apply_ufunc(np.equal, x, math.inf),
    np.isneginf: lambda x: _apply_ufunc(np.equal, x, -math.inf),
    np.sinc: lambda x: Symbol(Sinc.value(as_float(x)), result_dtype(x, 0.0)),
}
_METHODS = {name: FUNCTIONS[getattr(np, name)] for name in ("astype", "clip", "copy", "round")}

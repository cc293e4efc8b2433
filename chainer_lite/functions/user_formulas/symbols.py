"""The stand-in for an array in a user's formula, and what NumPy's functions do with it."""

from __future__ import annotations

import functools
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
from chainer_lite.formulas import Expr, m, rounding
from chainer_lite.formulas.derivatives import integer_power, spread
from chainer_lite.formulas.expressions import operand
from chainer_lite.functions.numpy_adapters.formulas import Sinc
from chainer_lite.functions.user_formulas.tracing import (
    CAPTURED,
    IntegerStep,
    Trace,
    Unsupported,
    current_trace,
)
from chainer_lite.functions.user_formulas.ufuncs import EXACT, LOGICAL, builder_of
from chainer_lite.tracing.proxy import ArrayProxy

_BOOL = np.dtype(bool)
_SMALL_EXPONENTS = range(-8, 17)
_LARGEST_EXACT_INTEGER = 2**53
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
        if not (is_float(self.dtype) or result.dtype == self.dtype):
            raise Unsupported(f"an array of {self.dtype} cannot hold {result.dtype}. {_AS_FLOAT}")
        # Other names for this array must see the change.
        vars(self).update(vars(_astype(result, self.dtype)))
        return self

    return update


class Symbol(NDArrayOperatorsMixin):
    """An array whose elements are `expr`. That is a mask if `dtype` is bool, and else a float.

    `dtype` is the one that NumPy would give it, whatever the kernel computes in. Integers that
    come from the arguments alone exist as a real array, named `array_name`. Those that
    are `is_long` may have more digits than the kernel's floats.
    """

    device = "cpu"  # so that `get_array_module` gives NumPy

    def __init__(
        self, expr: Expr, dtype: DType, array_name: str | None = None, is_long: bool = False
    ) -> None:
        is_mask = expr.primitive is not None and expr.primitive.is_boolean
        if is_mask != (dtype == _BOOL):
            expr = m.where(expr, 1.0, 0.0) if is_mask else m.not_equal(expr, 0)
        self.expr, self.dtype, self.array_name = expr, dtype, array_name
        self.is_long = is_long and dtype.kind in "iu"
        self.is_argument, self.trace = False, current_trace.get()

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

    def __array_namespace__(self, *, api_version: Any = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("real", "imag"):
            return FUNCTIONS[getattr(np, name)](self)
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
        "a formula's array has no numbers to convert, as `np.asarray` would. "
        "Give it straight to NumPy's ufuncs and operators."
    )


def input_symbol(name: str, dtype: DType) -> Symbol:
    """The symbol for an array that the kernel is given."""
    return Symbol(operand(name), dtype, None if is_float(dtype) else name, dtype.itemsize == 8)


def twin_of(x: Symbol, expr: Expr | None = None) -> Symbol:
    """Another array with the same numbers, perhaps under another expression."""
    return Symbol(x.expr if expr is None else expr, x.dtype, x.array_name, x.is_long)


def as_argument(x: Symbol, expr: Expr | None = None) -> Symbol:
    """A twin that the function may not change."""
    twin = twin_of(x, expr)
    twin.is_argument = True
    return twin


def is_number(value: Any) -> bool:
    return type(value) is not Symbol and (is_real_number(value) or isinstance(value, np.bool_))


def _trace() -> Trace:
    if (trace := current_trace.get()) is None:
        raise TypeError("An array of a formula was kept, and used after its function returned.")
    return trace


def _dtype_of(value: Any) -> DType | type:
    """An operand's dtype, or the type of a Python number, which takes the other operands' dtype."""
    if type(value) is Symbol:
        if value.trace is not _trace():
            raise Unsupported("an array was kept from another call. Pass it as an argument.")
        return value.dtype
    if isinstance(value, Variable) or (is_array(value) and value.ndim):
        raise Unsupported(
            CAPTURED.format("a Variable" if isinstance(value, Variable) else "an array")
        )
    kind = value.dtype.kind if hasattr(value, "dtype") else "f" if is_number(value) else "O"
    if kind not in "biufV":
        raise Unsupported(f"formulas compute on real numbers, and not on {kind_of(value)}.")
    if isinstance(value, np.generic) or (is_array(value) and not is_number(value)):
        dtype: DType = value.dtype
        return dtype
    if kind == "b" or isinstance(value, bool):
        return _BOOL
    return int if kind in "iu" or isinstance(value, int) else float


def as_float(value: Any, dtype: DType = FLOAT64) -> Expr:
    """A symbol or a number as an expression, in which True is 1, for a step in this dtype."""
    own = _dtype_of(value)
    if type(value) is not Symbol:
        return _trace().number(value, dtype)
    return m.where(value.expr, 1.0, 0.0) if own == _BOOL else value.expr


def _as_mask(value: Any) -> Expr:
    if type(value) is Symbol and _dtype_of(value) == _BOOL:
        return value.expr
    return m.not_equal(as_float(value), 0)


def _is_long(value: Any) -> bool:
    if type(value) is Symbol:
        return value.is_long
    is_integer = isinstance(value, int | np.integer)
    return is_integer and (type(value) is ArrayProxy or abs(int(value)) > _LARGEST_EXACT_INTEGER)


def result_dtype(*values: Any) -> DType:
    """The dtype of an array that may hold any of these symbols and numbers."""
    first, *others = dtypes = list(map(_dtype_of, values))
    if (
        not isinstance(first, type)
        and all(x is first or x is int for x in others)
        and is_float(first)
    ):
        return first
    return np.result_type(*[x() if isinstance(x, type) else _native(x) for x in dtypes])


def _native(dtype: DType) -> DType:
    """NumPy's rules of promotion do not know bfloat16."""
    return FLOAT32 if dtype.kind == "V" else dtype


def _apply_ufunc(ufunc: np.ufunc, *inputs: Any) -> Symbol:
    trace, name, dtypes = _trace(), ufunc.__name__, list(map(_dtype_of, inputs))
    missing = f"formulas have no `{name}`. {_OUTSIDE}"
    if ufunc.signature is not None or ufunc.nout != 1:
        raise Unsupported(missing)
    try:
        working, *_, dtype = ufunc.resolve_dtypes((*dtypes, None))
    except TypeError as error:
        raise Unsupported(f"NumPy's `{name}` refuses these operands: {error}") from None
    if working.kind in "iu" and all(type(x) is not Symbol or x.array_name for x in inputs):
        operands = tuple([x.array_name if type(x) is Symbol else x for x in inputs])
        trace.integer_steps[array := f"i{len(trace.integer_steps)}"] = IntegerStep(ufunc, operands)
        return input_symbol(array, dtype)
    if (build := builder_of(ufunc)) is None:
        raise Unsupported(missing)
    trace.note_step(working)
    if ufunc in LOGICAL and dtype == _BOOL:
        return Symbol(build(*map(_as_mask, inputs)), dtype)
    if working.kind in "iu":
        return _on_integers(ufunc, build, inputs, dtype)
    if build is m.power and type(inputs[1]) not in (Symbol, ArrayProxy):
        expr = _power(as_float(inputs[0]), inputs[1], working)
    else:
        expr = build(*[as_float(x, working) for x in inputs])
    return Symbol(expr if ufunc in EXACT else rounding.implied(expr, dtype), dtype)


def _power(base: Expr, exponent: Any, dtype: DType) -> Expr:
    if is_number(exponent) and exponent in _SMALL_EXPONENTS:
        return integer_power(base, int(exponent))
    if is_number(exponent) and exponent == 0.5:
        return m.sqrt(base)
    return m.constant_power(base, as_float(exponent, dtype))


def _on_integers(ufunc: np.ufunc, build: Any, inputs: Sequence[Any], dtype: DType) -> Symbol:
    """Integer arithmetic in the kernel's floats, where that gives the same."""
    name, are_long = ufunc.__name__, list(map(_is_long, inputs))
    may_wrap = dtype != _BOOL and (dtype.kind == "u" or dtype.itemsize < 4)
    if may_wrap or ufunc in LOGICAL or ufunc is np.reciprocal:
        raise Unsupported(
            f"formulas have no `{name}` of {dtype} that depends on floats. {_AS_FLOAT}"
        )
    # A lost last digit stays a rounding error in a product, but not in a difference or remainder.
    if all(are_long) if dtype == _BOOL else any(are_long) and ufunc not in {*EXACT, np.multiply}:
        raise Unsupported(
            f"`{name}` might lose digits of 64-bit integers, as they depend on floats. {_AS_FLOAT}"
        )
    operands = list(map(as_float, inputs))
    expr: Expr = build(*operands)
    if ufunc in (np.floor_divide, np.remainder, np.fmod):
        expr = m.where(m.equal(operands[1], 0), 0.0, expr)
    # Integers have no -0.
    return Symbol(expr if dtype == _BOOL else expr + 0.0, dtype, is_long=any(are_long))


def _call(function: Callable[..., Symbol], name: str, args: Any, kwargs: Any) -> Symbol:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        parameters = ", ".join(inspect.signature(function).parameters)
        raise Unsupported(f"in a formula, `{name}` takes only ({parameters}).") from None
    return function(*args, **kwargs)


def _where(condition: Any, x: Any, y: Any) -> Symbol:
    trace, dtype = _trace(), result_dtype(x, y)
    trace.note_step(dtype)
    trace.is_quiet = True  # the branch that is not taken may be invalid
    expr = m.where(_as_mask(condition), as_float(x, dtype), as_float(y, dtype))
    return Symbol(expr, dtype, is_long=_is_long(x) or _is_long(y))


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    bounds = (np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)
    result = twin_of(a) if type(a) is Symbol else a
    for limit, bound in bounds:
        if bound is not None:
            result = _apply_ufunc(limit, result, bound)
    return result


def _astype(x: Symbol, dtype: Any, *, copy: bool = True) -> Symbol:
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return twin_of(x) if copy else x
    if not (dtype.kind in "biu" or is_float(dtype)) or dtype.itemsize > 8:
        raise Unsupported(f"formulas have no {dtype}. {_OUTSIDE}")
    _trace().note_step(dtype)
    if _BOOL in (dtype, x.dtype) or np.can_cast(x.dtype, dtype):
        return Symbol(x.expr, dtype, is_long=x.is_long)
    if is_float(dtype):
        _trace().note_step(x.dtype)
        return Symbol(rounding.explicit(x.expr, dtype), dtype)
    if dtype.kind == "i" and dtype.itemsize >= 4 and is_float(x.dtype):
        return Symbol(m.trunc(x.expr) + 0.0, dtype)
    raise Unsupported(f"a formula cannot round {x.dtype} to {dtype}. {_OUTSIDE}")


def _full_like(a: Symbol, fill_value: Any, dtype: Any = None) -> Symbol:
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if (
        dtype.kind in "biu"
        and type(fill_value) not in (Symbol, ArrayProxy)
        and is_number(fill_value)
    ):
        fill_value = np.full((), fill_value, dtype)[()]
    own = dtype if is_float(dtype) and type(fill_value) is not Symbol else result_dtype(fill_value)
    _trace().note_step(dtype)
    expr = spread(as_float(fill_value, own), as_float(a))
    return _astype(Symbol(expr, own, is_long=_is_long(fill_value)), dtype)


def _round(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind in "iu":
        return twin_of(a) if decimals >= 0 else _astype(_round(a * 1.0, decimals), a.dtype)
    if decimals == 0:
        return np.rint(a)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b * 1.0
    with np.errstate(invalid="ignore"):
        result = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return result | np.isnan(a) & np.isnan(b) if equal_nan else result


def _polyval(p: Any, x: Any) -> Any:
    coefficients = p if any(type(each) is Symbol for each in p) else np.asarray(p)
    return functools.reduce(lambda y, each: y * x + each, coefficients, np.zeros_like(x))


def _sinc(x: Any) -> Symbol:
    dtype = result_dtype(x, 0.0)
    _trace().note_step(dtype)
    return Symbol(rounding.implied(Sinc.value(as_float(x)), dtype), dtype)


def _nan_to_num(x: Symbol, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Symbol:
    if not is_float(x.dtype):
        return twin_of(x)
    largest = float.fromhex("0x1.fep127") if x.dtype.kind == "V" else float(np.finfo(x.dtype).max)
    fills = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]
    result: Symbol = _select([x != x, x == math.inf, x == -math.inf], fills, x)
    return result


FUNCTIONS: dict[Any, Callable[..., Symbol]] = {
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.copy: lambda a: twin_of(a),
    np.astype: _astype,
    np.full_like: _full_like,
    np.zeros_like: lambda a, dtype=None: _full_like(a, 0, dtype),
    np.ones_like: lambda a, dtype=None: _full_like(a, 1, dtype),
    np.round: _round,
    np.around: _round,
    np.nan_to_num: _nan_to_num,
    np.isposinf: lambda x: _apply_ufunc(np.equal, x, math.inf),
    np.isneginf: lambda x: _apply_ufunc(np.equal, x, -math.inf),
    np.isclose: _isclose,
    np.polyval: _polyval,
    np.fix: lambda x: _apply_ufunc(np.trunc, x),
    np.real: lambda val: val,
    np.imag: lambda val: _full_like(val, 0),
    np.sinc: _sinc,
}
_METHODS = {name: FUNCTIONS[getattr(np, name)] for name in ("astype", "clip", "copy", "round")}

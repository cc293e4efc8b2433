"""NumPy's ufuncs, its other elementwise functions, and those of `scipy.special` that we have."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.numpy_dispatch import implements, on_arrays
from chainer_lite.autograd.ops.shaping import Copy, cast, reshape
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import FLOAT64, is_complex, is_inexact
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.functions.activation.pointwise import sigmoid, tanh
from chainer_lite.functions.array.selecting import where
from chainer_lite.functions.math import exponential, trigonometric
from chainer_lite.functions.math.arithmetic import fmod
from chainer_lite.functions.math.bounds import maximum, minimum
from chainer_lite.functions.numpy_adapters import complex_numbers, formulas
from chainer_lite.functions.numpy_adapters.operands import (
    as_arrays,
    constant,
    together,
    with_value,
)
from chainer_lite.functions.special import error_functions, gamma
from chainer_lite.support.types import AnyFunction


def _applying(op: type[Elementwise]) -> AnyFunction:
    return lambda *inputs: op().apply(inputs)[0]


def _skipping_nan(choose: AnyFunction, x1: Variable, x2: Variable) -> Variable:
    first_is_nan, second_is_nan = on_arrays(np.isnan, x1), on_arrays(np.isnan, x2)
    return where(second_is_nan, x1, where(first_is_nan, x2, choose(x1, x2)))


def _double(x: Variable) -> Variable:
    return cast(x, common_dtype(x.dtype, FLOAT64))


def _heaviside(x1: Variable, x2: Variable) -> Variable:
    return where(x1 == 0, x2, constant(np.heaviside, x1, 0))


_LOG_2 = math.log(2)

_UNARY: dict[AnyFunction | str, AnyFunction] = {
    np.negative: operator.neg,
    np.positive: lambda x: Copy().of(x),
    np.conjugate: lambda x: Copy().of(x),
    np.absolute: abs,
    np.fabs: lambda x: abs(float_input("fabs", "x", x)),
    np.reciprocal: lambda x: 1 / x,
    np.square: exponential.square,
    np.sqrt: exponential.sqrt,
    np.cbrt: _applying(formulas.Cbrt),
    np.exp: exponential.exp,
    np.exp2: _applying(formulas.Exp2),
    np.expm1: exponential.expm1,
    np.log: exponential.log,
    np.log2: exponential.log2,
    np.log10: exponential.log10,
    np.log1p: exponential.log1p,
    np.sin: trigonometric.sin,
    np.cos: trigonometric.cos,
    np.tan: trigonometric.tan,
    np.arcsin: trigonometric.arcsin,
    np.arccos: trigonometric.arccos,
    np.arctan: trigonometric.arctan,
    np.sinh: trigonometric.sinh,
    np.cosh: trigonometric.cosh,
    np.tanh: tanh,
    np.arcsinh: _applying(formulas.Arcsinh),
    np.arccosh: _applying(formulas.Arccosh),
    np.arctanh: trigonometric.arctanh,
    np.sinc: _applying(formulas.Sinc),
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    "scipy.special.erf": error_functions.erf,
    "scipy.special.erfc": error_functions.erfc,
    "scipy.special.erfcx": error_functions.erfcx,
    "scipy.special.erfinv": error_functions.erfinv,
    "scipy.special.erfcinv": error_functions.erfcinv,
    "scipy.special.ndtr": error_functions.ndtr,
    "scipy.special.log_ndtr": error_functions.log_ndtr,
    "scipy.special.ndtri": error_functions.ndtri,
    "scipy.special.expit": sigmoid,
    "scipy.special.gammaln": gamma.lgamma,
    "scipy.special.psi": gamma.digamma,
}

# These have a quicker op for an operand that is a number.
_OPERATORS: dict[np.ufunc, AnyFunction] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.power: operator.pow,
}

_logaddexp = _applying(formulas.Logaddexp)

_BINARY: dict[np.ufunc, AnyFunction] = {
    **_OPERATORS,
    np.float_power: lambda x1, x2: _double(x1) ** _double(x2),
    np.remainder: _applying(formulas.Remainder),
    np.fmod: fmod,
    np.maximum: maximum,
    np.minimum: minimum,
    np.fmax: functools.partial(_skipping_nan, maximum),
    np.fmin: functools.partial(_skipping_nan, minimum),
    np.arctan2: trigonometric.arctan2,
    np.hypot: _applying(formulas.Hypot),
    np.copysign: lambda x1, x2: _applying(formulas.Copysign)(abs(x1), x2),
    np.heaviside: _heaviside,
    np.logaddexp: _logaddexp,
    np.logaddexp2: lambda x1, x2: _logaddexp(x1 * _LOG_2, x2 * _LOG_2) / _LOG_2,
}


def _unary(function: AnyFunction, for_complex: AnyFunction, x: Variable) -> Any:
    return for_complex(x) if is_complex(x.dtype) else function(x)


def _binary(ufunc: np.ufunc, x1: Any, x2: Any) -> Any:
    if ufunc in _OPERATORS:
        for x, other in ((x1, x2), (x2, x1)):
            if isinstance(other, numbers.Real) and isinstance(x, Variable) and is_inexact(x.dtype):
                return _OPERATORS[ufunc](x1, x2)
    return _BINARY[ufunc](*together(x1, x2))


def _outer(ufunc: np.ufunc, A: Any, B: Any) -> Any:
    A, B = as_arrays(A, B)
    return _BINARY[ufunc](reshape(A, A.shape + (1,) * B.ndim), B)


for _key, _function in _UNARY.items():
    implements(_key)(
        functools.partial(_unary, _function, complex_numbers.UNARY.get(_key, _function))
    )
for _ufunc in _BINARY:
    implements(_ufunc)(functools.partial(_binary, _ufunc))
    implements(_ufunc.outer)(functools.partial(_outer, _ufunc))


@implements(np.divmod)
def _divmod(x1: Any, x2: Any) -> tuple[Variable, Variable]:
    x1, x2 = together(x1, x2)
    return x1 // x2, x1 % x2


@implements(np.i0)
def _i0(x: Variable) -> Any:
    from scipy import special  # here, so that the other adapters do not load SciPy

    return special.i0(float_input("i0", "x", x))


@implements(np.modf)
def _modf(x: Variable) -> tuple[Variable, Variable]:
    fraction, whole = map(as_variable, on_arrays(np.modf, float_input("modf", "x", x)))
    return with_value(fraction, where(on_arrays(np.isfinite, x), x, fraction)), whole


@implements(np.clip)
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Variable:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("clip: give the bounds as a_min and a_max, or as min and max, not both.")
    bounds = (
        (maximum, min if a_min is None else a_min),
        (minimum, max if a_max is None else a_max),
    )
    given = {limit: bound for limit, bound in bounds if bound is not None}
    y, *values = together(np.asarray(a)[()] if type(a) in (int, float) else a, *given.values())
    for limit, value in zip(given, values, strict=True):
        y = limit(y, value)
    return y if given else y.copy()


@implements(np.nan_to_num)
def _nan_to_num(x: Variable, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Variable:
    if is_complex(x.dtype):
        each = functools.partial(_nan_to_num, nan=nan, posinf=posinf, neginf=neginf)
        return complex_numbers.on_each_part(each, x)
    largest = float.fromhex("0x1.fep127") if x.dtype.kind == "V" else float(np.finfo(x.dtype).max)
    posinf, neginf = largest if posinf is None else posinf, -largest if neginf is None else neginf
    x, nan, posinf, neginf = together(x, nan, posinf, neginf)
    finite = where(x == math.inf, posinf, where(x == -math.inf, neginf, x))
    return where(on_arrays(np.isnan, x), nan, finite)

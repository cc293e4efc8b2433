"""The formula for each of NumPy's and SciPy's ufuncs, on expressions that are floats."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable

import numpy as np

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.formulas import Expr, kinks, m, special
from chainer_lite.formulas.derivatives import maximum, minimum, with_slopes
from chainer_lite.formulas.expressions import as_expr, operand
from chainer_lite.functions.numpy_adapters import formulas

Builder = Callable[..., Expr]

_LOG_2 = math.log(2)


def _with_own_gradient(op: type[Elementwise]) -> Builder:
    """The formula of a built-in op of `x1` and `x2` that has a `grad`."""
    assert op.grad is not None
    names = {"y": operand("y"), "x1": operand("x1"), "x2": operand("x2")}
    known = {"gy": as_expr(1), **names}
    slopes = op.grad(*[known[name] for name in inspect.signature(op.grad).parameters])
    primitive = with_slopes(slopes, *names.values())
    return lambda x1, x2: primitive(op.value(x1, x2), x1, x2)


def _is_nan(x: Expr) -> Expr:
    return m.not_equal(x, x)


def _skipping_nan(choose: Builder) -> Builder:
    return lambda a, b: m.where(_is_nan(b), a, m.where(_is_nan(a), b, choose(a, b)))


def _times_log(log: Builder, neutral: float) -> Builder:
    """`a * log(b)`, which is 0 for a of 0 unless b is NaN."""

    def build(a: Expr, b: Expr) -> Expr:
        return a * log(m.where(m.equal(a, 0) & ((b <= neutral - 1) | (b >= math.inf)), neutral, b))

    return build


def _logit(x: Expr) -> Expr:
    # Near a half the quotient is near 1, and its logarithm would lose digits.
    return m.where(x < 0.25, m.log(x / (1 - x)), m.log1p((2 * x - 1) / (1 - x)))


_logaddexp = _with_own_gradient(formulas.Logaddexp)

# Each of these has a primitive of the same name.
_PRIMITIVES = (
    *("absolute", "sign", "copysign", "floor", "ceil", "trunc", "rint", "equal", "not_equal"),
    *("fmod", "remainder", "floor_divide", "power", "sqrt", "cbrt"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
)

# These take masks.
LOGICAL: dict[np.ufunc, Builder] = {
    **dict.fromkeys((np.logical_and, np.bitwise_and), operator.and_),
    **dict.fromkeys((np.logical_or, np.bitwise_or), operator.or_),
    **dict.fromkeys((np.logical_xor, np.bitwise_xor), m.not_equal),
    **dict.fromkeys((np.logical_not, np.invert), lambda mask: m.equal(mask, 0)),
}

# The results of these need no rounding in their operands' dtype.
EXACT = {
    *(np.positive, np.negative, np.conjugate, np.absolute, np.fabs, np.sign, np.copysign),
    *(np.maximum, np.minimum, np.fmax, np.fmin, np.floor, np.ceil, np.trunc, np.rint, np.heaviside),
}

_NUMPY: dict[np.ufunc, Builder] = {
    **LOGICAL,
    **{getattr(np, name): getattr(m, name) for name in _PRIMITIVES},
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    **dict.fromkeys((np.positive, np.conjugate), lambda x: x),
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
    np.fabs: m.absolute,
    np.float_power: m.power,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.maximum: maximum,
    np.minimum: minimum,
    np.fmax: _skipping_nan(maximum),
    np.fmin: _skipping_nan(minimum),
    np.hypot: kinks.hypot,
    np.logaddexp: _logaddexp,
    np.logaddexp2: lambda a, b: _logaddexp(a * _LOG_2, b * _LOG_2) / _LOG_2,
    np.heaviside: lambda x, at_zero: m.where(m.equal(x, 0), at_zero, m.maximum(m.sign(x), 0)),
    np.isnan: _is_nan,
    np.isinf: m.is_infinite,
    np.isfinite: lambda x: m.absolute(x) < math.inf,
    np.signbit: lambda x: m.copysign(1, x) < 0,
}

# By name, so that SciPy need not load.
_SCIPY: dict[str, Builder] = {
    **{name: getattr(special, name) for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv")},
    **{name: getattr(special, name) for name in ("ndtr", "log_ndtr", "ndtri")},
    "gammaln": special.lgamma,
    "psi": special.digamma,
    "expit": m.precise_sigmoid,
    "log_expit": lambda x: -m.softplus(-x),
    "logit": _logit,
    "xlogy": _times_log(m.log, 1),
    "xlog1py": _times_log(m.log1p, 0),
    "expm1": m.expm1,
    "log1p": m.log1p,
}


def builder_of(ufunc: np.ufunc) -> Builder | None:
    """The function that makes a ufunc's formula from those of its operands, if there is one."""
    is_scipys = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    return _NUMPY.get(ufunc) or (_SCIPY.get(ufunc.__name__) if is_scipys else None)

"""The functions that a formula may call. Import this module as `m`."""

from __future__ import annotations

import dataclasses
import math

from chainer_lite.formulas.expressions import Expr, Partial, Primitive, operator


def function(numpy: str, cuda: str, *partials: Partial) -> Primitive:
    """A primitive that is a call of a named function. The vector math has it under NumPy's name."""
    arguments = f"({', '.join(f'{{{index}}}' for index in range(len(partials)))})"
    numba = numpy.rpartition(".")[2]
    return Primitive(numpy + arguments, cuda + arguments, numba + arguments, partials)


equal = operator("==")
not_equal = operator("!=")

where: Primitive = Primitive(
    "np.where({0}, {1}, {2})",
    "({0} ? W({1}) : W({2}))",
    "where({0}, {1}, {2})",
    (None, lambda t, y, c, a, b: where(c, t, 0), lambda t, y, c, a, b: where(c, 0, t)),
)

# Both pass NaN on. At a tie the first argument gets the gradient.
maximum = Primitive(
    "np.maximum({0}, {1})",
    "({0} >= {1} || {0} != {0} ? W({0}) : W({1}))",
    "maximum({0}, {1})",
    (lambda t, y, a, b: where(a >= b, t, 0), lambda t, y, a, b: where(a >= b, 0, t)),
)
minimum = Primitive(
    "np.minimum({0}, {1})",
    "({0} <= {1} || {0} != {0} ? W({0}) : W({1}))",
    "minimum({0}, {1})",
    (lambda t, y, a, b: where(a <= b, t, 0), lambda t, y, a, b: where(a <= b, 0, t)),
)


def clip(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    """The gradient passes at both bounds."""
    return minimum(maximum(x, low), high)


def is_infinite(x: Expr | float) -> Expr:
    return equal(absolute(x), math.inf)


sign = Primitive(
    "np.sign({0})", "({0} > 0 ? W(1) : {0} < 0 ? W(-1) : W({0}))", "sign({0})", (None,)
)
slope_of_absolute = dataclasses.replace(sign)  # `kinks` tells it from a sign that a user wrote
absolute = Primitive(
    "np.abs({0})", "abs({0})", "absolute({0})", (lambda t, y, x: t * slope_of_absolute(x),)
)
floor = function("np.floor", "floor", None)
ceil = function("np.ceil", "ceil", None)
trunc = function("np.trunc", "trunc", None)
rint = function("np.rint", "rint", None)
# The quotient comes from the remainder, since a / b can round up to a whole number.
fmod = function("np.fmod", "fmod", lambda t, y, a, b: t, lambda t, y, a, b: -t * rint((a - y) / b))
copysign = function("np.copysign", "copysign", lambda t, y, a, b: t * sign(a) * sign(y), None)

_FLOORED_DIVISION = """
__device__ inline W floored_remainder(W a, W b) {
    const W rest = fmod(a, b);
    return rest == 0 ? copysign(W(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

__device__ inline W floored_quotient(W a, W b) {
    if (b == 0) return a / b;
    const W rest = fmod(a, b);
    return copysign(rint((a - rest) / b) - W(rest != 0 && (rest < 0) != (b < 0)), a / b);
}
"""
floor_divide = dataclasses.replace(
    function("np.floor_divide", "floored_quotient", None, None), cuda_preamble=_FLOORED_DIVISION
)
remainder = dataclasses.replace(
    function("np.remainder", "floored_remainder", None, None),
    partials=(lambda t, y, a, b: t, lambda t, y, a, b: -t * floor_divide(a, b)),
    cuda_preamble=_FLOORED_DIVISION,
)

sqrt = function("np.sqrt", "sqrt", lambda t, y, x: t / (2 * y))
rsqrt = Primitive(
    "(1 / np.sqrt({0}))", "rsqrt({0})", "(1 / sqrt({0}))", (lambda t, y, x: -0.5 * t * y * y * y,)
)
cbrt = function("np.cbrt", "cbrt", lambda t, y, x: t / (3 * y * y))
hypot = function(
    "np.hypot", "hypot", lambda t, y, a, b: t * (a / y), lambda t, y, a, b: t * (b / y)
)
exp = function("np.exp", "exp", lambda t, y, x: t * y)
exp2 = function("np.exp2", "exp2", lambda t, y, x: t * y * math.log(2))
log = function("np.log", "log", lambda t, y, x: t / x)
expm1: Primitive = function("np.expm1", "expm1", lambda t, y, x: t * exp(x))
log1p = function("np.log1p", "log1p", lambda t, y, x: t / (1 + x))
log2 = function("np.log2", "log2", lambda t, y, x: t / math.log(2) / x)
log10 = function("np.log10", "log10", lambda t, y, x: t / math.log(10) / x)

# 1 - x * x. The product keeps its digits near 1, and the derivative keeps them near 0.
_FACTORED = "((1 - {0}) * (1 + {0}))"
_one_minus_square = Primitive(_FACTORED, _FACTORED, _FACTORED, (lambda t, y, x: -2 * t * x,))


def _angle_change(t: Expr, moving: Expr, fixed: Expr | float) -> Expr:
    # fixed / radius ** 2, with no square to overflow. It is 0 at the origin and at infinity.
    is_flat = (equal(moving, 0) & equal(fixed, 0)) | is_infinite(moving) | is_infinite(fixed)
    fixed = where(is_flat, 0, fixed)
    radius = hypot(where(is_flat, 1, moving), fixed)
    return t * (fixed / radius / radius)


sin: Primitive = function("np.sin", "sin", lambda t, y, x: t * cos(x))
cos: Primitive = function("np.cos", "cos", lambda t, y, x: -t * sin(x))
tan = function("np.tan", "tan", lambda t, y, x: t * (1 + y * y))
arcsin = function("np.arcsin", "asin", lambda t, y, x: t * rsqrt(_one_minus_square(x)))
arccos = function("np.arccos", "acos", lambda t, y, x: -t * rsqrt(_one_minus_square(x)))
arctan = function("np.arctan", "atan", lambda t, y, x: _angle_change(t, x, 1))
arctan2 = function(
    "np.arctan2",
    "atan2",
    lambda t, y, a, b: _angle_change(t, a, b),
    lambda t, y, a, b: _angle_change(-t, b, a),
)
sinh: Primitive = function("np.sinh", "sinh", lambda t, y, x: t * cosh(x))
cosh: Primitive = function("np.cosh", "cosh", lambda t, y, x: t * sinh(x))
tanh = function("np.tanh", "tanh", lambda t, y, x: t * (1 - y * y))
arcsinh = function("np.arcsinh", "asinh", lambda t, y, x: t / hypot(x, 1))
arccosh = function("np.arccosh", "acosh", lambda t, y, x: t * rsqrt(x - 1) * rsqrt(x + 1))
arctanh = function("np.arctanh", "atanh", lambda t, y, x: t / _one_minus_square(x))


def _power_by_base(t: Expr, y: Expr, base: Expr, exponent: Expr) -> Expr:
    # x ** 0 is flat at 0 too, where the rule would give 0 * inf.
    is_flat = equal(base, 0) & equal(exponent, 0)
    return t * exponent * power(where(is_flat, 1, base), exponent - 1)


def _power_by_exponent(t: Expr, y: Expr, base: Expr, exponent: Expr) -> Expr:
    # 0 ** x is flat for positive x, where the rule would give 0 * -inf.
    return t * y * log(where(equal(base, 0), 1, base))


power: Primitive = Primitive(
    "np.power({0}, {1})",
    "pow(W({0}), W({1}))",
    "power({0}, {1})",
    (_power_by_base, _power_by_exponent),
)

# For an exponent that is a number. It needs no mask: 0 * x ** 0 is as flat as 0 * x ** -1.
constant_power: Primitive = Primitive(
    "({0} ** {1})",
    power.cuda,
    "constant_power({0}, {1})",
    (lambda t, y, x, c: t * c * constant_power(x, c - not_equal(c, 0)), None),
)
# The same where the exponent is known to be one of these, each of which takes one instruction.
EASY_EXPONENTS = (-1, 0, 0.5, 1, 2)
easy_power = dataclasses.replace(constant_power, numba="easy_power({0}, {1})")

# Neither exponential can overflow, and the negative tail keeps its digits.
sigmoid = Primitive(
    "(np.exp(np.minimum({0}, 0)) / (1 + np.exp(-np.abs({0}))))",
    "(1 / (1 + exp(-{0})))",
    "sigmoid({0})",
    (lambda t, y, x: t * y * (1 - y),),
)

# Its derivative costs a second exponential, and keeps its digits in the positive tail too.
precise_sigmoid: Primitive = dataclasses.replace(
    sigmoid, partials=(lambda t, y, x: t * y * precise_sigmoid(-x),)
)

# log(1 + exp(x)), which neither overflows nor has a kink at 0 in any derivative.
softplus = Primitive(
    "(np.maximum({0}, 0) + np.log1p(np.exp(-np.abs({0}))))",
    "(({0} < 0 ? W(0) : W({0})) + log1p(exp(-abs({0}))))",
    "softplus({0})",
    (lambda t, y, x: t * precise_sigmoid(x),),
)

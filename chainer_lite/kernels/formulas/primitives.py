"""The functions that a formula may call. Import this module as `m`."""

from __future__ import annotations

from chainer_lite.kernels.formulas.terms import Partial, Primitive, Term, operator


def function(numpy: str, cuda: str, *partials: Partial, numba: str | None = None) -> Primitive:
    """A primitive that is a call of a named function on each backend."""
    arguments = f"({', '.join(f'{{{index}}}' for index in range(len(partials)))})"
    return Primitive(numpy + arguments, cuda + arguments, numba and numba + arguments, partials)


equal = operator("==")
not_equal = operator("!=")

where: Primitive = Primitive(
    "np.where({0}, {1}, {2})",
    "({0} ? W({1}) : W({2}))",
    "({1} if {0} else {2})",
    (None, lambda t, y, c, a, b: where(c, t, 0), lambda t, y, c, a, b: where(c, 0, t)),
)

# Both pass NaN on. At a tie the first argument gets the gradient.
maximum = Primitive(
    "np.maximum({0}, {1})",
    "({0} >= {1} || {0} != {0} ? W({0}) : W({1}))",
    "np.maximum({0}, {1})",
    (lambda t, y, a, b: where(a >= b, t, 0), lambda t, y, a, b: where(a >= b, 0, t)),
)
minimum = Primitive(
    "np.minimum({0}, {1})",
    "({0} <= {1} || {0} != {0} ? W({0}) : W({1}))",
    "np.minimum({0}, {1})",
    (lambda t, y, a, b: where(a <= b, t, 0), lambda t, y, a, b: where(a <= b, 0, t)),
)

sign = Primitive("np.sign({0})", "({0} > 0 ? W(1) : {0} < 0 ? W(-1) : W({0}))", None, (None,))
absolute = function("np.abs", "abs", lambda t, y, x: t * sign(x), numba="abs")
floor = function("np.floor", "floor", None)
sqrt = function("np.sqrt", "sqrt", lambda t, y, x: t / (2 * y), numba="np.sqrt")
exp = function("np.exp", "exp", lambda t, y, x: t * y)
log = function("np.log", "log", lambda t, y, x: t / x)
expm1: Primitive = function("np.expm1", "expm1", lambda t, y, x: t * exp(x))
log1p = function("np.log1p", "log1p", lambda t, y, x: t / (1 + x))
tanh = function("np.tanh", "tanh", lambda t, y, x: t * (1 - y * y))


def _power_by_base(t: Term, y: Term, base: Term, exponent: Term) -> Term:
    # x ** 0 is flat at 0 too, where the rule would give 0 * inf.
    is_flat = equal(base, 0) & equal(exponent, 0)
    return t * exponent * power(where(is_flat, 1, base), exponent - 1)


def _power_by_exponent(t: Term, y: Term, base: Term, exponent: Term) -> Term:
    # 0 ** x is flat for positive x, where the rule would give 0 * -inf.
    return t * y * log(where(equal(base, 0), 1, base))


power: Primitive = Primitive(
    "np.power({0}, {1})", "pow(W({0}), W({1}))", None, (_power_by_base, _power_by_exponent)
)

# For an exponent that is a number. It needs no mask: 0 * x ** 0 is as flat as 0 * x ** -1.
constant_power: Primitive = Primitive(
    "({0} ** {1})",
    power.cuda,
    None,
    (lambda t, y, x, c: t * c * constant_power(x, c - not_equal(c, 0)), None),
)

# Neither exponential can overflow, and the negative tail keeps its digits.
sigmoid = Primitive(
    "(np.exp(np.minimum({0}, 0)) / (1 + np.exp(-np.abs({0}))))",
    "(1 / (1 + exp(-{0})))",
    None,
    (lambda t, y, x: t * y * (1 - y),),
)

# log(1 + exp(x)), which neither overflows nor has a kink at 0 in any derivative.
softplus = Primitive(
    "(np.maximum({0}, 0) + np.log1p(np.exp(-np.abs({0}))))",
    "(({0} < 0 ? W(0) : W({0})) + log1p(exp(-abs({0}))))",
    None,
    (lambda t, y, x: t * sigmoid(x),),
)

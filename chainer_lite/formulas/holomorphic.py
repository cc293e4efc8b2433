"""Which formulas hold for complex numbers.

A primitive is listed if NumPy's and CuPy's function takes complex numbers, and its partials are the
complex derivative on the branch of that value. The inverse sines and tangent of `primitives.py`
have partials that are written for reals, so they have twins here.
"""

from __future__ import annotations

from collections.abc import Iterable

from chainer_lite.formulas import expressions
from chainer_lite.formulas import primitives as m
from chainer_lite.formulas.expressions import Expr, primitives_in

# A slope that is written with the result is on the result's side of a branch cut.
arcsin = m.function("np.arcsin", "asin", lambda t, y, z: t / m.cos(y))
arccos = m.function("np.arccos", "acos", lambda t, y, z: -t / m.sin(y))
arcsinh = m.function("np.arcsinh", "asinh", lambda t, y, z: t / m.cosh(y))
arccosh = m.function("np.arccosh", "acosh", lambda t, y, z: t / m.sinh(y))
arctan = m.function("np.arctan", "atan", lambda t, y, z: t / (1 + z * z))

_HOLOMORPHIC = frozenset(
    [
        *(expressions.add, expressions.subtract, expressions.multiply, expressions.divide),
        *(expressions.negative, m.power, m.constant_power, m.sqrt, m.rsqrt),
        *(m.exp, m.exp2, m.expm1, m.log, m.log1p, m.log2, m.log10),
        *(m.sin, m.cos, m.tan, m.sinh, m.cosh, m.tanh),
        *(arcsin, arccos, arctan, arcsinh, arccosh, m.arctanh),
    ]
)


def is_holomorphic(results: Iterable[Expr]) -> bool:
    """Whether the expressions are known to be, away from their poles and branch cuts."""
    return _HOLOMORPHIC.issuperset(primitives_in(results))

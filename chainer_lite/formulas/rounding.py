"""Steps that NumPy would take in a narrower float dtype than the one that a formula computes in.

Such a step carries an *implied* rounding. `resolved` later drops these, or carries them out.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import DType
from chainer_lite.formulas import primitives as m
from chainer_lite.formulas.expressions import Expr, Primitive, as_expr, in_order

_CUDA_SOURCE = """
// To the nearest float with so many binary digits, in a format with these limits.
__device__ inline W rounded(double x, int digits, int min_exponent, double limit) {
    int exponent = 0;
    frexp(x, &exponent);
    const double unit = ldexp(1.0, (exponent < min_exponent ? min_exponent : exponent) - digits);
    const double nearest = rint(x / unit) * unit;
    return W(fabs(nearest) < limit ? nearest : nearest * (1.0 / 0.0));
}
"""


def rounded(x: Any, dtype: str) -> Any:
    """The numbers of `x` as the named dtype would hold them, in the dtype of `x`."""
    x = np.asarray(x)
    return x.astype(dtype).astype(x.dtype)


def _rounding(dtype: str, cuda: str, cuda_preamble: str = "") -> Primitive:
    return Primitive(
        f"rounded({{0}}, {dtype!r})",
        cuda,
        None,
        (lambda t, y, x: t,),
        numpy_preamble=f"from {__name__} import rounded\n",
        cuda_preamble=cuda_preamble,
    )


ROUNDINGS = {
    "float32": _rounding("float32", "W(float({0}))"),
    "float16": _rounding("float16", "rounded({0}, 11, -13, 65536.0)", _CUDA_SOURCE),
    "bfloat16": _rounding("bfloat16", f"rounded({{0}}, 8, -125, {2.0**128})", _CUDA_SOURCE),
}
_IMPLIED = {name: Primitive("{0}", "{0}", "{0}", (lambda t, y, x: t,)) for name in ROUNDINGS}
_DTYPE_OF = {each: name for table in (ROUNDINGS, _IMPLIED) for name, each in table.items()}


def _name_of(dtype: DType) -> str:
    return dtype.type.__name__  # `dtype.name` takes microseconds


def explicit(x: Expr, dtype: DType) -> Expr:
    """`x` rounded to a dtype, as by `astype`."""
    return ROUNDINGS[name](x) if (name := _name_of(dtype)) in ROUNDINGS else x


def implied(x: Expr, dtype: DType) -> Expr:
    """`x` as the result of a step that NumPy takes in this dtype."""
    return _IMPLIED[name](x) if (name := _name_of(dtype)) in _IMPLIED else x


def resolved(result: Expr, working: DType) -> Expr:
    """A formula without implied roundings, for arithmetic in the dtype `working`.

    Extra digits do a smooth formula no harm. Where they could decide a comparison or a step such
    as `floor`, every rounding is carried out, so that all parts agree on the side of the jump.
    """
    exprs, needless = in_order([result]), _name_of(working)
    keeps_roundings = _jumps_after_rounding(exprs, needless)
    rebuilt: dict[Expr, Expr] = {}
    for expr in exprs:
        primitive, arguments = expr.primitive, tuple([rebuilt[x] for x in expr.arguments])
        if primitive is None:
            rebuilt[expr] = expr
        elif (dtype := _DTYPE_OF.get(primitive)) is None:
            rebuilt[expr] = expr if arguments == expr.arguments else primitive(*arguments)
        elif dtype == needless:
            rebuilt[expr] = arguments[0]
        elif arguments[0].value is not None:
            with np.errstate(over="ignore", under="ignore"):
                rebuilt[expr] = as_expr(float(rounded(arguments[0].value, dtype)))
        elif keeps_roundings or primitive is ROUNDINGS[dtype]:
            rebuilt[expr] = ROUNDINGS[dtype](*arguments)
        else:
            rebuilt[expr] = arguments[0]
    return rebuilt[result]


def _jumps_after_rounding(exprs: list[Expr], needless: str) -> bool:
    marks = {each for name, each in _IMPLIED.items() if name != needless}
    inexact: set[Expr] = set()
    for expr in exprs:
        if not inexact.isdisjoint(expr.arguments):
            if expr.primitive is not None and _has_jumps(expr.primitive):
                return True
            inexact.add(expr)
        elif expr.primitive in marks and expr.arguments[0].value is None:
            inexact.add(expr)
    return False


def _has_jumps(primitive: Primitive) -> bool:
    sloped = (m.fmod, m.remainder, m.copysign, m.arctan2, *ROUNDINGS.values())
    return primitive in sloped or not any(primitive.partials)

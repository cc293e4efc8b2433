"""A formula as a Python function of NumPy calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType
from chainer_lite.backends.tracers import active_tracers
from chainer_lite.formulas.expressions import Expr, emit, operand, primitives_in, quiet
from chainer_lite.formulas.primitives import where
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.cpu import jit
from chainer_lite.kernels.elementwise.temporaries import with_few_temporaries
from chainer_lite.support import generated
from chainer_lite.support.types import AnyFunction

_GENERAL = """\
def formula(arrays, scalars):
    [{arrays}], [{scalars}] = arrays, scalars
    {body}
"""

# On small arrays the time goes to Python, so the tests are written out for each formula. NumPy
# takes constants that are arrays in half the time that it needs for Python numbers. The size
# must be over 1, since NumPy makes scalars of 0-dimensional results.
_SHORTCUT = """\
if type({x}) is ndarray and {cost} < {x}.size * {cost} < jit.MIN_ELEMENTS and not active_tracers:
    dtype = {x}.dtype
    if dtype is FLOAT32{same_dtypes}:
        {body32}
    if dtype is FLOAT64{same_dtypes}:
        {body64}
"""

_BLOCK = 1 << 16  # from 256 KiB on, NumPy reuses a temporary in place
_INTEGERS_LIKE: dict[DType, DType] = {FLOAT32: np.dtype(np.int32), FLOAT64: np.dtype(np.int64)}


def _where_else_zero(mask: Array, x: Array) -> Array:
    """`np.where` branches for each element, and a product of floats would keep NaN."""
    if type(x) is not np.ndarray or x.ndim == 0 or x.dtype not in _INTEGERS_LIKE:
        return np.where(mask, x, 0)
    return (x.view(_INTEGERS_LIKE[x.dtype]) * mask).view(x.dtype)


_NAMESPACE: dict[str, Any] = {
    "__name__": __name__,
    "FLOAT32": FLOAT32,
    "FLOAT64": FLOAT64,
    "as_float32": functools.lru_cache(256)(functools.partial(np.array, dtype=FLOAT32)),
    "as_float64": functools.lru_cache(256)(functools.partial(np.array, dtype=FLOAT64)),
    "inf": np.inf,
    "jit": jit,
    "nan": np.nan,
    "ndarray": np.ndarray,
    "np": np,
    "active_tracers": active_tracers,
    "where_else_zero": _where_else_zero,
}


def blocks(arrays: Sequence[Array]) -> Iterable[Sequence[Array]]:
    """The arrays in pieces whose temporaries stay in the cache, if they are dense and alike."""
    first = arrays[0]
    if first.size <= _BLOCK or not all(
        type(x) is np.ndarray and x.shape == first.shape and x.flags.c_contiguous for x in arrays
    ):
        return (arrays,)
    flat = [x.ravel() for x in arrays]
    return ([x[start : start + _BLOCK] for x in flat] for start in range(0, first.size, _BLOCK))


def general_text(source: Source) -> str:
    """The text of `f(arrays, scalars)`, which computes in the dtype of the first array."""
    body = _body(source, lambda value: f"({value!r})", "{0}")
    return _text(source, _GENERAL, body="\n    ".join(body))


def general(source: Source) -> AnyFunction:
    return _define(source, general_text(source), {})


def general_on(source: Source, xp: Any) -> AnyFunction:
    """`general` with another array module's functions. It takes its scalars as arrays."""
    return _define(source, general_text(source), {"np": xp})


def with_shortcut(source: Source, template: str, **fields: str) -> AnyFunction:
    """Define the function `formula` of a template, which names the `{arrays}` and `{scalars}`.

    Its line `{shortcut}` then returns the results if the arrays are small and of one native dtype.
    The function is renamed after the source, for tracebacks and profiles.
    """
    constants: dict[str, Array] = {}

    def body(dtype: DType) -> str:
        def emit_constant(value: float) -> str:
            name = f"constant{len(constants)}"
            with np.errstate(over="ignore"):  # the formula may never run in float32
                constants[name] = np.array(value, dtype)
            return name

        # The cache cannot tell 0.0 from -0.0.
        with_array = f"({{0}} and as_{dtype.name}({{0}}))"
        return ("\n" + " " * 8).join(_body(source, emit_constant, with_array))

    shortcut = _SHORTCUT.format(
        x=source.arrays[0],
        cost=source.cost(),
        same_dtypes="".join(f" and {name}.dtype is dtype" for name in source.arrays[1:]),
        body32=body(FLOAT32),
        body64=body(FLOAT64),
    )
    margin = template.partition("{shortcut}")[0].rpartition("\n")[2]
    shortcut = shortcut.rstrip().replace("\n", "\n" + margin)
    return _define(source, _text(source, template, shortcut=shortcut, **fields), constants)


def _body(source: Source, emit_constant: Callable[[float], str], with_array: str) -> list[str]:
    """`with_array` is the format of a scalar that an operator combines with an array."""
    scalars = set(map(operand, source.scalars))
    typed = set(map(operand, source.arrays))  # the expressions known to have the right dtype

    def emit_one(expr: Expr, arguments: list[str]) -> str:
        if expr.primitive is None:
            return str(expr.name) if expr.value is None else emit_constant(expr.value)
        if expr.primitive.is_operator and not typed.isdisjoint(expr.arguments):
            pairs = zip(expr.arguments, arguments, strict=True)
            arguments = [with_array.format(text) if x in scalars else text for x, text in pairs]
        text = expr.primitive.numpy.format(*arguments)
        if _keeps_or_zeroes(expr):
            text = f"where_else_zero({arguments[0]}, {arguments[1]})"
        if expr.primitive.is_boolean:
            return text
        typed.add(expr)
        if typed.isdisjoint(expr.arguments):  # NumPy makes float64 of numbers and masks
            return f"np.asarray({text}, {source.arrays[0]}.dtype)"
        return text

    statements, results = emit(source.results, emit_one, "{} = {}")
    return with_few_temporaries(statements, f"return {', '.join(results)},")


def _keeps_or_zeroes(expr: Expr) -> bool:
    if expr.primitive is not where:
        return False
    test, _, other = expr.arguments
    is_zero = repr(other.value) in ("0", "0.0")
    return is_zero and test.primitive is not None and test.primitive.is_boolean


def _function_name(source: Source) -> str:
    return f"{source.identifier}_on_numpy"


def _text(source: Source, template: str, **fields: str) -> str:
    preambles = dict.fromkeys(each.numpy_preamble for each in primitives_in(source.results))
    names = {"arrays": ", ".join(source.arrays), "scalars": ", ".join(source.scalars)}
    template = template.replace("def formula(", f"def {_function_name(source)}(")
    return "".join(preambles) + template.format(**names, **fields)


def _define(source: Source, text: str, constants: dict[str, Any]) -> AnyFunction:
    namespace: dict[str, Any] = _NAMESPACE | constants
    generated.execute(text, f"formula {source.name}", namespace)
    function: AnyFunction = namespace[_function_name(source)]
    return (
        np.errstate(all="ignore")(function) if quiet in primitives_in(source.results) else function
    )

"""A formula as a Python function of NumPy calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType
from chainer_lite.kernels import jit
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import Term, operand, primitives_in, spell
from chainer_lite.kernels.recording import open_tapes

Function = Callable[..., Any]

_GENERAL = """\
def formula(arrays, scalars):
    [{arrays}], [{scalars}] = arrays, scalars
    {body}
"""

# On small arrays the time goes to Python, so the tests are written out for each formula. NumPy
# takes constants that are arrays in half the time that it needs for Python numbers.
_SHORTCUT = """\
if type({x}) is ndarray and {cost} < {x}.size * {cost} < jit.MIN_ELEMENTS and not open_tapes:
    dtype = {x}.dtype
    if dtype is FLOAT32{same_dtypes}:
        {body32}
    if dtype is FLOAT64{same_dtypes}:
        {body64}
"""


def general(source: Source) -> Function:
    """Return `f(arrays, scalars)`, which computes in the dtype of the first array."""
    body = _body(source, lambda value: f"({value!r})")
    return _define(source, _GENERAL, {}, body="\n    ".join(body))


def with_shortcut(source: Source, template: str, **fields: str) -> Function:
    """Define the function `formula` of a template, which names the `{arrays}` and `{scalars}`.

    Its line `{shortcut}` then returns the results if the arrays are small and of one native dtype.
    """
    constants: dict[str, Array] = {}

    def body(dtype: DType) -> str:
        def spell_constant(value: float) -> str:
            name = f"constant{len(constants)}"
            constants[name] = np.array(value, dtype)
            return name

        return ("\n" + " " * 8).join(_body(source, spell_constant))

    shortcut = _SHORTCUT.format(
        x=source.arrays[0],
        cost=source.cost(),
        same_dtypes="".join(f" and {name}.dtype is dtype" for name in source.arrays[1:]),
        body32=body(FLOAT32),
        body64=body(FLOAT64),
    )
    margin = template.partition("{shortcut}")[0].rpartition("\n")[2]
    shortcut = shortcut.rstrip().replace("\n", "\n" + margin)
    return _define(source, template, constants, shortcut=shortcut, **fields)


def _body(source: Source, spell_constant: Callable[[float], str]) -> list[str]:
    typed = set(map(operand, source.arrays))  # the terms known to have the right dtype

    def spelling(term: Term, arguments: list[str]) -> str:
        if term.primitive is None:
            return str(term.name) if term.value is None else spell_constant(term.value)
        text = term.primitive.numpy.format(*arguments)
        if term.primitive.is_boolean:
            return text
        typed.add(term)
        if typed.isdisjoint(term.arguments):  # NumPy makes float64 of numbers and masks
            return f"np.asarray({text}, {source.arrays[0]}.dtype)"
        return text

    statements, results = spell(source.results, spelling, "{} = {}")
    return [*statements, f"return {', '.join(results)},"]


def _define(source: Source, template: str, constants: dict[str, Array], **fields: str) -> Function:
    preambles = dict.fromkeys(each.numpy_preamble for each in primitives_in(source.results))
    names = {"arrays": ", ".join(source.arrays), "scalars": ", ".join(source.scalars)}
    text = "".join(preambles) + template.format(**names, **fields)
    namespace = {"np": np, "ndarray": np.ndarray, "inf": np.inf, "nan": np.nan, **constants}
    namespace |= {"FLOAT32": FLOAT32, "FLOAT64": FLOAT64, "jit": jit, "open_tapes": open_tapes}
    exec(compile(text, f"<formula {source.name}>", "exec"), namespace)
    function: Function = namespace["formula"]
    return function

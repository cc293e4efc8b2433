"""A formula as a CuPy kernel. In the CUDA source, `W` is the type that the arithmetic uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import Term, primitives_in, spell

# CuPy wants one letter for each operand whose dtype is free.
_TYPE_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVXYZ"
_SPECIAL_VALUES = {"inf": "1.0 / 0.0", "-inf": "-1.0 / 0.0", "nan": "0.0 / 0.0"}


def _spelling(term: Term, arguments: list[str]) -> str:
    if term.primitive is not None:
        return term.primitive.cuda.format(*arguments)
    if term.value is None:
        return f"W(in_{term.name})"
    return f"W({term.value if math.isfinite(term.value) else _SPECIAL_VALUES[str(term.value)]})"


def _parameters(source: Source, working: DType) -> list[str]:
    arrays = [f"{_TYPE_LETTERS[i]} in_{name}" for i, name in enumerate(source.arrays)]
    return arrays + [f"{working} in_{name}" for name in source.scalars]


def _preamble(results: Sequence[Term], working: DType) -> str:
    c_type = {"float32": "float", "float64": "double"}.get(working.name)
    if c_type is None:
        c_type = "unsigned long long" if working.kind == "u" else "long long"
    preambles = dict.fromkeys(each.cuda_preamble for each in primitives_in(results))
    return f"typedef {c_type} W;" + "".join(preambles)


@functools.cache
def _elementwise_kernel(source: Source, working: DType, in_place: bool) -> Any:
    statements, results = spell(source.results, _spelling, "const auto {} = {};")
    statements += [f"const W result{i} = {text};" for i, text in enumerate(results)]
    inputs, count = _parameters(source, working), len(results)
    if in_place:
        inputs, outputs = inputs[count:], inputs[:count]
    else:
        outputs = [f"A out{i}" for i in range(count)]
    for i, output in enumerate(outputs):
        letter, name = output.split()
        statements.append(f"{name} = {letter}(result{i});")
    return load_cupy().ElementwiseKernel(
        ", ".join(inputs),
        ", ".join(outputs),
        "\n".join(statements),
        f"formula_{source.name}",
        preamble=_preamble(source.results, working),
    )


@functools.cache
def _sum_kernel(source: Source, result: Term, working: DType) -> Any:
    statements, (text,) = spell([result], _spelling, "const auto {} = {};")
    return load_cupy().ReductionKernel(
        ", ".join(_parameters(source, working)),
        f"{working} out",
        f"[&] {{ {' '.join(statements)} return W({text}); }}()",
        "a + b",
        "out = a",
        "0",
        "total",  # not the formula's name: CuPy treats one that contains "mean" specially
        preamble=_preamble([result], working),
    )


def evaluate(
    source: Source, arrays: Sequence[Array], scalars: Sequence[float]
) -> tuple[Array, ...]:
    working = working_dtype(arrays[0].dtype)
    results = _elementwise_kernel(source, working, False)(*arrays, *map(working.type, scalars))
    return results if isinstance(results, tuple) else (results,)


def update(source: Source, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
    working, written = working_dtype(arrays[0].dtype), len(source.results)
    operands = (*arrays[written:], *map(working.type, scalars), *arrays[:written])
    _elementwise_kernel(source, working, True)(*operands)


def total(
    source: Source, arrays: Sequence[Array], scalars: Sequence[float], axes: Shape
) -> tuple[Array, ...]:
    working = working_dtype(arrays[0].dtype)
    operands = (*arrays, *map(working.type, scalars))
    kernels = [_sum_kernel(source, result, working) for result in source.results]
    return tuple(kernel(*operands, axis=axes, keepdims=True) for kernel in kernels)

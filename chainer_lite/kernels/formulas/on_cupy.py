"""A formula as a CuPy kernel. In the CUDA source, `W` is the type that the arithmetic uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.cupy_loader import load_cupy
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import Term, spell

# CuPy wants one letter for each operand whose dtype is free. W and Y are ours.
_TYPE_LETTERS = "ABCDEFGHIJKLMNOPQRSUVXZ"


def _spelling(term: Term, arguments: list[str]) -> str:
    if term.primitive is not None:
        return term.primitive.cuda.format(*arguments)
    if term.value is None:
        return f"W(in_{term.name})"
    if math.isfinite(term.value):
        return f"W({term.value!r})"
    return {"inf": "W(1.0 / 0.0)", "-inf": "W(-1.0 / 0.0)", "nan": "W(0.0 / 0.0)"}[str(term.value)]


def _parameters(source: Source, written: int = 0) -> tuple[str, str]:
    """Declare the operands that are only read, and the first `written` arrays."""
    arrays = [f"{_TYPE_LETTERS[i]} in_{name}" for i, name in enumerate(source.arrays)]
    scalars = [f"W in_{name}" for name in source.scalars]
    return ", ".join([*arrays[written:], *scalars, "W unit"]), ", ".join(arrays[:written])


def _scalars(arrays: Sequence[Array], scalars: Sequence[float]) -> list[Any]:
    """The scalars as W. The last, `unit`, tells CuPy what W is when there are no others."""
    return list(map(working_dtype(arrays[0].dtype).type, (*scalars, 1)))


@functools.cache
def _elementwise_kernel(source: Source, in_place: bool) -> Any:
    statements, results = spell(source.results, _spelling, "const auto {} = {};")
    statements += [f"const W result{i} = {text};" for i, text in enumerate(results)]
    indexes = range(len(results))
    if in_place:
        inputs, outputs = _parameters(source, len(results))
        statements += [f"in_{source.arrays[i]} = {_TYPE_LETTERS[i]}(result{i});" for i in indexes]
    else:
        inputs, outputs = _parameters(source)[0], ", ".join(f"A out{i}" for i in indexes)
        statements += [f"out{i} = A(result{i});" for i in indexes]
    return load_cupy().ElementwiseKernel(inputs, outputs, "\n".join(statements), source.name)


@functools.cache
def _sum_kernels(source: Source) -> list[Any]:
    kernels = []
    for result in source.results:
        statements, (text,) = spell([result], _spelling, "const auto {} = {};")
        summand = f"[&] {{ {' '.join(statements)} return W({text}); }}()"
        inputs = _parameters(source)[0]
        # The name is fixed because CuPy treats a kernel with "mean" in its name specially.
        kernels.append(
            load_cupy().ReductionKernel(inputs, "W out", summand, "a + b", "out = a", "0", "total")
        )
    return kernels


def evaluate(
    source: Source, arrays: Sequence[Array], scalars: Sequence[float]
) -> tuple[Array, ...]:
    results = _elementwise_kernel(source, False)(*arrays, *_scalars(arrays, scalars))
    return results if isinstance(results, tuple) else (results,)


def update(source: Source, arrays: Sequence[Array], scalars: Sequence[float]) -> None:
    written = len(source.results)
    operands = (*arrays[written:], *_scalars(arrays, scalars), *arrays[:written])
    _elementwise_kernel(source, True)(*operands)


def total(
    source: Source, arrays: Sequence[Array], scalars: Sequence[float], axes: Shape
) -> tuple[Array, ...]:
    operands = (*arrays, *_scalars(arrays, scalars))
    return tuple(kernel(*operands, axis=axes, keepdims=True) for kernel in _sum_kernels(source))

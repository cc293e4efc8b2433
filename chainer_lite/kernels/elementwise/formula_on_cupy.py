"""A formula as CUDA text, in which `W` is the type that the arithmetic uses."""

from __future__ import annotations

import math

from chainer_lite.formulas.expressions import Expr, emit, primitives_in
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.cuda.code import Code

_SPECIAL_VALUES = {"inf": "1.0 / 0.0", "-inf": "-1.0 / 0.0", "nan": "0.0 / 0.0"}


def _spelling(term: Expr, arguments: list[str]) -> str:
    if term.primitive is not None:
        return term.primitive.cuda.format(*arguments)
    if term.value is None:
        return f"W(in_{term.name})"
    return f"W({term.value if math.isfinite(term.value) else _SPECIAL_VALUES[str(term.value)]})"


def code_of(source: Source) -> Code:
    statements, results = emit(source.results, _spelling, "const auto {} = {};")
    preambles = dict.fromkeys(each.cuda_preamble for each in primitives_in(source.results))
    return Code(
        f"formula_{source.name}",
        tuple([f"in_{name}" for name in source.arrays]),
        tuple([f"in_{name}" for name in source.scalars]),
        tuple(results),
        "\n".join(statements),
        "".join(preambles),
    )

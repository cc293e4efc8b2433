"""A formula as CUDA text, in which `W` is the type that the arithmetic uses."""

from __future__ import annotations

import math

from chainer_lite.formulas.expressions import Expr, emit, primitives_in
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.cuda.code import Code

_SPECIAL_VALUES = {"inf": "1.0 / 0.0", "-inf": "-1.0 / 0.0", "nan": "0.0 / 0.0"}


def _emit_one(expr: Expr, arguments: list[str]) -> str:
    if expr.primitive is not None:
        return expr.primitive.cuda.format(*arguments)
    if expr.value is None:
        return f"W(in_{expr.name})"
    return f"W({expr.value if math.isfinite(expr.value) else _SPECIAL_VALUES[str(expr.value)]})"


def code_of(source: Source) -> Code:
    statements, results = emit(source.results, _emit_one, "const auto {} = {};")
    preambles = dict.fromkeys(each.cuda_preamble for each in primitives_in(source.results))
    return Code(
        f"formula_{source.identifier}",
        tuple([f"in_{name}" for name in source.arrays]),
        tuple([f"in_{name}" for name in source.scalars]),
        tuple(results),
        "\n".join(statements),
        "".join(preambles),
    )

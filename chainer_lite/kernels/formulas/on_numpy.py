"""A formula as a Python function of NumPy calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import Term, operand, spell


def build(source: Source) -> Callable[[Sequence[Array], Sequence[float]], tuple[Array, ...]]:
    """Return `f(arrays, scalars)`, which computes in the dtype of the first array."""
    typed = set(map(operand, source.arrays))  # the terms known to have that dtype

    def spelling(term: Term, arguments: list[str]) -> str:
        if term.primitive is None:
            return term.name or f"({term.value!r})"
        text = term.primitive.numpy.format(*arguments)
        if term.primitive.is_boolean:
            return text
        typed.add(term)
        if typed.isdisjoint(term.arguments):  # NumPy makes float64 of numbers and masks
            return f"np.asarray({text}, {source.arrays[0]}.dtype)"
        return text

    statements, results = spell(source.results, spelling, "{} = {}")
    lines = [f"{', '.join(source.arrays)}, = arrays"]
    if source.scalars:
        lines.append(f"{', '.join(source.scalars)}, = scalars")
    lines += [*statements, f"return {', '.join(results)},"]
    text = "def formula(arrays, scalars):\n    " + "\n    ".join(lines)

    namespace: dict[str, Any] = {"np": np, "inf": np.inf, "nan": np.nan}
    exec(compile(text, f"<formula {source.name}>", "exec"), namespace)
    function: Callable[..., tuple[Array, ...]] = namespace["formula"]
    return function

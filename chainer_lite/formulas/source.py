"""A formula's name, operands and result expressions, from which each back end emits its code."""

from __future__ import annotations

import re
from typing import NamedTuple

from chainer_lite.formulas.expressions import Expr, primitives_in

_MAX_COST = 16


class Source(NamedTuple):
    """Results in terms of named operands: arrays, which broadcast together, and Python numbers."""

    name: str
    arrays: tuple[str, ...]
    scalars: tuple[str, ...]
    results: tuple[Expr, ...]

    @property
    def identifier(self) -> str:
        """The name, fit to start that of a generated function."""
        return re.sub(r"\W|^(?=\d)", "_", self.name, flags=re.ASCII)

    def cost(self) -> int:
        """About how many additions NumPy could do in the same time, up to a limit."""
        return min(sum([each.cost for each in primitives_in(self.results)]) or 1, _MAX_COST)

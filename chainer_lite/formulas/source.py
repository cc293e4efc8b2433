"""What the three backends of a formula are given."""

from __future__ import annotations

from typing import NamedTuple

from chainer_lite.formulas.expressions import Expr, primitives_in

_MAX_COST = 16


class Source(NamedTuple):
    """Results in terms of named operands: arrays, which broadcast together, and Python numbers."""

    name: str
    arrays: tuple[str, ...]
    scalars: tuple[str, ...]
    results: tuple[Expr, ...]

    def cost(self) -> int:
        """About how many additions NumPy could do in the same time, up to a limit."""
        return min(sum([each.cost for each in primitives_in(self.results)]) or 1, _MAX_COST)

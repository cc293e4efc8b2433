"""What the three backends of a formula are given."""

from __future__ import annotations

from typing import NamedTuple

from chainer_lite.kernels.formulas.terms import Term


class Source(NamedTuple):
    """Results in terms of named operands: arrays, which broadcast together, and Python numbers."""

    name: str
    arrays: tuple[str, ...]
    scalars: tuple[str, ...]
    results: tuple[Term, ...]

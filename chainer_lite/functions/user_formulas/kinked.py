"""A user's formula whose result has the kink of a length, which later ops may smooth out.

Near a kink the result is a smooth part plus a multiple of a length. That multiple takes the place
of the length in `autograd/lengths.py`, and `formulas/kinks.py` sees to the formula's own curvature.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import ClassVar

from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.lengths import Length
from chainer_lite.autograd.linear import zeros_like
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.shaping import spread_to, summed_to
from chainer_lite.autograd.probing import AbsorbingProduct, RefuseSecondDerivative
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.configuration import no_backprop_mode
from chainer_lite.formulas import kinks, m
from chainer_lite.formulas.derivatives import spread_over
from chainer_lite.formulas.expressions import Expr, operand, quiet
from chainer_lite.formulas.gating import gated_derivative
from chainer_lite.formulas.source import Source
from chainer_lite.kernels.elementwise.differentiable import Differentiable

_TOO_HIGH = (
    "A function of an `elementwise` formula has two derivatives where an abs or hypot in that "
    "formula is 0, and this is the third. Move the function into the formula."
)


def _op_of(source: Source, arrays: tuple[str, ...], result: Expr) -> type[Elementwise]:
    result = quiet(spread_over(result, list(map(operand, arrays))))
    op: type[Elementwise] = type(source.name, (Elementwise,), {"__module__": __name__})
    rule = Differentiable(
        Source(f"{source.name}_kink", arrays, source.scalars, (result,)), derive=lambda *_: None
    )
    op._take_rule(rule)
    return op


class Kinks:
    """The lengths in a formula, and ops without derivatives that describe them."""

    def __init__(self, source: Source) -> None:
        self._source, self._arrays = source, list(map(operand, source.arrays))
        self.lengths = kinks.lengths_in(gated_derivative, source.results[0], self._arrays)

    @functools.cached_property
    def shortest(self) -> type[Elementwise]:
        least = functools.reduce(lambda a, b: m.where(m.equal(a, 0), a, b), self.lengths)
        return _op_of(self._source, self._source.arrays, least)

    @functools.cached_property
    def growth(self) -> type[Elementwise]:
        """It takes the formula's inputs, and then their moves."""
        source = self._source
        names = tuple([f"move_of_{name}" for name in source.arrays])
        moves = dict(zip(self._arrays, map(operand, names), strict=True))
        rate = kinks.growth(gated_derivative, source.results[0], moves)
        return _op_of(source, source.arrays + names, rate)


class KinkedFormula(Length, Elementwise):
    kinks: ClassVar[Kinks]
    has_displacements = False

    def zero_pattern(self) -> Variable:
        with no_backprop_mode():
            return self.kinks.shortest(*self.scalars).apply(self.get_retained_inputs())[0]

    def away_from_zero(self, gy: Variable) -> Variable:
        return gy  # the smooth part has a gradient there

    def speeds(self, moves: Sequence[Variable]) -> Variable:
        return self.kinks.growth(*self.scalars).apply((*self.get_retained_inputs(), *moves))[0]

    def _squared_speeds(self, one: int, other: int, sign: int) -> Variable:
        """As one input moves by 1, and another by `sign`."""
        inputs = self.get_retained_inputs()
        moves = [
            zeros_like(x, x.device) + ((at == one) + sign * (at == other))
            for at, x in enumerate(inputs)
        ]
        return self.speeds(moves) ** 2

    def curvature_term(
        self, index: int, curvature: Variable, is_too_high: Variable | None
    ) -> Variable:
        """The squared speed is a quadratic form of the moves, whose matrix polarization gives."""
        total = None
        for at, x in enumerate(self.get_retained_inputs()):
            with no_backprop_mode():
                plus, minus = (self._squared_speeds(index, at, sign) for sign in (1, -1))
                entry = (plus - minus) / 4
            weight = AbsorbingProduct().of(curvature, entry)
            shift = spread_to(x - as_variable(stop_gradient(x)), weight.shape)
            once = RefuseSecondDerivative(RuntimeError, _TOO_HIGH)
            shift = once.of(shift, shift, as_variable(stop_gradient(weight)))
            total = sum_of(total, AbsorbingProduct().of(weight, shift))
        assert total is not None
        return summed_to(total, self.inputs[index].shape)

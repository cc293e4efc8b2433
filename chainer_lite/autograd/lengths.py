"""Lengths, such as `abs` and the Euclidean norm, and their second derivatives at 0.

A length `n = |r|` has a kink at 0, where its gradient is taken to be 0. But `n ** 2` or `cos(n)` is
smooth there. The gradient of a loss `f(n)` is `f'(n) / n * r`, which near 0 is `f''(0) * r`. So a
pass that builds a graph adds that term where n is 0. It has the value 0 and the right derivative.

The *curvature* `f''(0)` is the change of n's gradient as n grows, which a probe finds. All the
lengths that are 0 grow at once, each at its *speed*: the length of r's tangent, as the inputs move
in an irregular direction. So lengths that are equal or in proportion stay so, and those that are
always 0, as on the diagonal of a distance matrix, stay out of it. A second direction tells whether
the loss is smooth. If the two disagree there is no second derivative, and the curvature is 0.

A length such as `abs(x ** 2)` is *stalled*: it has no speed. If r's *acceleration* points one way
in both directions, the length is r's component along it. If it flips there is a kink, and if it
turns the second derivative is refused.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import as_a_stack
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.engine import BackwardPass
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.graph import outputs_of
from chainer_lite.autograd.linear import LinearOp, zeros_like
from chainer_lite.autograd.op import Gradients, Op, Tangents, Wanted
from chainer_lite.autograd.ops.arithmetic import sum_of
from chainer_lite.autograd.ops.shaping import spread_to, summed_to
from chainer_lite.autograd.probing import (
    AbsorbingProduct,
    Optionals,
    Probe,
    RefuseDerivative,
    SingularAtZero,
    for_this_pass,
    is_known_to_vanish,
    may_be_singular,
)
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.autograd.variable_node import VariableNode
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import Device
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.configuration import current_settings, no_backprop_mode
from chainer_lite.formulas import Expr, m
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.common import singularities

_TOO_HIGH = (
    "A function of a length (abs, hypot, norm or std) has three derivatives where that length is "
    "0, and this is the fourth. Write it with the sum of squares in place of the length."
)
_STALLED = (
    "This derivative of a length (abs, hypot, norm or std) is not known, since what it measures is "
    "0 and has no slope there. Move the power outside, as in `abs(z) ** 2` for `abs(z ** 2)`."
)


class Length(SingularAtZero):
    """The Euclidean length of a linear function of its inputs, all of which it retains."""

    has_displacements: ClassVar[bool] = True

    def displacements(self, *inputs: Variable) -> Sequence[Variable]:
        """The gradient of half the squared length by each input, before it is summed."""
        return inputs

    def vjp_on_variables(self, wanted: Wanted, *gys: Variable | None) -> Gradients:
        (gy,) = gys
        if gy is None or not (current_settings().enable_backprop and may_be_singular(self)):
            return super().vjp_on_variables(wanted, gy)
        gradients = list(super().vjp_on_variables(wanted, self.away_from_zero(gy)))
        if (curvatures := for_this_pass(_Curvatures)) is None:
            return gradients
        if (found := curvatures.of(self, gy)) is not None:
            for index in wanted:
                gradients[index] = sum_of(gradients[index], self.curvature_term(index, *found))
        for index in wanted:
            if (gx := gradients[index]) is not None:
                gradients[index] = curvatures.with_bends(self, index, gy, gx)
        return gradients

    def away_from_zero(self, gy: Variable) -> Variable:
        """Forward mode transposes the gradient, and must not meet the NaN of an unused `1 / n`."""
        return _Unless().of(gy, self.zero_pattern())

    def speeds(self, moves: Sequence[Variable]) -> Variable:
        """How fast the lengths would grow from 0, if the inputs had these tangents."""
        return self.fresh().of(*moves)

    def curvature_term(
        self, index: int, curvature: Variable, is_too_high: Variable | None
    ) -> Variable:
        """The gradient by one input of half the squared lengths, weighted by their curvatures."""
        r, shape = self.displacements(*self.get_retained_inputs())[index], self.inputs[index].shape
        r = spread_to(r, np.broadcast_shapes(r.shape, curvature.shape))
        term = _VanishingProduct().of(spread_to(curvature, r.shape), r)
        if is_too_high is not None:
            term = refusing_derivative(term, r, is_too_high)
        return summed_to(term, shape)


def _constant(kernel: Any, *operands: Any) -> Variable:
    return as_variable(without_gradient(kernel, *operands, lift=stackwise))


def refusing_derivative(term: Variable, r: Variable, is_too_high: Variable) -> Variable:
    return RefuseDerivative(RuntimeError, _TOO_HIGH).of(term, r, is_too_high)


class Absolute(Length, Elementwise):
    @staticmethod
    def value(x: Expr) -> Expr:
        return m.absolute(x)


class _Unless(Elementwise):
    @staticmethod
    def value(x: Expr, length: Expr) -> Expr:
        return m.where(m.equal(length, 0), 0, x)


class _VanishingProduct(AbsorbingProduct):
    """`curvature * r`, where r is 0 wherever the curvature is not."""

    def vjp(self, wanted: Wanted, gy: Operand, c: Operand, r: Operand) -> Gradients:
        # The curvature's gradient has the value 0, so only a higher derivative needs it.
        by_curvature = 0 in wanted and current_settings().enable_backprop
        return super().vjp([index for index in wanted if index or by_curvature], gy, c, r)


class _Curvature(LinearOp):
    """Marks a curvature, or with `is_gradient` a gradient that has passed through one.

    A curvature that is found from such a gradient is of the next `generation`. `f'(n) / n` and
    `f''(n)` part in their second derivatives, so the third generation would be wrong.
    """

    generation: int
    is_gradient: bool = False
    batch = as_a_stack
    _has_singular_points = True  # so that `jvp` keeps it in the graph

    def _may_be_singular(self) -> bool:
        return True

    def compute(self, x: Array) -> Array:
        return basic.copy(x)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (_Curvature(self.generation, is_gradient=True).of(gy),)


def _moves(length: Length, tangents: Optionals) -> list[Variable]:
    pairs = zip(tangents, length.get_retained_inputs(), strict=True)
    return [zeros_like(x, x.device) if t is None else t for t, x in pairs]


class _Direction(Probe):
    """The tangents as all that has a gradient moves irregularly. A length grows even from 0.

    If some tangents are `given`, only what the pass needs moves besides.
    """

    def __init__(
        self,
        walk: BackwardPass,
        serials: Iterator[int],
        given: Mapping[VariableNode, Variable] | None = None,
    ) -> None:
        # What came before the tangents that `jvp` has postponed counts too.
        is_whole = given is None and current_settings()._postponed_tangents is not None
        super().__init__(0 if is_whole else walk.lowest_rank(), keeps_graph=True)
        self._walk, self._serials, self._moves_all = walk, serials, given is None
        self._speeds: dict[FunctionNode, Variable] = {}
        self._device: Device
        self.known.update(given or {})

    def speed(self, length: Length) -> Variable | None:
        """How fast the lengths that are 0 grow, with 0 for the others."""
        if length not in self._speeds:
            self._device = length.get_retained_inputs()[0].device
            self._note_speed(length, [self.tangent(x) for x in length.inputs])
        return self._speeds.get(length)

    def _note_speed(self, length: Length, tangents: Optionals) -> None:
        if length not in self._speeds and any(t is not None for t in tangents):
            with no_backprop_mode():
                operands = length.zero_pattern(), length.speeds(_moves(length, tangents))
            self._speeds[length] = _constant(singularities.speeds_at_zero, *operands)

    def __contains__(self, node: object) -> bool:
        return node in self.known or self._is_source(node)  # type: ignore[arg-type]

    def _is_source(self, node: VariableNode) -> bool:
        """Tell whether it moves on its own: forward mode may fail for any but a plain op."""
        f = node._creator
        if f is None or f.rank < self.floor or f._runs_users_op:
            return True
        if f._has_singular_points and not isinstance(f, Length):
            return True
        is_varied = node.requires_grad or any(map(self._walk.needs, f.inputs))
        return not (is_varied and f._is_built_in and isinstance(f, Op) and f.is_pure)

    def found(self, node: VariableNode) -> Variable | None:
        if node not in self.known:
            moves = (self._moves_all and node.requires_grad) or self._walk.needs(node)
            if not (moves and node.dtype is not None and is_inexact(node.dtype)):
                return None
            kind = node.shape, node.dtype, self._device
            self.known[node] = as_variable(singularities.irregular(*kind, next(self._serials)))
        return self.known[node]

    def push(self, function: FunctionNode, tangents: Tangents) -> Optionals:
        results = super().push(function, tangents)
        if not (isinstance(function, Length) and may_be_singular(function)):
            return results
        self._note_speed(function, tangents)
        return [sum_of(results[0], self._speeds.get(function))]


class _Acceleration(Probe):
    """The tangents of a direction's tangents, along that same direction."""

    def __init__(self, direction: _Direction) -> None:
        super().__init__(0, keeps_graph=False)
        self._direction = direction

    def __contains__(self, node: object) -> bool:
        return node in self.known or node in self._direction.known

    def found(self, node: VariableNode) -> Variable | None:
        return self._direction.known.get(node, self.known.get(node))

    def of(self, length: Length) -> Optionals:
        tangents = map(self._direction.tangent, length.inputs)
        return [None if t is None else self.tangent(t._node) for t in tangents]


class _Growth(Probe):
    """The tangents as the lengths that are 0 grow, each in the first direction that moves it."""

    def __init__(self, walk: BackwardPass, directions: list[_Direction], keeps_graph: bool) -> None:
        super().__init__(walk.lowest_rank(), keeps_graph)
        self._walk, self._directions = walk, directions
        self.generations: dict[VariableNode | None, int] = {}  # the latest that each depends on

    def speed(self, length: Length) -> Variable | None:
        if not (any(map(self._walk.needs, length.inputs)) and may_be_singular(length)):
            return None
        speeds = [x for each in self._directions if (x := each.speed(length)) is not None]
        if all(map(is_known_to_vanish, speeds)):
            return None
        return _constant(singularities.first_nonzero, *speeds)

    def push(self, function: FunctionNode, tangents: Tangents) -> Optionals:
        generations = [self.generations.get(x, 0) for x in function.inputs]
        if isinstance(function, _Curvature) and function.is_gradient:
            generations.append(function.generation)
        if any(generations):
            self.generations.update(dict.fromkeys(outputs_of(function), max(generations)))
        results = super().push(function, tangents)
        if isinstance(function, Length):
            return [sum_of(results[0], self.speed(function))]
        return results


class _Curvatures:
    """The probes of one backward pass."""

    def __init__(self, walk: BackwardPass) -> None:
        serials = itertools.count()
        one, other = _Direction(walk, serials), _Direction(walk, serials)
        # Behind the tangents that `jvp` has postponed there is no graph, to show what they share.
        given = current_settings()._postponed_tangents
        first = [] if given is None else [_Direction(walk, serials, given)]
        self._growth = _Growth(walk, [*first, one, other], keeps_graph=True)
        self._check = _Growth(walk, [*first, other, one], keeps_graph=False)
        self._first, self._directions = first, (one, other)
        self._accelerations = _Acceleration(one), _Acceleration(other)

    def of(self, length: Length, gy: Variable) -> tuple[Variable, Variable | None] | None:
        """The curvature, unless it is 0, and where a derivative of its term must be refused."""
        growth, check = self._growth, self._check
        response = growth.tangent(gy._node)
        if response is None or (speed := growth.speed(length)) is None:
            return None
        operands = response, speed, check.tangent(gy._node), check.speed(length)
        weights = _constant(singularities.curvature_weights, *operands)
        generation = growth.generations.get(gy._node, 0) + 1
        curvature = _Curvature(generation).of(AbsorbingProduct().of(response, weights))
        # Its own tangent would be multiplied by 0, and each such tangent would lead to more.
        growth.known[curvature._node] = check.known[curvature._node] = None
        return curvature, speed if generation > 2 else None

    def with_bends(self, length: Length, index: int, gy: Variable, gx: Variable) -> Variable:
        """The gradient gx of one input, with the terms of the lengths that are stalled."""
        speeds = [x for each in self._directions if (x := each.speed(length)) is not None]
        if not speeds:
            return gx
        is_stalled = _constant(singularities.stalled, length.zero_pattern(), *speeds)
        if self._first and not all(mode.batches for mode in current_settings()._transforms):
            gx = self._unless_tangent_bends(length, index, gy, gx, is_stalled)
        if is_known_to_vanish(is_stalled):
            return gx
        accelerations = [each.of(length) for each in self._accelerations]
        if all(x is None for x in accelerations[0]):
            return gx
        one, other = (_moves(length, each) for each in accelerations)
        with no_backprop_mode():
            both = [a + b for a, b in zip(one, other, strict=True)]
            operands = length.has_displacements, is_stalled, *map(length.speeds, (one, other, both))
            r = length.displacements(*one)[index]
        found = without_gradient(singularities.bend_weights, *operands, lift=stackwise)
        weights, turns = map(as_variable, found)
        if length.has_displacements:
            shape = np.broadcast_shapes(r.shape, gy.shape)
            with no_backprop_mode():
                unit = AbsorbingProduct().of(spread_to(weights, shape), spread_to(r, shape))
            slope = _constant(basic.copy, unit)
            gx += summed_to(AbsorbingProduct().of(spread_to(gy, shape), slope), gx.shape)
        anywhere = summed_to(_constant(singularities.both_nonzero, turns, gy), ())
        refusal = RefuseDerivative(RuntimeError, _STALLED, is_strict=True)
        return refusal.of(gx, length.get_retained_inputs()[index], spread_to(anywhere, gx.shape))

    def _unless_tangent_bends(
        self, length: Length, index: int, gy: Variable, gx: Variable, is_stalled: Variable
    ) -> Variable:
        """An outer `jvp` keeps no graph, but a stalled length shows in the tangent's tangent."""
        (given,) = self._first
        if not length.has_displacements or (speed := given.speed(length)) is None:
            return gx
        is_hidden = _constant(singularities.stalled, length.zero_pattern(), speed, is_stalled)
        mask = _constant(singularities.both_nonzero, is_hidden, gy)
        r = length.displacements(*_moves(length, list(map(given.tangent, length.inputs))))[index]
        r = spread_to(r, np.broadcast_shapes(r.shape, mask.shape))
        refusal = RefuseDerivative(RuntimeError, _STALLED)
        nothing = refusal.of(zeros_like(r, r.device), r, spread_to(mask, r.shape))
        return gx + summed_to(nothing * gy, gx.shape)

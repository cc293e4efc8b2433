"""The linear-chain conditional random field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.array.selecting import permutate
from chainer_lite.functions.array.sequences import transpose_sequence
from chainer_lite.functions.loss.crf1d import argmax_crf1d, crf1d
from chainer_lite.initializers.fixed import Zero, as_initializer
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


class _LongestFirst:
    """Turns sequences in any order into time steps, and puts results back in that order."""

    def __init__(self, xs: Sequence[Operand]) -> None:
        self.lengths = [len(x) for x in xs]
        if not self.lengths or 0 in self.lengths:
            raise InvalidType(
                "CRF1d: xs must be one or more sequences with at least one step each, but their "
                f"lengths are {self.lengths}."
            )
        self.order = np.argsort(np.negative(self.lengths), kind="stable")

    def steps(self, name: str, sequences: Sequence[Operand]) -> tuple[Variable, ...]:
        lengths = [len(sequence) for sequence in sequences]
        if lengths != self.lengths:
            raise InvalidType(
                f"CRF1d: {name} must have the lengths of xs "
                f"(xs: {self.lengths}, {name}: {lengths})."
            )
        return transpose_sequence([sequences[index] for index in self.order.tolist()])

    def restored(self, values: Variable) -> Variable:
        return permutate(values, values.device.send_array(self.order), inv=True)

    def sequences(self, steps: Sequence[Operand]) -> list[Operand]:
        longest_first = transpose_sequence(steps)
        return [stop_gradient(longest_first[rank]) for rank in np.argsort(self.order)]


class CRF1d(Link):
    """`functions.crf1d`, with `cost` of shape (n_label, n_label), which starts at zero.

    Its inputs have an entry for each time step. With `transpose` they have one for each sequence
    instead, in any order, and the results come in that order.
    """

    def __init__(self, n_label: int, initial_cost: Any = None) -> None:
        super().__init__()
        with self.init_scope():
            self.cost = Parameter(as_initializer(initial_cost, Zero()), (n_label, n_label))

    def forward(
        self,
        xs: Sequence[Operand],
        ys: Sequence[Operand],
        reduce: str = "mean",
        transpose: bool = False,
    ) -> Variable:
        """The negative log-likelihood of the labels ys, given the scores xs."""
        if not transpose:
            return crf1d(self.cost, xs, ys, reduce)
        batch = _LongestFirst(xs)
        loss = crf1d(self.cost, batch.steps("xs", xs), batch.steps("ys", ys), reduce)
        return batch.restored(loss) if reduce == "no" else loss

    def argmax(
        self, xs: Sequence[Operand], transpose: bool = False
    ) -> tuple[Variable, list[Operand]]:
        """The score of each sequence's best path, and the labels along it, laid out like xs."""
        if transpose:
            batch = _LongestFirst(xs)
            scores, path = argmax_crf1d(self.cost, batch.steps("xs", xs))
            return batch.restored(scores), active_tracer().expose(batch.sequences(path))
        scores, path = argmax_crf1d(self.cost, xs)
        return scores, active_tracer().expose(path)

"""The driver that the links for whole sequences share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_integer, check_ndim, dtype_mismatch, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.promotion import autocast_joins
from chainer_lite.functions.array.joining import separate, stack
from chainer_lite.functions.array.selecting import Permutate
from chainer_lite.functions.array.sequences import transpose_sequence
from chainer_lite.functions.operands import as_drop_ratio
from chainer_lite.functions.sequences import Packed, pack
from chainer_lite.initializers.fixed import Zero, as_initializer
from chainer_lite.initializers.random import LeCunNormal
from chainer_lite.links.rnn.state import zero_state
from chainer_lite.model.chain import ChainList
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.support.declarations import is_ours


class NStepRNNBase(ChainList):
    """Has a child for each layer and direction, with the parameters w0, b0, w1, b1 and so on."""

    n_weights: int  # of each child. The first half project its input, and the others its h.
    n_cells: int  # how many states there are
    use_bi_direction = False
    n_layers: int
    out_size: int
    dropout: float
    direction: int

    def __init__(
        self,
        n_layers: int,
        in_size: int | None,
        out_size: int,
        dropout: float,
        *,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        op = type(self).__name__
        super().__init__()
        self.n_layers = as_integer(op, "n_layers", n_layers, 1)
        self.out_size = out_size
        self.dropout = as_drop_ratio(op, "dropout", dropout, is_training=True)
        self.direction = 2 if self.use_bi_direction else 1
        weight, bias = as_initializer(initialW, LeCunNormal()), as_initializer(initial_bias, Zero())
        for layer in range(n_layers):
            features = self.direction * out_size if layer else in_size
            self.extend(self._new_child(features, weight, bias) for _ in range(self.direction))

    def _new_child(self, in_size: int | None, weight: Any, bias: Any) -> Link:
        child = Link()
        with child.init_scope():
            for index in range(self.n_weights):
                columns = in_size if index < self.n_weights // 2 else self.out_size
                shape = None if columns is None else (self.out_size, columns)
                setattr(child, f"w{index}", Parameter(weight, shape))
                setattr(child, f"b{index}", Parameter(bias, self.out_size))
        return child

    def _initialize_params(self, in_size: int) -> None:
        for W in self.params():
            if W.array is None:
                W.initialize((self.out_size, in_size))

    def _parameters(self, letter: str) -> list[list[Parameter]]:
        names = [f"{letter}{index}" for index in range(self.n_weights)]
        return [[getattr(child, name) for name in names] for child in self]

    @property
    def ws(self) -> list[list[Parameter]]:
        """The weights, as the `n_step` functions take them."""
        return self._parameters("w")

    @property
    def bs(self) -> list[list[Parameter]]:
        """The biases, as the `n_step` functions take them."""
        return self._parameters("b")

    def rnn(self, *args: Any) -> tuple[Any, ...]:
        """The `n_step` function of this link."""
        raise NotImplementedError

    def init_hx(self, xs: Sequence[Operand]) -> Variable:
        """A state of zeros for these sequences."""
        like = float_input(type(self).__name__, "xs[0]", xs[0])
        return zero_state(like, self.n_layers * self.direction, len(xs), self.out_size)

    def _sequences(self, xs: Iterable[Operand]) -> list[Variable]:
        op = type(self).__name__
        if not isinstance(xs, Iterable | Variable):
            raise InvalidType(f"{op}: xs must be a list of sequences, not a {type(xs).__name__}.")
        sequences = [float_input(op, f"xs[{index}]", x) for index, x in enumerate(xs)]
        for index, x in enumerate(sequences):
            check_ndim(op, f"xs[{index}]", x, 2, "(steps, features)")
            if x.dtype != sequences[0].dtype and not autocast_joins(x.dtype, sequences[0].dtype):
                raise dtype_mismatch(op, f"xs[{index}]", x.dtype, "xs[0]", sequences[0].dtype)
        if not any(map(len, sequences)):
            raise InvalidType(f"{op}: xs must hold a sequence of at least one step.")
        if self[0].w0.array is None:
            self._initialize_params(sequences[0].shape[1])
        in_size = self[0].w0.shape[1]
        for index, x in enumerate(sequences):
            if x.shape[1] != in_size:
                raise InvalidType(
                    f"{op}: xs[{index}] has {x.shape[1]} features, but in_size is {in_size}."
                )
        return sequences

    def _state(self, name: str, value: Operand | None, xs: list[Variable]) -> Variable:
        if value is None:
            return self.init_hx(xs)
        op = type(self).__name__
        state = float_input(op, name, value)
        shape = (self.n_layers * self.direction, len(xs), self.out_size)
        if state.ndim == 3 and state.shape[1] > len(xs):  # as for the short last batch of an epoch
            state = state[:, : len(xs)]
        if state.shape != shape:
            raise InvalidType(
                f"{op}: {name} must have shape {shape}, for layers and directions, sequences and "
                f"units, but has shape {value.shape}."
            )
        return state

    def _run(self, xs: Iterable[Operand], **given: Operand | None) -> tuple[Any, ...]:
        """Return the final states and then the outputs."""
        sequences = self._sequences(xs)
        states = [self._state(name, value, sequences) for name, value in given.items()]
        is_even = all(len(x) == len(sequences[0]) for x in sequences)
        if is_even and is_ours(self.rnn):  # an override expects a tuple of steps
            return self._run_even(sequences, states)
        return self._run_ragged(sequences, states)

    def _run_even(self, sequences: list[Variable], states: list[Variable]) -> tuple[Any, ...]:
        """Sequences of one length take the same ops at any length, so an export can vary it."""
        op = type(self).__name__
        steps = Packed(*pack(op, "xs", stack(sequences, 1), 2))
        *finals, outputs = self.rnn(self.n_layers, self.dropout, *states, self.ws, self.bs, steps)
        rows, _ = pack(op, "ys", outputs, 2)
        ys = separate(reshape(rows, (len(steps), len(sequences), rows.shape[1])), 1)
        return *finals, list(ys)

    def _run_ragged(self, sequences: list[Variable], states: list[Variable]) -> tuple[Any, ...]:
        """`rnn` needs the longest sequence first."""
        order = np.argsort([-len(x) for x in sequences], kind="stable")
        indices = sequences[0].device.send_array(order)

        def reordered(states: Iterable[Variable], inverse: bool) -> list[Variable]:
            return [Permutate(1, inverse).apply((state, indices))[0] for state in states]

        steps = transpose_sequence([sequences[index] for index in order])
        *finals, outputs = self.rnn(
            self.n_layers, self.dropout, *reordered(states, False), self.ws, self.bs, steps
        )
        ys = list(transpose_sequence(outputs))
        ys += [outputs[0][:0] for _ in range(len(ys), len(sequences))]  # those without a step
        return *reordered(finals, True), [ys[place] for place in np.argsort(order)]

"""Connectionist temporal classification (Graves et al. 2006)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import all_batched, folded, moved, unfolded
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import as_integer, check_choice, float_input, integer_input
from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted, residual
from chainer_lite.autograd.ops.averaging import sum
from chainer_lite.autograd.ops.indexing import gather
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import FLOAT64, working_dtype
from chainer_lite.formulas import Expr, m
from chainer_lite.functions.activation.softmax import log_softmax
from chainer_lite.functions.array.joining import concat, separate, stack
from chainer_lite.functions.math.extremes import Weighted
from chainer_lite.functions.math.logsumexp import logsumexp
from chainer_lite.functions.sequences import pack
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.losses import ctc

_OP = "connectionist_temporal_classification"


class _Emission(Elementwise):
    """Once an input has ended, a path can only wait in the last state, at no cost."""

    @staticmethod
    def value(score: Expr, counts: Expr, end: Expr) -> Expr:
        return m.where(m.equal(counts, 0), end, score * counts)


class _FlatIfImpossible(Elementwise):
    """x, with no gradient where it is -inf."""

    @staticmethod
    def value(x: Expr) -> Expr:
        return m.where(m.equal(x, -math.inf), -math.inf, x)


class ConnectionistTemporalClassification(FusedOp):
    """The log-likelihood of each example, from its emissions, (frames, batch, states).

    The other inputs are constants: the states that a path may skip to, start in and end in.
    """

    total: Array = residual()
    arrivals: Array = residual()

    _retained_inputs = (0, 1, 2, 3)

    def compute(self, emissions: Array, skips: Array, start: Array, end: Array) -> Array:
        self.total, self.arrivals = ctc.log_likelihood(emissions, skips, start, end)
        return self.total

    def vjp(
        self, wanted: Wanted, gy: Array, emissions: Array, skips: Array, _: Array, end: Array
    ) -> Gradients:
        return ctc.visits(emissions, skips, end, self.arrivals, self.total, gy), None, None, None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        emissions, *lattice = all_batched(inputs, axes)
        size, frames, batch, states = emissions.shape
        joined = reshape(moved(emissions, 0, 1), (frames, size * batch, states))
        return unfolded(self.fresh().of(joined, *map(folded, lattice)), (size, batch))

    def decomposition(
        self, emissions: Variable, skips: Variable, start: Variable, end: Variable
    ) -> Variable:
        scores = start
        wall = basic.full((len(scores), 2), -math.inf, FLOAT64, emissions.device)
        for emission in (*separate(emissions), end):
            padded = concat((wall, scores))
            ways = stack((scores, padded[:, 1:-1], padded[:, :-2] + skips))
            scores = logsumexp(ways, 0) + emission
        return _FlatIfImpossible().apply((logsumexp(scores, 1),))[0]


def _checked_logits(x: Sequence[Operand]) -> Variable:
    """All frames in one array, (frames, batch, symbols)."""
    packed, sizes = pack(_OP, "x", x, 2)
    if len(set(sizes)) > 1:
        raise InvalidType(
            f"{_OP}: all frames of x must have one batch size, but they have {sizes}. "
            "Pad the shorter inputs, and give input_length."
        )
    return reshape(
        in_float32(float_input(_OP, "x", packed)), (len(sizes), sizes[0], packed.shape[1])
    )


def _checked_lengths(name: str, lengths: Operand | None, batch: int) -> Variable | None:
    if lengths is None:
        return None
    lengths = integer_input(_OP, name, lengths)
    if lengths.shape != (batch,):
        raise InvalidType(f"{_OP}: {name} must have shape ({batch},), but has {lengths.shape}.")
    return lengths


def connectionist_temporal_classification(
    x: Sequence[Operand],
    t: Operand,
    blank_symbol: int,
    input_length: Operand | None = None,
    label_length: Operand | None = None,
    reduce: str = "mean",
) -> Variable:
    """`-log` of the chance that the frames spell t, once repeats are merged and blanks dropped.

    x is the logits: (frames, batch, symbols), or a list of the frames. t is (batch, labels).
    `input_length` and `label_length`, (batch,), say how much of each counts; the rest may hold
    anything. `reduce` is 'mean', over the batch, or 'no'. An example that cannot be spelled, as
    when it has too few frames, has infinite loss and no gradient. A label that is the blank or out
    of range, or a length out of range, raises, or gives NaN on a GPU.
    """
    check_choice(_OP, "reduce", reduce, "mean", "no")
    logits, t = _checked_logits(x), integer_input(_OP, "t", t)
    dtype, (_, batch, symbols) = logits.dtype, logits.shape
    if t.ndim != 2 or len(t) != batch:
        raise InvalidType(
            f"{_OP}: t must have shape ({batch}, labels), but has shape {t.shape}. x was read as "
            f"(frames, batch, symbols) = {logits.shape}."
        )
    blank_symbol = as_integer(_OP, "blank_symbol", blank_symbol)
    if not 0 <= blank_symbol < symbols:
        raise InvalidType(
            f"{_OP}: blank_symbol must be an integer from 0 to {symbols - 1}, "
            f"but is {blank_symbol!r}."
        )
    durations = _checked_lengths("input_length", input_length, batch)
    lengths = _checked_lengths("label_length", label_length, batch)

    logits = cast(logits, working_dtype(dtype))
    with device_context(_OP, (logits, t, durations, lengths)):
        places, counts, skips, start, end = without_gradient(
            ctc.lattice,
            t,
            durations,
            lengths,
            blank_symbol,
            logits.shape,
            logits.dtype,
            lift=stackwise,
        )
    if durations is not None:
        logits = Weighted().of(logits, counts)
    scores = gather(reshape(log_softmax(logits, 2), logits.size), (places,))
    emissions = _Emission().of(cast(scores, FLOAT64), cast(counts, FLOAT64), end)
    losses = -ConnectionistTemporalClassification().of(emissions, skips, start, end)
    return cast(losses if reduce == "no" else sum(losses) / max(batch, 1), dtype)

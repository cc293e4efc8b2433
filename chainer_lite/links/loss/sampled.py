"""Output layers that tell the right word from a few drawn at random."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from chainer_lite.autograd.batching.constants import drawn, stackwise
from chainer_lite.autograd.checks import as_integer
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.backends.resident import DeviceResidentsVisitor
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.functions.loss.sampled import black_out, negative_sampling, scored_inputs
from chainer_lite.initializers.fixed import Zero
from chainer_lite.kernels.random.walker_alias import WalkerAlias, as_weights
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


class _SampledLoss(Link):
    """W, which is (vocabulary, in_size) and starts at zero, and a sampler that moves with it."""

    def __init__(
        self,
        in_size: int,
        counts: ArrayLike,
        sample_size: int,
        power: float,
        dtype: DTypeLike | None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        weights = as_weights(op, "counts", counts)
        with np.errstate(divide="ignore", over="ignore"):
            self.sampler = WalkerAlias(as_weights(op, "(counts ** power)", weights**power))
        self.sample_size = as_integer(op, "sample_size", sample_size, 0)
        with self.init_scope():
            self.W = Parameter(Zero(dtype), (len(weights), in_size))

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        self.sampler.device_resident_accept(visitor)

    def _copy_children(self) -> None:
        self.sampler = copy.copy(self.sampler)  # or moving the copy would move the original's


class NegativeSampling(_SampledLoss):
    """`functions.negative_sampling`, with word i drawn in proportion to `counts[i] ** power`.

    W is (len(counts), in_size) and starts at zero.
    """

    def __init__(
        self,
        in_size: int,
        counts: ArrayLike,
        sample_size: int,
        power: float = 0.75,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(in_size, counts, sample_size, power, dtype)

    def forward(
        self, x: Operand, t: Operand, reduce: str = "sum", *, return_samples: bool = False
    ) -> Variable | tuple[Variable, Array]:
        """The loss of x, (batch, in_size), for the words t, (batch,)."""
        sampler, size = self.sampler.sample, self.sample_size
        y = negative_sampling(x, t, self.W, sampler, size, reduce, return_samples=return_samples)
        return active_tracer().expose(y) if return_samples else y

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # `compile` watches the samples only if the frame that hands them out is the user's callee.
        y = super().__call__(*args, **kwargs)
        return active_tracer().expose(y) if type(y) is tuple else y


class BlackOut(_SampledLoss):
    """The mean of `functions.black_out`, with word i drawn in proportion to `counts[i]`.

    W is (len(counts), in_size) and starts at zero. If `sample_data` is set to an array of
    (batch, negatives), it is used in place of drawn samples.
    """

    sample_data: Array | None = None

    def __init__(self, in_size: int, counts: ArrayLike, sample_size: int) -> None:
        super().__init__(in_size, counts, sample_size, 1, None)

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        if self.sample_data is not None and is_array(self.sample_data):
            self.sample_data = visitor.visit_array(self.sample_data)

    def _negatives(self, t: Array) -> Array:
        return self.sampler.sample((*t.shape, self.sample_size))

    def forward(self, x: Operand, t: Operand) -> Variable:
        """The loss of x, (batch, in_size), for the words t, (batch,)."""
        x, t, W = scored_inputs("black_out", x, t, self.W)
        samples = self.sample_data
        if samples is None:
            samples = drawn(self._negatives, t, lift=stackwise)
        return black_out(x, t, W, samples)

"""Layers that normalize each example by its own statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.configuration import get_dtype
from chainer_lite.functions.normalization.channels import check_channels
from chainer_lite.functions.normalization.group_normalization import (
    count_units,
    group_normalization,
    layer_normalization,
)
from chainer_lite.initializers.fixed import One, Zero, as_initializer, with_dtype
from chainer_lite.links.connection.layer import group_size
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


class _ScaledAndShifted(Link):
    def __init__(
        self, size: int | None, eps: float, initial_gamma: Any, initial_beta: Any, dtype: Any
    ) -> None:
        super().__init__()
        self.eps = eps
        with self.init_scope():
            self.gamma = Parameter(with_dtype(as_initializer(initial_gamma, One()), dtype))
            self.beta = Parameter(with_dtype(as_initializer(initial_beta, Zero()), dtype))
        if size is not None:
            self._initialize_params(size)

    def _initialize_params(self, size: int) -> None:
        self.gamma.initialize(size)
        self.beta.initialize(size)


class LayerNormalization(_ScaledAndShifted):
    """`functions.layer_normalization` of x, (..., size), with gamma from 1 and beta from 0.

    Without `size`, it comes from the first input.
    """

    def __init__(
        self,
        size: int | None = None,
        eps: float = 1e-6,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        super().__init__(size, eps, initial_gamma, initial_beta, None)

    def forward(self, x: Operand) -> Variable:
        """Normalize x along its last axis."""
        if self.gamma.array is None:
            x = float_input("layer_normalization", "x", x)
            self._initialize_params(count_units("layer_normalization", x))
        return layer_normalization(x, self.gamma, self.beta, self.eps)


class GroupNormalization(_ScaledAndShifted):
    """`functions.group_normalization` of x, (batch, size, ...), with gamma from 1 and beta from 0.

    Without `size`, it comes from the first input. Under `mixed16` the parameters are float32.
    """

    def __init__(
        self,
        groups: int,
        size: int | None = None,
        eps: float = 1e-5,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        self.groups = groups
        super().__init__(size, eps, initial_gamma, initial_beta, get_dtype(None, np.float32))

    def _initialize_params(self, size: int) -> None:
        group_size(type(self).__name__, "channels", size, self.groups)
        super()._initialize_params(size)

    def forward(self, x: Operand) -> Variable:
        """Normalize each group of channels in each example."""
        if self.gamma.array is None:
            x = float_input("group_normalization", "x", x)
            check_channels("group_normalization", x)
            self._initialize_params(x.shape[1])
        return group_normalization(x, self.groups, self.gamma, self.beta, self.eps)

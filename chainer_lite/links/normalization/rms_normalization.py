"""The layer that divides by the root mean square."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.configuration import get_dtype
from chainer_lite.functions.normalization.group_normalization import count_units
from chainer_lite.functions.normalization.rms_normalization import rms_normalization
from chainer_lite.initializers.fixed import One, as_initializer, with_dtype
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter


class RMSNormalization(Link):
    """`functions.rms_normalization` of x, (..., size), with gamma from 1.

    Without `size`, it comes from the first input. Under `mixed16` gamma is float32.
    """

    def __init__(
        self, size: int | None = None, eps: float = 1e-6, initial_gamma: Any = None
    ) -> None:
        super().__init__()
        self.eps = eps
        initializer = with_dtype(as_initializer(initial_gamma, One()), get_dtype(None, np.float32))
        with self.init_scope():
            self.gamma = Parameter(initializer)
        if size is not None:
            self._initialize_params(size)

    def _initialize_params(self, size: int) -> None:
        self.gamma.initialize(size)

    def forward(self, x: Operand) -> Variable:
        """Normalize x along its last axis."""
        if self.gamma.array is None:
            x = float_input("rms_normalization", "x", x)
            self._initialize_params(count_units("rms_normalization", x))
        return rms_normalization(x, self.gamma, self.eps)

"""The batch normalization layer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_axes, as_integers, float_input
from chainer_lite.autograd.ops.averaging import reduced_shape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.configuration import get_dtype
from chainer_lite.functions.normalization.batch_normalization import (
    batch_normalization,
    fixed_batch_normalization,
)
from chainer_lite.functions.normalization.running_averages import Decay
from chainer_lite.initializers.base import generate_array
from chainer_lite.initializers.fixed import Constant, as_initializer, with_dtype
from chainer_lite.links.normalization.running_averages import RunningAverages
from chainer_lite.model.parameter import Parameter


class BatchNormalization(RunningAverages):
    """Normalizes by the batch's statistics in training, and by their running averages otherwise.

    Give `size`, the shape of the parameters, or `axis`, the axes to take statistics over; then the
    shape comes from the first input. The averages have at least 32 bits, as under `mixed16` the
    parameters do. A batch whose statistics are not all finite, as after an overflow, changes none.
    """

    gamma: Parameter | None = None
    beta: Parameter | None = None
    avg_mean: Array
    avg_var: Array
    _average_names = ("avg_mean", "avg_var")

    def __init__(
        self,
        size: Any = None,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        axis: Any = None,
        initial_avg_mean: Any = None,
        initial_avg_var: Any = None,
    ) -> None:
        if size is None and axis is None:
            raise RuntimeError("BatchNormalization needs a size or an axis.")
        super().__init__(decay, eps)
        self.size = size
        self.axis = (axis,) if isinstance(axis, int) else axis
        self._dtype = get_dtype(dtype, map_mixed16=np.float32)
        wide = working_dtype(self._dtype)
        self._initial_avg_mean = with_dtype(as_initializer(initial_avg_mean, Constant(0)), wide)
        self._initial_avg_var = with_dtype(as_initializer(initial_avg_var, Constant(1)), wide)
        with self.init_scope():
            if use_gamma:
                self.gamma = Parameter(self._initializer(initial_gamma, 1))
            if use_beta:
                self.beta = Parameter(self._initializer(initial_beta, 0))
        self.add_persistent("avg_mean", None)
        self.add_persistent("avg_var", None)
        if size is not None:
            self._initialize_params(as_integers("BatchNormalization", "size", size))

    def _initializer(self, given: Any, default: float) -> Any:
        return with_dtype(as_initializer(given, Constant(default)), self._dtype)

    def _generate(self, initializer: Any, shape: Shape) -> Array:
        return generate_array(initializer, shape, self.xp, self._dtype, self.device)

    def _initialize_params(self, shape: Shape) -> None:
        self.avg_mean = self._generate(self._initial_avg_mean, shape)
        self.avg_var = self._generate(self._initial_avg_var, shape)
        for param in (self.gamma, self.beta):
            if param is not None and param.array is None:
                param.initialize(shape)

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        for name in ("size", "decay", "eps"):
            yield name, getattr(self, name)
        yield "dtype", self._dtype
        yield "use_gamma", self.gamma is not None
        yield "use_beta", self.beta is not None

    def _scale_and_shift(self, x: Operand) -> tuple[Operand, Operand]:
        """gamma and beta, or their stand-ins. The first input decides their shape."""
        if self.avg_mean is None:
            x = float_input("batch_normalization", "x", x)
            axes = as_axes("batch_normalization", self.axis, x.ndim)
            self._initialize_params(reduced_shape(x.shape, axes, keepdims=False))
        shape = self.avg_mean.shape
        gamma = self._generate(Constant(1), shape) if self.gamma is None else self.gamma
        beta = self._generate(Constant(0), shape) if self.beta is None else self.beta
        return gamma, beta

    def _by_averages(self, x: Operand) -> Variable:
        gamma, beta = self._scale_and_shift(x)
        mean, var = self._for_graph(self.avg_mean, self.avg_var)
        return fixed_batch_normalization(x, gamma, beta, mean, var, self.eps, self.axis)

    def _by_batch(self, x: Operand, decay: Decay) -> Variable:
        return batch_normalization(
            x,
            *self._scale_and_shift(x),
            eps=self.eps,
            running_mean=self.avg_mean,
            running_var=self.avg_var,
            decay=decay,
            axis=self.axis,
        )

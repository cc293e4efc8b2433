"""The decorrelated batch normalization layer."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.configuration import get_dtype
from chainer_lite.functions.normalization.decorrelated_batch_normalization import (
    decorrelated_batch_normalization,
    fixed_decorrelated_batch_normalization,
)
from chainer_lite.functions.normalization.running_averages import Decay
from chainer_lite.links.connection.layer import group_size
from chainer_lite.links.normalization.running_averages import RunningAverages


class DecorrelatedBatchNormalization(RunningAverages):
    """Whitens each of `groups` groups of the `size` channels. It has no parameters.

    It uses the batch's statistics in training, and otherwise `avg_mean` and `avg_projection`.
    Those are float32, or float64 if `dtype` is; None means `config.dtype`. A batch whose
    statistics are not all finite, as after an overflow, changes neither.
    """

    avg_mean: Array
    avg_projection: Array
    _average_names = ("avg_mean", "avg_projection")

    def __init__(
        self,
        size: int,
        groups: int = 16,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = np.float32,
    ) -> None:
        super().__init__(decay, eps)
        self.groups = groups
        channels = group_size(type(self).__name__, "channels", size, groups)
        identity = np.eye(channels, dtype=working_dtype(get_dtype(dtype)))
        self.add_persistent("avg_mean", np.zeros((groups, channels), identity.dtype))
        self.add_persistent("avg_projection", np.tile(identity, (groups, 1, 1)))

    def _by_averages(self, x: Operand) -> Variable:
        mean, projection = self._for_graph(self.avg_mean, self.avg_projection)
        return fixed_decorrelated_batch_normalization(x, mean, projection, self.groups)

    def _by_batch(self, x: Operand, decay: Decay) -> Variable:
        return decorrelated_batch_normalization(
            x,
            groups=self.groups,
            eps=self.eps,
            running_mean=self.avg_mean,
            running_projection=self.avg_projection,
            decay=decay,
        )

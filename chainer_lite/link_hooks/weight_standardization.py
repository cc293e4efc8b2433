"""Weight standardization (Qiao et al. 2019)."""

from __future__ import annotations

import math

from chainer_lite.autograd.ops.shaping import reshape
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.normalization.group_normalization import layer_normalization
from chainer_lite.kernels.arrays import basic
from chainer_lite.link_hooks.weight_hook import WeightHook
from chainer_lite.model.link import Link


class WeightStandardization(WeightHook):
    """Gives each slice `W[i]` of a link's weight mean 0 and variance 1, during each call.

    `eps` is added to the variance. The parameter keeps its values, and gets the gradient. A slice
    is an output channel, but in a deconvolution an input channel, and in EmbedID an embedding.
    """

    name = "WeightStandardization"

    def __init__(
        self, *, eps: float = 1e-5, weight_name: str = "W", name: str | None = None
    ) -> None:
        super().__init__(weight_name, name)
        self.eps = eps

    def _replacement(self, link: Link) -> Variable:
        weight = getattr(link, self.weight_name)
        if weight.ndim < 2:
            raise ValueError(
                f"WeightStandardization: {self.weight_name} needs at least 2 axes, "
                f"but has shape {weight.shape}."
            )
        width, dtype = math.prod(weight.shape[1:]), working_dtype(weight.dtype)
        with weight.device.create_context():
            ones, zeros = (basic.full((width,), fill, dtype, weight.device) for fill in (1, 0))
        rows = layer_normalization(reshape(weight, (len(weight), width)), ones, zeros, self.eps)
        return reshape(rows, weight.shape)

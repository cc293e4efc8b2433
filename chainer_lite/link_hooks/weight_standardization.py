"""Weight standardization (Qiao et al. 2019)."""

from __future__ import annotations

import dataclasses
import math
from typing import NoReturn

from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.core.hooks import FinishedLinkCall, LinkCall, LinkHook
from chainer_lite.core.link import Link
from chainer_lite.core.ops.shaping import reshape
from chainer_lite.core.variable import Variable
from chainer_lite.functions.normalization.group_normalization import layer_normalization
from chainer_lite.kernels import basic
from chainer_lite.link_hooks.lazy_weights import initialize_weight


@dataclasses.dataclass
class _Swap:
    weight: Variable
    standardized: Variable
    open_calls: int = 0  # a link may call itself


class WeightStandardization(LinkHook):
    """Gives each slice `W[i]` of a link's weight mean 0 and variance 1, during each call.

    `eps` is added to the variance. The parameter keeps its values, and gets the gradient. A slice
    is an output channel, but in a deconvolution an input channel, and in EmbedID an embedding.
    """

    name = "WeightStandardization"

    def __init__(
        self, *, eps: float = 1e-5, weight_name: str = "W", name: str | None = None
    ) -> None:
        self.eps = eps
        self.weight_name = weight_name
        self._swap_name = f"_{weight_name}_standardization"
        if name is not None:
            self.name = name

    def __enter__(self) -> NoReturn:
        raise NotImplementedError("WeightStandardization belongs to one link. Use link.add_hook.")

    def added(self, link: Link) -> None:
        if not isinstance(getattr(link, self.weight_name, None), Variable):
            raise ValueError(f"{type(link).__name__} has no weight {self.weight_name!r}.")

    def forward_preprocess(self, cb_args: LinkCall) -> None:
        link, attributes = cb_args.link, vars(cb_args.link)
        if self._swap_name not in attributes:
            weight = getattr(link, self.weight_name)
            if weight.array is None:
                initialize_weight("WeightStandardization", self.weight_name, cb_args)
            swap = _Swap(weight, self._standardize(weight))
            attributes.update({self._swap_name: swap, self.weight_name: swap.standardized})
        attributes[self._swap_name].open_calls += 1

    def forward_postprocess(self, cb_args: FinishedLinkCall) -> None:
        self._end_call(cb_args.link)

    def _forward_failed(self, link: Link) -> None:
        self._end_call(link)

    def _end_call(self, link: Link) -> None:
        attributes = vars(link)
        if (swap := attributes.get(self._swap_name)) is None:
            return
        swap.open_calls -= 1
        if not swap.open_calls:
            del attributes[self._swap_name]
            # A later hook may have put our weight aside, and will put back what it finds there.
            holders = [name for name, value in attributes.items() if value is swap.standardized]
            attributes.update(dict.fromkeys(holders, swap.weight))

    def _standardize(self, weight: Variable) -> Variable:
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

"""Putting a function of a link's weight in its place, for the duration of each call."""

from __future__ import annotations

import dataclasses
from typing import Any, NoReturn

from chainer_lite.autograd.checks import float_input
from chainer_lite.autograd.hooks import FinishedLinkCall, LinkCall, LinkHook
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.connection.linear import count_features
from chainer_lite.links.connection.dropconnect import SimplifiedDropconnect
from chainer_lite.links.connection.linear import Linear
from chainer_lite.links.connection.sliding import SlidingLayer
from chainer_lite.model.link import Link


@dataclasses.dataclass
class _Swap:
    """The link's own weight, which all its hooks share, and the hooks of the calls under way."""

    weight: Variable
    hooks: list[WeightHook]  # with repeats, since a link may call itself


def _input_and_batch_axes(x: Any = None, n_batch_axes: Any = 1, *_: Any, **__: Any) -> Any:
    return x, n_batch_axes


class WeightHook(LinkHook):
    """A hook that puts `_replacement(link)` in place of a link's weight during each call.

    Several hooks on one weight apply in the order in which they were added.
    """

    def __init__(self, weight_name: str, name: str | None) -> None:
        self.weight_name = weight_name
        if name is not None:
            self.name = name

    def _replacement(self, link: Link) -> Variable:
        raise NotImplementedError

    @property
    def _swap_name(self) -> str:
        return f"_{self.weight_name}_swap"

    def __enter__(self) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} belongs to one link. Use link.add_hook.")

    def added(self, link: Link) -> None:
        if not isinstance(getattr(link, self.weight_name, None), Variable):
            raise ValueError(f"{type(link).__name__} has no weight {self.weight_name!r}.")

    def forward_preprocess(self, cb_args: LinkCall) -> None:
        link, attributes = cb_args.link, vars(cb_args.link)
        weight = getattr(link, self.weight_name)
        if weight._array is None:
            self._initialize_weight(cb_args)
        swap = attributes.get(self._swap_name) or _Swap(weight, [])
        if self not in swap.hooks:
            attributes.update({self.weight_name: self._replacement(link), self._swap_name: swap})
        swap.hooks.append(self)

    def forward_postprocess(self, cb_args: FinishedLinkCall) -> None:
        self._end_call(cb_args.link)

    def _forward_failed(self, link: Link) -> None:
        self._end_call(link)

    def _end_call(self, link: Link) -> None:
        swap = vars(link).get(self._swap_name)
        if swap is not None and self in swap.hooks:
            swap.hooks.remove(self)
            if not swap.hooks:
                vars(link)[self.weight_name] = vars(link).pop(self._swap_name).weight

    def _initialize_weight(self, call: LinkCall) -> None:
        """Give a lazy weight its shape before the link's own forward would."""
        link, hook = call.link, type(self).__name__
        x, n_batch_axes = _input_and_batch_axes(*call.args, **call.kwargs)
        if x is None or not hasattr(link, "_initialize_params"):
            raise ValueError(
                f"{hook}: {type(link).__name__}.{self.weight_name} has no shape yet. "
                "Give the link its input size."
            )
        x = float_input(hook, "x", x)
        if isinstance(link, SlidingLayer):
            link._initialize_for(x)
        elif isinstance(link, Linear):
            link._initialize_params(count_features(x, n_batch_axes))
        elif isinstance(link, SimplifiedDropconnect):
            link._initialize_params(count_features(x, 1))
        else:
            link._initialize_params(x.shape[1])

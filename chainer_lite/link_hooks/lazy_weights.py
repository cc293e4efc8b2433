"""Giving a lazy weight its shape before the link's own forward would."""

from __future__ import annotations

from typing import Any

from chainer_lite.core.checks import float_input
from chainer_lite.core.hooks import LinkCall
from chainer_lite.functions.connection.linear import count_features
from chainer_lite.links.connection.linear import Linear


def _input_and_batch_axes(x: Any = None, n_batch_axes: Any = 1, *_: Any, **__: Any) -> Any:
    return x, n_batch_axes


def initialize_weight(hook: str, weight_name: str, call: LinkCall) -> None:
    link = call.link
    x, n_batch_axes = _input_and_batch_axes(*call.args, **call.kwargs)
    if x is None or not hasattr(link, "_initialize_params"):
        raise ValueError(
            f"{hook}: {type(link).__name__}.{weight_name} has no shape yet. "
            "Give the link its input size."
        )
    x = float_input(hook, "x", x)
    is_linear = isinstance(link, Linear)
    link._initialize_params(count_features(x, n_batch_axes) if is_linear else x.shape[1])

"""The check that stands between a backward pass and kernels that do not test bounds."""

from __future__ import annotations

from chainer_lite.backends.arrays import Array, Shape


def check_fit(op: str, array: Array, shape: Shape) -> None:
    if array.shape != shape:
        raise ValueError(
            f"{op}: an array has shape {array.shape}, where the others need {shape}. "
            "Was a Variable's array replaced between the forward and the backward pass?"
        )

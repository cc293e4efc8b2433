"""The checks that normalizations across channels share."""

from __future__ import annotations

import numbers

from chainer_lite.core.errors import InvalidType
from chainer_lite.core.variable import Variable


def check_channels(op: str, x: Variable) -> None:
    if x.ndim < 2:
        raise InvalidType(f"{op}: x must have shape (batch, channels, ...), but has {x.shape}.")


def channels_per_group(op: str, x: Variable, groups: int) -> int:
    check_channels(op, x)
    if not isinstance(groups, numbers.Integral) or groups < 1 or x.shape[1] % groups:
        raise InvalidType(
            f"{op}: groups must be a positive integer that divides the {x.shape[1]} channels, "
            f"but is {groups!r} (x: {x.shape})."
        )
    return x.shape[1] // int(groups)

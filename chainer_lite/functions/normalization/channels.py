"""The checks that normalizations across channels share."""

from __future__ import annotations

from chainer_lite.autograd.checks import as_integer
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Variable


def check_channels(op: str, x: Variable) -> None:
    if x.ndim < 2:
        raise InvalidType(f"{op}: x must have shape (batch, channels, ...), but has {x.shape}.")


def channels_per_group(op: str, x: Variable, groups: int) -> int:
    check_channels(op, x)
    groups = as_integer(op, "groups", groups, 1)
    if x.shape[1] % groups:
        raise InvalidType(
            f"{op}: groups must divide the {x.shape[1]} channels, but is {groups!r} (x: {x.shape})."
        )
    return x.shape[1] // groups

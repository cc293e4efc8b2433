"""Autocast's conversions. They are ordinary `Cast` nodes, so the rest of the core sees only those.

Most are made by the mode in `modes.py`, as each op's class declares. A function that is composed
of several ops converts its own inputs, with `in_half` or `in_float32`.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import FLOAT32
from chainer_lite.backends.promotion import Autocast, is_managed, result_dtype
from chainer_lite.configuration import current_settings
from chainer_lite.configuration.defaults import autocast_dtype

_half_dtype = functools.cache(autocast_dtype)


def converted(
    policy: Autocast, inputs: Sequence[Variable], skips: Container[int] = ()
) -> tuple[Variable, ...]:
    """The inputs in the dtype that `policy` gives them. Those at the indexes `skips` stay."""
    managed = {
        index: x._node.dtype
        for index, x in enumerate(inputs)
        if index not in skips and is_managed(x._node.dtype)
    }
    dtype = policy.common_dtype(managed.values(), _half_dtype(current_settings().autocast))
    results = list(inputs)
    for index, own in managed.items():
        if dtype is not None and own != dtype:
            results[index] = inputs[index].astype(dtype)
    return tuple(results)


def in_half(*factors: Variable) -> tuple[Variable, ...]:
    """The factors of a product, in 16 bits if autocast is on and none is of double precision."""
    if current_settings().autocast and all(is_managed(x._node.dtype) for x in factors):
        return converted(Autocast.HALF, factors)
    return factors


def in_float32(x: Variable) -> Variable:
    """The input of a statistic or a loss, in float32 if autocast is on and it has 16 bits."""
    dtype = x._node.dtype
    return x if dtype.itemsize != 2 or result_dtype(dtype) == dtype else x.astype(FLOAT32)

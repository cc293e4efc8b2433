"""Gradients that a user has set to memory which also serves for something else."""

from __future__ import annotations

from collections.abc import Iterable

from chainer_lite.backends.arrays import is_array
from chainer_lite.kernels.arrays import basic, memory
from chainer_lite.model.parameter import Parameter


def separate_gradients(params: Iterable[Parameter]) -> None:
    """Copy each gradient that may overlap weights or another gradient, so hooks can write to it."""
    having = [x for x in params if is_array(x._grad) and x._array is not None]
    arrays = [x._array for x in having] + [x._grad for x in having]
    if len({id(x) for x in arrays if x.base is None}) == len(arrays):
        return
    spans = sorted([(*memory.span_of(x), number) for number, x in enumerate(arrays)])
    overlapping, end, last = set(), 0, 0
    for start, stop, number in spans:
        if start < end:
            overlapping |= {last, number}
        if stop > end:
            end, last = stop, number
    for number, param in enumerate(having, len(having)):
        if number in overlapping:
            param._grad = basic.copy(arrays[number])

"""NumPy-style indexing, and its adjoint."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, is_array, to_host
from chainer_lite.configuration import config
from chainer_lite.core.checks import any_input
from chainer_lite.core.constants import as_it_is_now
from chainer_lite.core.op import Gradients, Op, Wanted
from chainer_lite.core.variable import Operand, Variable, as_array
from chainer_lite.kernels import basic


class GetItem(Op):
    def __init__(self, index: tuple[Any, ...]) -> None:
        self.index = index

    def compute(self, x: Array) -> Array:
        return basic.gather(x, self.index)

    def gradients(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Scatter(self.index, self.inputs[0].shape).of(gy),)


class Scatter(Op):
    """Zeros of a shape, with the input added at an index."""

    def __init__(self, index: tuple[Any, ...], shape: Shape) -> None:
        self.index = index
        self.shape = shape

    def compute(self, values: Array) -> Array:
        return basic.scatter(values, self.index, self.shape)

    def gradients(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (GetItem(self.index).of(gy),)


def as_index(x: Variable, slices: Any) -> tuple[Any, ...]:
    """An index for `x` as a tuple, in which each list is an array on the device of `x`."""
    # Old NumPy read a list as a tuple, unless it held only numbers.
    is_tuple = isinstance(slices, tuple) or (
        isinstance(slices, list)
        and not all(isinstance(p, int | float | np.generic) for p in slices)
    )
    index = []
    for part in slices if is_tuple else (slices,):
        if isinstance(part, list | tuple | range):
            part = np.asarray(part, None if np.size(part) else np.intp)
        part = as_array(part)
        index.append(as_it_is_now(x.device.send_array(part)) if is_array(part) else part)
    if config.debug and x.xp is not np:  # CuPy would wrap around what NumPy refuses
        on_host = tuple([to_host(part) if is_array(part) else part for part in index])
        np.broadcast_to(False, x.shape)[on_host]
    return tuple(index)


def get_item(x: Operand, slices: Any) -> Variable:
    """`x[slices]`, by NumPy's rules. Where an index repeats, the gradients add up.

    A list that holds lists, arrays or slices is a tuple: `x[[rows, cols]]` is `x[rows, cols]`.

    On a GPU, entries of an index array that are out of range wrap around, as in CuPy. In debug
    mode they raise.
    """
    x = any_input("get_item", "x", x)
    return GetItem(as_index(x, slices)).apply((x,))[0]

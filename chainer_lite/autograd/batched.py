"""What a Variable holds in place of an array while it stands for every example of a `vmap`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import Device

if TYPE_CHECKING:
    from chainer_lite.autograd.batching.mode import Batching
    from chainer_lite.autograd.variable import Variable
    from chainer_lite.autograd.variable_node import Contents


class BatchedValueError(TypeError):
    """Code has asked for the numbers of a value that has other numbers for each example."""

    def __init__(self, how: str = "its use as an array") -> None:
        super().__init__(how)

    def __str__(self) -> str:
        return (
            f"This value is batched by vmap, so it has no single array for {self.args[0]}. Compute "
            "on it with `functions` or NumPy's functions, and choose with np.where in place of "
            "`if`. To look at it or keep it, return it from the mapped function."
        )


class Batched:
    """The shape and dtype of one example. `stacked` has all of them, along its axis 0.

    `level` is the call of `vmap` that they belong to. Inside nested calls, `stacked` may be
    batched by an outer one in turn.
    """

    __slots__ = ("dtype", "level", "shape", "stacked")

    def __init__(self, level: Batching, stacked: Variable) -> None:
        self.level, self.stacked = level, stacked
        self.shape, self.dtype = stacked._array.shape[1:], stacked._array.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def device(self) -> Device:
        return self.stacked.device

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BatchedValueError

    def __reduce__(self) -> NoReturn:
        raise BatchedValueError("copying or pickling")


def is_batched(value: object) -> bool:
    """Tell whether this is a Variable with other numbers for each example of a `vmap`."""
    return type(getattr(value, "_array", None)) is Batched


def newest_level(values: Iterable[object]) -> Batching | None:
    """The innermost `vmap` that batches any of these Variables, or None if none is batched."""
    newest = None
    for value in values:
        array = getattr(value, "_array", None)
        if type(array) is Batched and (newest is None or array.level.serial > newest.serial):
            newest = array.level
    return newest


def underlying_array(value: Any) -> Array:
    """The real array behind a Variable, batched or not, to tell its device. An array is itself."""
    array: Contents = value._array if hasattr(type(value), "_node") else value
    while type(array) is Batched:
        array = array.stacked._array
    return array

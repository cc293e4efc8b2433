"""Views with freely chosen strides."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import any_input, as_integer, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.ops.arithmetic import Div
from chainer_lite.autograd.ops.shaping import Cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays import strides as kernels
from chainer_lite.kernels.arrays.strides import ViewGeometry


class MemoryAround(Op):
    def __init__(self, layout: ViewGeometry, length: int, offset: int | None) -> None:
        self.layout = layout
        self.length = length
        self.offset = offset

    def compute(self, x: Array) -> Array:
        return kernels.memory_around(x, self.layout, self.length, self.offset)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        """Elements of x that lie in one place, as after a broadcast, share its gradient."""
        layout, wide = self.layout, working_dtype(gy.dtype)
        ones = basic.full(layout.shape, 1, wide, get_device_from_array(gy))
        sharers = kernels.view(kernels.unview(ones, layout, self.length), layout)
        return (Cast(gy.dtype).of(Div().of(Cast(wide).of(View(layout).of(gy)), sharers)),)


class View(Op):
    def __init__(self, layout: ViewGeometry) -> None:
        self.layout = layout

    def compute(self, vector: Array) -> Array:
        return kernels.view(vector, self.layout)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Unview(self.layout, self.inputs[0].shape[0]).of(gy),)


class Unview(Op):
    def __init__(self, layout: ViewGeometry, length: int) -> None:
        self.layout = layout
        self.length = length

    def compute(self, values: Array) -> Array:
        return kernels.unview(values, self.layout, self.length)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (View(self.layout).of(gy),)


def as_strided(x: Operand, shape: Any, strides: Any, storage_offset: int | None = None) -> Variable:
    """A view of the memory that `x` lies in, whatever the shape and strides of `x` are.

    `strides` and `storage_offset` count elements, not bytes. The offset is from the start of the
    allocation, and by default that of `x`. A view that would leave the allocation raises. What it
    shows of memory that is no part of `x` counts as constant.
    """
    op = "as_strided"
    x = any_input(op, "x", x)
    shape, strides = as_integers(op, "shape", shape), as_integers(op, "strides", strides)
    if len(shape) != len(strides) or min(shape, default=0) < 0:
        raise InvalidType(
            f"{op}: there must be a stride for each axis, and no negative length "
            f"(shape: {shape}, strides: {strides})."
        )
    if 0 in shape:
        return reshape(x[None][:0], shape)
    source, _ = kernels.locate(x.array)
    follows_x = storage_offset is None
    offset = as_integer(op, "storage_offset", source.offset if follows_x else storage_offset)
    target = ViewGeometry(shape, strides, offset)

    # Only the stretch that the two cover takes part, since the allocation may be a whole dataset.
    start = min(source.span().start, target.span().start)
    length = max(source.span().stop, target.span().stop) - start
    memory = MemoryAround(source.moved(-start), length, None if follows_x else start).apply((x,))
    return View(target.moved(-start)).apply(memory)[0]

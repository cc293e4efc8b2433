"""Views with freely chosen strides."""

from __future__ import annotations

from typing import NoReturn

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.checks import any_input, as_integer, as_integers
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Op, Tangents, Wanted
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.ops.windows import Unview, View
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, ShapeLike
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.arrays import strides as kernels
from chainer_lite.kernels.arrays.strides import ViewGeometry


def _refuse_a_batch() -> NoReturn:
    raise InvalidType(
        "as_strided: a value that vmap has batched has no memory of its own to stride over. "
        "Index it with an integer array instead."
    )


class MemoryAround(Op):
    """A vector of the memory that x lies in. What is no part of x counts as constant."""

    layout: ViewGeometry  # of x within the vector
    length: int
    offset: int | None  # of the vector within the allocation, if it must be there

    vjp_takes_variables = True

    def compute(self, x: Array) -> Array:
        return kernels.memory_around(x, self.layout, self.length, self.offset)

    def shared_out(self, x: Variable) -> Variable:
        """Divide each element by how many lie in its place, as several do after a broadcast."""
        wide = working_dtype(x.dtype)
        ones = basic.full(self.layout.shape, 1, wide, x.device)
        sharers = kernels.view(kernels.unview(ones, self.layout, (self.length,)), self.layout)
        return cast(x, wide) / sharers

    def vjp(self, wanted: Wanted, gy: Variable) -> Gradients:
        return (cast(self.shared_out(View(self.layout).of(gy)), gy.dtype),)

    def jvp(self, tangents: Tangents) -> RuleResult:
        (t,) = tangents
        return cast(Unview(self.layout, (self.length,)).of(self.shared_out(t)), t.dtype)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        _refuse_a_batch()


def as_strided(
    x: Operand, shape: ShapeLike, strides: ShapeLike, storage_offset: int | None = None
) -> Variable:
    """A view of the memory that `x` lies in, whatever the shape and strides of `x` are.

    `strides` and `storage_offset` count elements, not bytes. The offset is from the start of the
    allocation, and by default that of `x`. A view that would leave the allocation raises. What it
    shows of memory that is no part of `x` counts as constant. `vmap` cannot map over `x`.
    """
    op = "as_strided"
    x = any_input(op, "x", x)
    if is_batched(x):
        _refuse_a_batch()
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

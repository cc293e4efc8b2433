"""The variance and the standard deviation."""

from __future__ import annotations

import math

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.checks import as_axes, inexact_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.averaging import Sum, reduced_shape
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.backends.dtypes import is_complex, real_dtype, working_dtype
from chainer_lite.functions.linalg.norms import Norm, side_by_side
from chainer_lite.functions.math.exponential import square
from chainer_lite.functions.operands import as_number
from chainer_lite.kernels.reductions import reduction


class Center(LinearOp):
    """Subtracts the mean. It is its own adjoint."""

    axes: Shape

    makes_new_gradients = True
    batch = along_shifted_axes

    def compute(self, x: Array) -> Array:
        return reduction.center(x, self.axes)

    def vjp(self, wanted: Wanted, gy: Operand) -> Gradients:
        return (Center(self.axes).of(gy),)


def _deviations(
    op: str, x: Variable, axis: Axes | None, ddof: float
) -> tuple[Variable, Shape, float]:
    """The deviations from the mean in the working dtype, the axes, and the degrees of freedom.

    Complex deviations have their parts along a further axis.
    """
    axes = tuple(sorted(as_axes(op, axis, x.ndim)))
    count = math.prod([x.shape[at] for at in axes])
    freedom = count - as_number(op, "ddof", ddof)
    if not freedom > 0:
        raise InvalidType(
            f"{op}: there must be more than ddof={ddof} elements, but there are {count} "
            f"(x: {x.shape}, axis: {axis})."
        )
    wide = cast(x, working_dtype(x.dtype))
    if is_complex(x.dtype):
        return Center(axes).of(side_by_side(wide)), (*axes, x.ndim), freedom
    return Center(axes).of(wide), axes, freedom


def _shaped(y: Variable, x: Variable, axes: Shape, keepdims: bool) -> Variable:
    shape = reduced_shape(x.shape, tuple([at for at in axes if at < x.ndim]), keepdims)
    return cast(y if y.shape == shape else reshape(y, shape), real_dtype(x.dtype))


def var(
    x: Operand, axis: Axes | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable:
    """The variance over an axis, a tuple of axes, or by default all.

    The n squared distances from the mean are summed and divided by `n - ddof`, which must be
    positive.
    """
    x = in_float32(inexact_input("var", "x", x))
    deviations, axes, freedom = _deviations("var", x, axis, ddof)
    return _shaped(Sum(axes, keepdims).of(square(deviations)) / freedom, x, axes, keepdims)


def std(
    x: Operand, axis: Axes | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable:
    """The square root of `var`. Where the elements are all equal, its gradient is 0."""
    x = in_float32(inexact_input("std", "x", x))
    deviations, axes, freedom = _deviations("std", x, axis, ddof)
    return _shaped(Norm(axes).of(deviations) / math.sqrt(freedom), x, axes, keepdims)

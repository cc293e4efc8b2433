"""The variance and the standard deviation."""

from __future__ import annotations

import math

from chainer_lite.autograd.batching.rules import along_shifted_axes
from chainer_lite.autograd.checks import as_axes, float_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import Gradients, Wanted
from chainer_lite.autograd.ops.averaging import Sum, reduced_shape
from chainer_lite.autograd.ops.shaping import cast, reshape
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Axes, Shape
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.functions.linalg.norms import Norm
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
    """The deviations from the mean in the working dtype, the axes, and the degrees of freedom."""
    axes = tuple(sorted(as_axes(op, axis, x.ndim)))
    count = math.prod([x.shape[at] for at in axes])
    freedom = count - as_number(op, "ddof", ddof)
    if not freedom > 0:
        raise InvalidType(
            f"{op}: there must be more than ddof={ddof} elements, but there are {count} "
            f"(x: {x.shape}, axis: {axis})."
        )
    return Center(axes).apply((cast(x, working_dtype(x.dtype)),))[0], axes, freedom


def var(
    x: Operand, axis: Axes | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable:
    """The variance over an axis, a tuple of axes, or by default all.

    The n squared deviations from the mean are summed and divided by `n - ddof`, which must be
    positive.
    """
    x = float_input("var", "x", x)
    deviations, axes, freedom = _deviations("var", x, axis, ddof)
    return cast(Sum(axes, keepdims).apply((square(deviations),))[0] / freedom, x.dtype)


def std(
    x: Operand, axis: Axes | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Variable:
    """The square root of `var`. Where the elements are all equal, its gradient is 0."""
    x = float_input("std", "x", x)
    deviations, axes, freedom = _deviations("std", x, axis, ddof)
    y = Norm(axes).apply((deviations,))[0] / math.sqrt(freedom)
    return cast(reshape(y, reduced_shape(x.shape, axes, keepdims)), x.dtype)

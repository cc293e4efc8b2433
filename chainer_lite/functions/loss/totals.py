"""What the small losses share: their checks, and summing without overflow in 16-bit floats."""

from __future__ import annotations

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.checks import dtype_mismatch, integer_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Shape
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.backends.promotion import result_dtype
from chainer_lite.configuration import current_settings
from chainer_lite.functions.operands import matching_inputs


def alike_inputs(op: str, **operands: Operand) -> tuple[Variable, ...]:
    """Floats of one dtype and shape. Broadcasting (n, 1) against (n,) would hide a mistake."""
    inputs = matching_inputs(op, **operands)
    if current_settings().autocast:
        inputs = tuple(map(in_float32, inputs))
    (first, prediction), *targets = zip(operands, inputs, strict=True)
    for name, target in targets:
        if target.dtype != prediction.dtype:
            raise dtype_mismatch(op, name, target.dtype, first, prediction.dtype)
    return inputs


def example_labels(op: str, name: str, value: Operand, x: Variable) -> Variable:
    """An integer for each row of x."""
    t = integer_input(op, name, value)
    if t.shape != x.shape[:1]:
        raise InvalidType(
            f"{op}: {name} must have one label for each of the {len(x)} examples, "
            f"but has shape {t.shape}."
        )
    return t


def widened(*inputs: Variable) -> tuple[Variable, ...]:
    dtype = working_dtype(inputs[0].dtype)
    return inputs if dtype == inputs[0].dtype else tuple([cast(x, dtype) for x in inputs])


class DividedSum(Sum):
    """A sum divided by `count`, or by 1 if that is 0."""

    count: int

    def divisor(self, shape: Shape) -> int:
        return max(self.count, 1)


def total(losses: Variable, dtype: DType, count: int = 1, axis: int | None = None) -> Variable:
    """The sum over one axis or all, divided by `count`, in `dtype`. The mean of nothing is 0."""
    axes = tuple(range(losses.ndim)) if axis is None else (axis,)
    return cast(DividedSum(axes, False, count).apply((losses,))[0], result_dtype(dtype))

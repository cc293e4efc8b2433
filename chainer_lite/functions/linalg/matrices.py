"""Checks and small pieces for functions of stacks of matrices."""

from __future__ import annotations

from chainer_lite.autograd.autocasting import in_float32
from chainer_lite.autograd.batching.rules import as_a_stack, moved
from chainer_lite.autograd.checks import inexact_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.op import Op
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.complex_parts import conj, real
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.dtypes import DType, is_complex, working_dtype


class MatrixOp(Op):
    """An op on each matrix of a stack. Its `vjp` gets Variables, and is written with operators."""

    vjp_takes_variables = True
    batch = as_a_stack


def stack_input(op: str, value: Operand, square: bool) -> Variable:
    a = in_float32(inexact_input(op, "a", value))
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        layout = "(..., n, n)" if square else "(..., m, n)"
        raise InvalidType(f"{op}: a must have shape {layout}, but has shape {a.shape}.")
    return a


def apply_to_stack(node: Op, a: Variable) -> list[Variable]:
    """All the outputs of an op that is applied in the working dtype."""
    outputs = node.apply((cast(a, working_dtype(a.dtype)),))
    return [y if is_complex(a.dtype) else cast(y, a.dtype) for y in outputs]


def projected(x: Variable, dtype: DType) -> Variable:
    """A gradient or tangent in the dtype of its value. A real value takes the real part."""
    return cast(x if is_complex(dtype) else real(x), dtype)


def transposed(a: Variable) -> Variable:
    return moved(a, -1, -2)


def adjoint(a: Variable) -> Variable:
    return conj(transposed(a))


def hermitian_part(a: Variable) -> Variable:
    return (a + adjoint(a)) * 0.5


def inner_product(a: Variable, b: Variable) -> Variable:
    """The sum of `a * b` over each matrix."""
    return Sum((a.ndim - 2, a.ndim - 1), keepdims=False).of(a * b)

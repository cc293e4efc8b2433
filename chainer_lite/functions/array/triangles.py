"""The lower and upper triangles of matrices."""

from __future__ import annotations

from chainer_lite.autograd.checks import any_input, as_integer
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import broadcast_to
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.functions.linalg.linear_algebra import Triangle


def _triangle(op: str, x: Operand, k: int, lower: bool) -> Variable:
    x, k = any_input(op, "x", x), as_integer(op, "k", k)
    if x.ndim == 0:
        raise InvalidType(f"{op}: x must have shape (..., rows, columns), but has shape ().")
    x = broadcast_to(x, x.shape * 2) if x.ndim == 1 else x
    return Triangle(lower, offset=k).apply((x,))[0]


def tril(x: Operand, k: int = 0) -> Variable:
    """Each matrix of `x`, (..., rows, columns), with zeros above diagonal k.

    Diagonal 1 is just above the main one. A vector stands for each row of a square matrix.
    """
    return _triangle("tril", x, k, lower=True)


def triu(x: Operand, k: int = 0) -> Variable:
    """Like `tril`, with zeros below diagonal k."""
    return _triangle("triu", x, k, lower=False)

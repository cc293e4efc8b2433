"""Sums of products over shared axes. Each becomes matrix products, of two operands at a time."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from chainer_lite.autograd.autocasting import in_float32, in_half
from chainer_lite.autograd.checks import as_axes, inexact_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.averaging import Sum
from chainer_lite.autograd.ops.indexing import GetItem
from chainer_lite.autograd.ops.products import MatMul, checked_matmul
from chainer_lite.autograd.ops.shaping import Identity, Reshape, Transpose, cast
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Axes, Shape
from chainer_lite.backends.dtypes import DType, working_dtype
from chainer_lite.backends.promotion import common_dtype
from chainer_lite.functions.linalg import subscripts
from chainer_lite.functions.linalg.subscripts import Labels


def _reshaped(x: Variable, shape: Shape) -> Variable:
    return x if x.shape == shape else Reshape(shape).apply((x,))[0]


class _Factor(NamedTuple):
    """An operand with a label on each axis."""

    x: Variable
    labels: Labels

    def lengths(self, labels: Sequence[str]) -> Shape:
        return tuple([self.x.shape[self.labels.index(label)] for label in labels])

    def transposed(self, order: Shape) -> Variable:
        return self.x if order == tuple(range(len(order))) else Transpose(order).apply((self.x,))[0]

    def ordered(self, labels: Sequence[str]) -> Variable:
        return self.transposed(tuple(map(self.labels.index, labels)))

    def matrices(self, stack: list[str], rows: list[str], columns: list[str]) -> Variable:
        sizes = (math.prod(self.lengths(rows)), math.prod(self.lengths(columns)))
        return _reshaped(self.ordered(stack + rows + columns), self.lengths(stack) + sizes)

    def on_diagonals(self) -> _Factor:
        """Keep the elements at which axes with the same label have the same index."""
        for label in self.labels:
            if (count := self.labels.count(label)) > 1:
                order = sorted(range(self.x.ndim), key=lambda axis: self.labels[axis] == label)
                x, (length,) = self.transposed(tuple(order)), self.lengths([label])
                x = _reshaped(x, (*x.shape[:-count], length**count))
                step = sum(length**power for power in range(count))
                (x,) = GetItem((..., slice(None, None, step))).apply((x,))
                others = [other for other in self.labels if other != label]
                return _Factor(x, (*others, label)).on_diagonals()
        return self

    def summed_to(self, needed: Collection[str]) -> _Factor:
        axes = tuple([axis for axis, label in enumerate(self.labels) if label not in needed])
        if not axes:
            return self
        kept = tuple([label for label in self.labels if label in needed])
        return _Factor(Sum(axes, keepdims=False).apply((self.x,))[0], kept)


def _multiply(a: _Factor, b: _Factor, needed: Collection[str]) -> _Factor:
    """The product of two factors, summed over the labels that they share and nothing needs."""
    larger = a if a.x.size >= b.x.size else b  # its order may save it from being copied
    shared = [label for label in larger.labels if label in a.labels and label in b.labels]
    stack = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in a.labels if label not in shared]
    columns = [label for label in b.labels if label not in shared]
    left, right = a.matrices(stack, rows, inner), b.matrices(stack, inner, columns)
    y = MatMul().apply((left, right))[0] if inner or rows or columns else left * right
    y = _reshaped(y, a.lengths(stack + rows) + b.lengths(columns))
    return _Factor(y, (*stack, *rows, *columns))


def _needed(factors: list[_Factor], result: Labels, besides: Collection[int]) -> set[str]:
    return set(result).union(*[f.labels for i, f in enumerate(factors) if i not in besides])


def _cheapest_pair(factors: list[_Factor], result: Labels) -> tuple[int, int]:
    """The pair whose product adds least to the memory in use; then, the least work."""
    lengths = {k: n for f in factors for k, n in zip(f.labels, f.x.shape, strict=True)}

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        a, b = factors[pair[0]], factors[pair[1]]
        labels = {*a.labels, *b.labels}
        size = math.prod(lengths[label] for label in labels & _needed(factors, result, pair))
        return size - a.x.size - b.x.size, math.prod(map(lengths.__getitem__, labels))

    return min(itertools.combinations(range(len(factors)), 2), key=cost)


def contract(xs: Sequence[Variable], labels: Sequence[Labels], result: Labels) -> Variable:
    """Multiply the operands and sum over the labels that the result lacks. Nothing is checked."""
    dtype: DType = functools.reduce(common_dtype, [x.dtype for x in xs])
    is_one_product = len(xs) == 2 and {*labels[0]} ^ {*labels[1]} <= {*result}
    wide = dtype if is_one_product else working_dtype(dtype)  # no 16-bit value between two steps
    factors = [
        _Factor(cast(x, wide), own).on_diagonals() for x, own in zip(xs, labels, strict=True)
    ]
    factors = [f.summed_to(_needed(factors, result, [i])) for i, f in enumerate(factors)]
    while len(factors) > 1:
        i, j = _cheapest_pair(factors, result) if len(factors) > 2 else (0, 1)
        factors[i] = _multiply(factors[i], factors[j], _needed(factors, result, (i, j)))
        del factors[j]
    y = cast(factors[0].ordered(result), dtype)
    return Identity().apply((y,))[0] if y is xs[0] else y


def einsum(*operands: Any) -> Variable:
    """Einstein summation: `einsum('ij,jk->ik', a, b)`, or `einsum(a, [0, 1], b, [1, 2], [0, 2])`.

    The notation is NumPy's, but nothing broadcasts: axes with one label have one length, and '...'
    is the same axes wherever it stands. Operands are multiplied in an order that saves memory.

    ```python
    a, b = np.ones((5, 2, 3), "f"), np.ones((5, 3, 4), "f")
    assert F.einsum("bij,bjk->bik", a, b).shape == (5, 2, 4)
    ```
    """
    text, arrays = subscripts.text_and_operands(operands)
    xs = [inexact_input("einsum", f"operand {index}", x) for index, x in enumerate(arrays)]
    labels, result = subscripts.parse(text, tuple([x.shape for x in xs]))
    return contract(in_half(*xs) if len(xs) > 1 else [in_float32(xs[0])], labels, result)


def _paired_axes(a: Variable, b: Variable, axes: Any) -> tuple[Shape, Shape]:
    if isinstance(axes, numbers.Integral):
        count = int(axes)
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise InvalidType(
                f"tensordot: there are not {count} axes to sum over (a: {a.shape}, b: {b.shape})."
            )
        return tuple(range(a.ndim - count, a.ndim)), tuple(range(count))
    try:
        of_a, of_b = axes
    except (TypeError, ValueError):
        raise InvalidType(
            f"tensordot: axes must be an integer or a pair of sequences, but is {axes!r}."
        ) from None
    return as_axes("tensordot", of_a, a.ndim), as_axes("tensordot", of_b, b.ndim)


def tensordot(a: Operand, b: Operand, axes: int | Sequence[Axes] = 2) -> Variable:
    """Sum the products of a and b over pairs of axes. The other axes of a, then of b, remain.

    `axes` is a count, for the last axes of a and the first of b, or a sequence of axes for each.
    """
    a, b = inexact_input("tensordot", "a", a), inexact_input("tensordot", "b", b)
    of_a, of_b = _paired_axes(a, b, axes)
    if [a.shape[axis] for axis in of_a] != [b.shape[axis] for axis in of_b]:
        raise InvalidType(
            f"tensordot: axes {of_a} of a must have the lengths of axes {of_b} of b "
            f"(a: {a.shape}, b: {b.shape})."
        )
    left = tuple([f"a{axis}" for axis in range(a.ndim)])
    partners = dict(zip(of_b, of_a, strict=True))
    right = tuple([left[partners[i]] if i in partners else f"b{i}" for i in range(b.ndim)])
    result = tuple([label for label in left + right if (label in left) != (label in right)])
    return contract(in_half(a, b), (left, right), result)


def matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """`a @ b`, by NumPy's rules for vectors and stacks of matrices.

    `transa` and `transb` swap the last two axes of an operand first, without a copy.
    """
    return checked_matmul("matmul", a, b, transa, transb)


def batch_matmul(a: Operand, b: Operand, transa: bool = False, transb: bool = False) -> Variable:
    """`matmul` of (batch, rows, columns) arrays, where (batch, n) counts as (batch, n, 1)."""
    a, b = inexact_input("batch_matmul", "a", a), inexact_input("batch_matmul", "b", b)
    if not {a.ndim, b.ndim} <= {2, 3}:
        raise InvalidType(
            f"batch_matmul: a and b must have 2 or 3 axes (a: {a.shape}, b: {b.shape})."
        )
    a, b = (_reshaped(x, (*x.shape, 1)[:3]) for x in (a, b))
    return checked_matmul("batch_matmul", a, b, transa, transb)

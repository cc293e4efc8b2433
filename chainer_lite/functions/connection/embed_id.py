"""Looking up rows of a table."""

from __future__ import annotations

from chainer_lite.autograd.checks import as_ignore_label, check_ndim, float_input, integer_input
from chainer_lite.autograd.gradient_forms import RowSparse
from chainer_lite.autograd.op import Gradients, Op, Wanted
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.sparse.rows import take_rows


class EmbedIDFunction(Op):
    _retained_inputs = (0,)
    makes_new_gradients = True

    def __init__(self, ignore_label: int | None) -> None:
        self.ignore_label = ignore_label

    def compute(self, ids: Array, W: Array) -> Array:
        return take_rows(W, ids, self.ignore_label)

    def vjp(self, wanted: Wanted, gy: Operand, ids: Operand) -> Gradients:
        shape = self.inputs[1].shape
        if 1 not in wanted:
            return None, None
        if isinstance(gy, Variable):
            return None, AddRows(shape, self.ignore_label).of(gy, ids)
        return None, RowSparse(shape, ids, gy, self.ignore_label)


class AddRows(Op):
    """The adjoint of the look-up: a table of zeros, with each row added at its id."""

    _retained_inputs = (1,)

    def __init__(self, shape: Shape, ignore_label: int | None) -> None:
        self.shape = shape
        self.ignore_label = ignore_label

    def compute(self, rows: Array, ids: Array) -> Array:
        return RowSparse(self.shape, ids, rows, self.ignore_label).dense()

    def vjp(self, wanted: Wanted, gW: Operand, ids: Operand) -> Gradients:
        return EmbedIDFunction(self.ignore_label).of(ids, gW), None


def embed_id(x: Operand, W: Operand, ignore_label: int | None = None) -> Variable:
    """`W[x]`: the row of W, (vocabulary, size), for each integer id in x.

    The id `ignore_label` gives zeros. Any other id out of range raises, or gives NaN on a GPU.
    The gradient of W holds only the rows that were used, until something needs all of it.
    """
    x, W = integer_input("embed_id", "x", x), float_input("embed_id", "W", W)
    check_ndim("embed_id", "W", W, 2, "(vocabulary, size)")
    return EmbedIDFunction(as_ignore_label("embed_id", ignore_label)).apply((x, W))[0]

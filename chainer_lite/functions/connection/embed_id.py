"""Looking up rows of a table."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.batching.rules import all_batched, folded, unfolded
from chainer_lite.autograd.checks import as_ignore_label, check_ndim, float_input, integer_input
from chainer_lite.autograd.function_node import RuleResult
from chainer_lite.autograd.gradient_forms import RowSparse
from chainer_lite.autograd.linear import LinearOp
from chainer_lite.autograd.op import BatchAxes, Gradients, Inputs, Wanted
from chainer_lite.autograd.variable import Operand, Variable, new_variable
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.kernels.sparse.rows import stacked_ids, take_rows


def ids_into_folded(ids: Variable, count: int, ignored: int | None) -> Variable:
    """Each example's ids into its own `count` rows, as ids into the folded rows. -1 is ignored."""
    joint = without_gradient(stacked_ids, ids, ids.ndim - 1, count, ignored, lift=stackwise)
    return joint if isinstance(joint, Variable) else new_variable(joint, False)


class EmbedIDFunction(LinearOp):
    ignore_label: int | None

    _retained_inputs = (0,)
    makes_new_gradients = True

    def compute(self, ids: Array, W: Array) -> Array:
        return take_rows(W, ids, self.ignore_label)

    def vjp(self, wanted: Wanted, gy: Operand, ids: Any) -> Gradients:
        shape = self.inputs[1].shape
        if 1 not in wanted:
            return None, None
        if isinstance(gy, Variable):
            return None, AddRows(shape, self.ignore_label).of(gy, ids)
        return None, RowSparse(shape, ids, gy, self.ignore_label)

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        if axes[1] is None:
            return self.fresh().apply(inputs)
        ids, W = all_batched(inputs, axes)
        ids = ids_into_folded(ids, W.shape[1], self.ignore_label)
        return EmbedIDFunction(-1).of(ids, folded(W))


class AddRows(LinearOp):
    """The adjoint of the look-up: a table of zeros, with each row added at its id."""

    shape: Shape
    ignore_label: int | None

    _retained_inputs = (1,)

    def compute(self, rows: Array, ids: Array) -> Array:
        return RowSparse(self.shape, ids, rows, self.ignore_label).dense()

    def vjp(self, wanted: Wanted, gW: Operand, ids: Operand) -> Gradients:
        return EmbedIDFunction(self.ignore_label).of(ids, gW), None

    def batch(self, inputs: Inputs, axes: BatchAxes) -> RuleResult:
        (rows, ids), (count, width) = all_batched(inputs, axes), self.shape
        ids = ids_into_folded(ids, count, self.ignore_label)
        return unfolded(AddRows((len(ids) * count, width), -1).of(rows, ids), (len(ids), count))


def embed_id(x: Operand, W: Operand, ignore_label: int | None = None) -> Variable:
    """`W[x]`: the row of W, (vocabulary, size), for each integer id in x.

    The id `ignore_label` gives zeros. Any other id out of range raises, or gives NaN on a GPU.
    The gradient of W holds only the rows that were used, until something needs all of it.

    ```python
    W = np.arange(6, dtype=np.float32).reshape(3, 2)
    assert F.embed_id(np.array([2, -1]), W, ignore_label=-1).array.tolist() == [[4, 5], [0, 0]]
    ```
    """
    x, W = integer_input("embed_id", "x", x), float_input("embed_id", "W", W)
    check_ndim("embed_id", "W", W, 2, "(vocabulary, size)")
    return EmbedIDFunction(as_ignore_label("embed_id", ignore_label)).apply((x, W))[0]

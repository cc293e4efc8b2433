"""A softmax as a path of binary choices (Morin and Bengio 2005)."""

from __future__ import annotations

import heapq
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from chainer_lite.autograd.batching.constants import stackwise, without_gradient
from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import check_same_dtype, kind_of
from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.dtypes import working_dtype
from chainer_lite.backends.resident import DeviceResidentsVisitor
from chainer_lite.functions.loss.sampled import logistic_losses, scored_inputs
from chainer_lite.functions.loss.totals import total
from chainer_lite.initializers.random import Uniform
from chainer_lite.kernels.losses.vocabulary import NO_EDGE, NO_LEAF, tree_entries
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter

_OP = "BinaryHierarchicalSoftmax"


def _number_nodes(tree: Any) -> tuple[Array, Array, int]:
    """The edges into the leaves and the nodes, and the depth, as `tree_entries` takes them."""
    leaves: dict[int, int] = {}
    node_edges: list[int] = []
    depth = 0
    pending = [(tree, NO_EDGE, 0)]  # a stack, because a tree may be deeper than Python recurses
    while pending:
        part, edge, level = pending.pop()
        if isinstance(part, tuple | list):
            if len(part) != 2:
                raise ValueError(f"{_OP}: a node must have two children, but one has {len(part)}.")
            left = 2 * len(node_edges)
            node_edges.append(edge)
            pending += [(part[1], left + 1, level + 1), (part[0], left, level + 1)]
        elif not isinstance(part, numbers.Integral):
            raise TypeError(f"{_OP}: a leaf must be an integer label, but one is {part!r}.")
        elif int(part) < 0 or int(part) in leaves:
            raise ValueError(f"{_OP}: leaf {part} is negative, or is in the tree twice.")
        else:
            leaves[int(part)], depth = edge, max(depth, level)
    leaf_edges = np.full(max(leaves) + 1, NO_LEAF, np.int64)
    leaf_edges[list(leaves)] = list(leaves.values())
    # A lone leaf still needs one level, in which a GPU can show a wrong label.
    return leaf_edges, np.array([*node_edges, NO_EDGE], np.int64), max(depth, 1)


class BinaryHierarchicalSoftmax(Link):
    """A word's probability is that of the turns that lead to it in a tree, such as `((0, 1), 2)`.

    At node i the way goes left with probability `sigmoid(x @ W[i])`. W has a row for each node: a
    parent comes first, then its left subtree, then its right. It starts uniform between -1 and 1,
    and its gradient holds only the rows that were used.
    """

    def __init__(self, in_size: int, tree: Any, dtype: DTypeLike | None = None) -> None:
        super().__init__()
        self._leaf_edges, self._node_edges, self._depth = _number_nodes(tree)
        with self.init_scope():
            self.W = Parameter(Uniform(1, dtype), (len(self._node_edges) - 1, in_size))

    @staticmethod
    def create_huffman_tree(word_counts: Mapping[Any, float]) -> Any:
        """The tree with the shortest mean path, for a dict from each word to its count.

        The rarer child is the left one. At a tie it is the one whose first word comes earlier in
        the dict.
        """
        if not hasattr(word_counts, "items"):
            raise TypeError(
                f"create_huffman_tree: word_counts is {kind_of(word_counts)}, but must be "
                "a dict. For a list, pass `dict(enumerate(counts))`."
            )
        # As Python numbers, because the sums could overflow a small NumPy integer.
        heap: list[tuple[Any, int, Any]] = [
            (count.item() if isinstance(count, np.generic) else count, position, word)
            for position, (word, count) in enumerate(word_counts.items())
        ]
        if not heap:
            raise ValueError("create_huffman_tree: word_counts is empty.")
        heapq.heapify(heap)
        while len(heap) > 1:
            counts, positions, children = zip(heapq.heappop(heap), heapq.heappop(heap), strict=True)
            heapq.heappush(heap, (sum(counts), min(positions), children))
        return heap[0][2]

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        super().device_resident_accept(visitor)
        self._leaf_edges = visitor.visit_array(self._leaf_edges)
        self._node_edges = visitor.visit_array(self._node_edges)

    def forward(self, x: Operand, t: Operand) -> Variable:
        """The sum of `-log p(t)` over x, (batch, in_size).

        The label -1 counts for nothing. Any other that is no leaf raises, or gives NaN on a GPU.
        """
        x, t, W = scored_inputs(_OP, x, t, self.W)
        check_same_dtype(_OP, x=x, W=W)
        with device_context(_OP, (x, t, W, self._leaf_edges)):
            tree = (self._leaf_edges, self._node_edges, self._depth)
            examples, nodes, signs = without_gradient(
                tree_entries, _OP, t, *tree, working_dtype(x.dtype), lift=stackwise
            )
        return total(logistic_losses(x, W, examples, nodes, signs), x.dtype)

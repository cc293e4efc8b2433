"""Cutting the scores, (batch, heads, queries, keys), into blocks of whole rows.

A block's softmax needs nothing from other blocks, and its products are large enough for BLAS.
A *group* is the adjacent heads of q that share one head of k and v. A block has whole groups, and
its products take all the queries of a group as the rows of one matrix.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from chainer_lite.backends.arrays import Array, Shape, is_gpu_array
from chainer_lite.kernels.common.loops import stretches
from chainer_lite.kernels.cpu.memrefs import MemRef

# A CPU wants a block in its cache. A GPU wants few launches.
SCORES_ON_CPU = 1 << 17
SCORES_ON_GPU = 1 << 25
# With fewer queries a product would wait for memory, so long rows make blocks larger instead.
MIN_QUERIES = 128

_Sliceable = TypeVar("_Sliceable", Array, MemRef)
Operands = tuple[Array, Array, Array, Array | None]  # q, k, v and the mask


class Settings(NamedTuple):
    is_causal: bool
    scale: float
    dropout_ratio: float


class Block(NamedTuple):
    number: int
    queries: tuple[slice, slice, slice]  # an index of q, and of the result
    keys: tuple[slice, slice, slice]  # an index of k and v
    last_key: int | None  # the last that its first query may see, if attention is causal

    def grouped(self, x: Array | MemRef) -> Shape:
        """The shape of an array with a row for each query, as one matrix for each group."""
        (batch, heads, queries, width), groups = x.shape, self.keys[1].stop - self.keys[1].start
        return batch, groups, heads // groups * queries, width

    def of_scores(self, array: _Sliceable) -> _Sliceable:
        """The block's part of an array with four axes that broadcasts to the scores."""
        parts = zip((*self.queries, self.keys[2]), array.shape, strict=True)
        return array[tuple([slice(None) if length == 1 else part for part, length in parts])]


def blocks(q: Array | MemRef, k: Array | MemRef, is_causal: bool) -> Iterator[Block]:
    """Blocks that cover every score that counts. Most keys in the future are left out."""
    (batch, heads, queries, _), (groups, keys) = q.shape, k.shape[1:3]
    if 0 in (batch, heads, queries, keys):
        return
    sharing = heads // groups
    rows = (SCORES_ON_GPU if is_gpu_array(q) else SCORES_ON_CPU) // (keys * sharing)
    # Causal blocks spread over heads first, since fewer queries leave out more of the future.
    height = max(rows // (batch * groups) if is_causal else rows, -(-MIN_QUERIES // sharing))
    height = min(height, queries)
    matrices = max(rows // height, 1)
    places = itertools.product(
        stretches(batch, max(matrices // groups, 1)),
        stretches(groups, matrices),
        stretches(queries, height),
    )
    past = keys - queries
    for number, (examples, some_groups, some_queries) in enumerate(places):
        seen = past + some_queries.stop if is_causal else keys
        some_heads = slice(some_groups.start * sharing, some_groups.stop * sharing)
        if seen > 0:
            yield Block(
                number,
                (examples, some_heads, some_queries),
                (examples, some_groups, slice(0, seen)),
                past + some_queries.start if is_causal else None,
            )


def are_whole(parts: list[Block], q: Array | MemRef) -> bool:
    """Tell whether each block has all queries and keys of its heads, so results need no zeros."""
    return bool(parts) and parts[0].queries[2] == slice(0, q.shape[2])

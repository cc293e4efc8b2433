"""Which few rows of a large vocabulary each example is scored against.

The choices are entries for `kernels.sparse`: `examples` and `ids`, both (batch, choices). They are
padding for the ignored label. On a GPU, a label that is out of range gives an id that is too large.
Any axes in front of the batch axis are a stack.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module, is_array
from chainer_lite.backends.devices import get_device_from_array
from chainer_lite.backends.dtypes import DType
from chainer_lite.kernels.common.checks import check_ids, may_read
from chainer_lite.kernels.registry import OPAQUE, PURE, kernel

IGNORED = -1


def _examples(ids: Array) -> Array:
    xp = array_module(ids)
    return xp.broadcast_to(xp.arange(ids.shape[-2], dtype=np.int64)[:, None], ids.shape).copy()


# Sampled words


@kernel(OPAQUE, "numpy cupy", sized_by_data="never")
def draw_samples(op: str, sampler: Callable[[Shape], Array], t: Array, count: int) -> Array:
    """The labels, each followed by `count` of the sampler's ids. A replay draws anew."""
    shape, device = (t.size, count + 1), get_device_from_array(t)
    drawn = sampler(shape)
    if not is_array(drawn) or drawn.dtype.kind not in "iu" or drawn.shape != shape:
        got = f"{drawn.dtype} {drawn.shape}" if is_array(drawn) else f"a {type(drawn).__name__}"
        raise ValueError(f"{op}: the sampler must return integers of shape {shape}, not {got}.")
    if not device.is_array_supported(drawn):
        raise ValueError(
            f"{op}: the sampler returned an array on {get_device_from_array(drawn)}, but t is on "
            f"{device}. Move the sampler with `to_device`."
        )
    holds_labels = drawn.dtype.kind == "i" and drawn.itemsize >= 4
    samples = drawn.astype(drawn.dtype if holds_labels else np.int64)
    samples[:, 0] = t.ravel()
    return samples.reshape(*t.shape, count + 1)


@kernel(PURE, "numpy cupy", may_raise=True)
def sampled_entries(op: str, t: Array, negatives: Array, vocabulary: int) -> tuple[Array, Array]:
    """Each example's label, and then its negative samples."""
    xp = array_module(t)
    check_ids(op, "label", t, vocabulary, IGNORED)
    ids = xp.empty((*t.shape, negatives.shape[-1] + 1), np.int64)
    ids[..., 0], ids[..., 1:] = t, negatives
    is_ignored = ids[..., :1] == IGNORED
    if may_read(t):
        check_ids(op, "sample", xp.where(is_ignored, 0, ids), vocabulary, None)
    return _examples(ids), xp.where(is_ignored, -1, xp.where(ids < 0, vocabulary, ids))


@kernel(PURE, "numpy cupy")
def sample_signs(ids: Array, dtype: DType) -> Array:
    """1 for a label, -1 for a negative sample, and 0 for padding."""
    signs = (ids >= 0).astype(dtype)
    signs[..., 1:] *= -1
    return signs


@kernel(PURE, "numpy cupy")
def strongest_negative(scores: Array) -> Array:
    """1 at the first largest score of each row after its label's, and 0 elsewhere."""
    xp, width = array_module(scores), scores.shape[-1]
    if width == 1 or scores.size == 0:
        return xp.zeros_like(scores)
    strongest = scores[..., 1:].argmax(-1)
    return (xp.arange(-1, width - 1) == strongest[..., None]).astype(scores.dtype)


# Paths in a binary tree. An edge is `2 * node` to a node's left child, and one more to its right.

NO_EDGE = -1  # above the root
NO_LEAF = -2  # for a label that the tree lacks


def _edges_on_numpy(t: Array, leaf_edges: Array, node_edges: Array, depth: int) -> Array:
    edge = np.where(t == IGNORED, NO_EDGE, leaf_edges.take(t.astype(np.int64), mode="clip"))
    edges = np.empty((*t.shape, depth), np.int64)
    for level in range(depth):
        edges[..., level] = edge
        edge = node_edges[edge >> 1]  # NO_EDGE finds the last element, which is NO_EDGE too
    return edges


def _edges_on_cupy(t: Array, leaf_edges: Array, node_edges: Array, depth: int) -> Array:
    edges = array_module(t).empty((*t.shape, depth), np.int64)
    return cuda.elementwise(
        "int64 t, raw int64 leaf_edges, raw int64 node_edges, int64 labels, int64 nodes, "
        "int64 depth",
        "raw int64 edges",
        f"""
        long long edge = 0 <= t && t < labels ? leaf_edges[t] : {NO_LEAF};
        if (edge == {NO_LEAF}) edge = t == {IGNORED} ? {NO_EDGE} : 2 * nodes;
        for (long long level = 0; level < depth; ++level) {{
            edges[i * depth + level] = edge;
            if (edge >= 0) edge = node_edges[edge / 2];
        }}
        """,
        "tree_paths",
    )(
        t.astype(np.int64),
        leaf_edges,
        node_edges,
        len(leaf_edges),
        len(node_edges) - 1,
        depth,
        edges,
    )


@kernel(PURE, "numpy cupy", may_raise=True)
def tree_entries(
    op: str, t: Array, leaf_edges: Array, node_edges: Array, depth: int, dtype: DType
) -> tuple[Array, Array, Array]:
    """The nodes above each label, and signs: 1 to go left, -1 to go right, and 0 for padding.

    `leaf_edges` and `node_edges` give the edge into each label and each node. The latter has one
    more element, NO_EDGE.
    """
    xp = array_module(t)
    check_ids(op, "label", t, len(leaf_edges), IGNORED)
    if may_read(t):
        labels = t[t != IGNORED]
        if (missing := labels[leaf_edges[labels] == NO_LEAF]).size:
            raise ValueError(f"{op}: label {int(missing[0])} is not a leaf of the tree.")
    if not isinstance(t, np.ndarray):
        edges = _edges_on_cupy(t, leaf_edges, node_edges, depth)
    else:
        edges = _edges_on_numpy(t, leaf_edges, node_edges, depth)
    signs = xp.where(edges < 0, 0, 1 - 2 * (edges & 1)).astype(dtype)
    return _examples(edges), edges >> 1, signs


# Clusters of words, each from one cutoff up to the next


@kernel(PURE, "numpy cupy", may_raise=True)
def head_labels(op: str, t: Array, cutoffs: Shape, ignored: int | None) -> Array:
    """A frequent label itself, and for a rarer one `cutoffs[0]` plus the number of its cluster.

    The ignored label becomes IGNORED. On a GPU, one that is out of range stays out of range.
    """
    xp = array_module(t)
    check_ids(op, "label", t, cutoffs[-1], ignored)
    t = t.astype(np.int64)
    labels = xp.where(t < 0, IGNORED - 1, xp.minimum(t, cutoffs[0]))
    for cutoff in cutoffs[1:]:
        labels += t >= cutoff
    return labels if ignored is None else xp.where(t == ignored, IGNORED, labels)


@kernel(PURE, "numpy cupy", sized_by_data="always")
def cluster_members(t: Array, labels: Array, cutoffs: Shape) -> tuple[tuple[Array, Array], ...]:
    """For each cluster, its examples and their labels within it. Counting them waits for a GPU."""
    members = []
    for label, (start, _) in enumerate(itertools.pairwise(cutoffs), cutoffs[0]):
        examples = array_module(t).flatnonzero(labels == label)
        members.append((examples, t[examples].astype(np.int64) - start))
    return tuple(members)


@kernel(PURE, "numpy cupy")
def cluster_labels(t: Array, labels: Array, cutoffs: Shape) -> tuple[Array, ...]:
    """For each cluster, all examples' labels within it, which are IGNORED for those outside."""
    xp, t = array_module(t), t.astype(np.int64)
    starts = enumerate(cutoffs[:-1], cutoffs[0])
    return tuple([xp.where(labels == label, t - start, IGNORED) for label, start in starts])


@kernel(PURE, "numpy cupy")
def count_labelled(labels: Array, dtype: DType) -> Array:
    """The number of labels that are not IGNORED, or 1 if there are none."""
    xp = array_module(labels)
    return xp.asarray(xp.maximum((labels != IGNORED).sum(-1), 1), dtype)

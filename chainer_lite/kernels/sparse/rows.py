"""Looking up rows by id, and gradients that touch only some rows."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module, is_gpu_array
from chainer_lite.backends.devices import device_guard
from chainer_lite.backends.dtypes import upcast, working_dtype
from chainer_lite.kernels.arrays.basic import warn_of_atomic_adds
from chainer_lite.kernels.common.checks import check_ids
from chainer_lite.kernels.registry import PURE, kernel
from chainer_lite.kernels.sparse import sparse_product


@kernel(PURE, "numpy cupy", may_raise=True, plan="rows_on_numba.take_rows")
def take_rows(table: Array, ids: Array, ignored: int | None) -> Array:
    """`table[ids]`, with a row of zeros for the ignored id."""
    check_ids("embed_id", "id", ids, len(table), ignored)
    if isinstance(table, np.ndarray):
        rows = table.take(ids.astype(np.intp, copy=False), axis=0, mode="clip")
        if ignored is not None:
            rows[ids == ignored] = 0
        return rows
    rows = array_module(table).empty(ids.shape + table.shape[1:], table.dtype)
    return cuda.elementwise(
        "raw T table, I id, bool skips, int64 ignored, int64 count, int64 width",
        "T y",
        """
        if (skips && id == ignored) y = T(0.0f);
        else if (id < 0 || id >= count) y = T(0.0f / 0.0f);
        else y = table[id * width + i % width];
        """,
        "take_rows",
    )(table, ids[..., None], ignored is not None, ignored or 0, *table.shape, rows)


@kernel(PURE, "numpy cupy", may_raise=True)
def stacked_ids(ids: Array, ndim: int, count: int, ignored: int | None) -> Array:
    """Turn ids into several tables of `count` rows each into ids into all those rows, end to end.

    The tables lie along the axis before the last `ndim`. An ignored id becomes -1. On a GPU, one
    that is out of range becomes -2, so that it cannot reach another table.
    """
    check_ids("embed_id", "id", ids, count, ignored)
    xp = array_module(ids)
    with device_guard(ids):
        wide = ids.astype(np.int64, copy=False)
        starts = xp.arange(ids.shape[-1 - ndim], dtype=np.int64).reshape(-1, *[1] * ndim) * count
        result = xp.where((wide >= 0) & (wide < count), wide + starts, -2)
        return result if ignored is None else xp.where(wide == ignored, -1, result)


Pieces = tuple[tuple[Array, Array, int | None, tuple[Array, Array] | None], ...]


def _joined(pieces: Pieces, width: int) -> list[Array]:
    """The scales, ids, sources and rows of one sparse product. Ignored ids become negative."""
    xp = array_module(pieces[0][1])
    parts, start = [], 0
    for ids, rows, ignored, factors in pieces:
        ids = ids.astype(np.int64, copy=False).ravel()
        if ignored is not None and ignored >= 0:
            ids = xp.where(ids == ignored, -1, ids)
        if factors is None:
            rows = rows.reshape(len(ids), width)
            sources = xp.arange(start, start + len(ids), dtype=np.int64)
            scales = xp.ones(len(ids), working_dtype(rows.dtype))
        else:
            sources, scales = factors[0].ravel(), upcast(factors[1]).ravel()
            ids, sources = xp.where(sources < 0, -1, ids), sources + start
        parts.append((scales, ids, sources, rows))
        start += len(rows)
    if len(parts) == 1:
        return list(parts[0])
    return [xp.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _added_on_cupy(pieces: Pieces, shape: Shape) -> Array:
    """Neighbouring threads add to neighbouring numbers. An id out of range is left out."""
    warn_of_atomic_adds("the rows of equal ids")
    first = pieces[0][1]
    total = array_module(first).zeros(shape, working_dtype(first.dtype))
    add_rows = cuda.elementwise(
        "T value, I id, int64 ignored, int64 count, int64 width",
        "raw W total",
        """
        if (id != ignored && 0 <= id && id < count)
            atomicAdd(&total[(long long)id * width + i % width], W(value));
        """,
        "add_rows",
    )
    for ids, rows, ignored, _ in pieces:
        rows = rows.reshape(*ids.shape, shape[1])
        add_rows(rows, ids[..., None], -1 if ignored is None else ignored, *shape, total)
    return total.astype(first.dtype, copy=False)


@kernel(PURE, "numpy cupy")
def added_rows(pieces: Pieces, shape: Shape) -> Array:
    if is_gpu_array(pieces[0][1]) and all(factors is None for *_, factors in pieces):
        return _added_on_cupy(pieces, shape)
    scales, ids, sources, rows = _joined(pieces, shape[1])
    return sparse_product(scales, ids, sources, rows, shape[0])


@kernel(PURE, "numpy", sized_by_data="always")
def merged_rows(pieces: Pieces, shape: Shape) -> tuple[Array, Array]:
    scales, ids, sources, rows = _joined(pieces, shape[1])
    used = ids >= 0
    distinct, places = np.unique(ids[used], return_inverse=True)
    return distinct, sparse_product(scales[used], places, sources[used], rows, len(distinct))

"""Looking up rows by id, and gradients that touch only some rows."""

from __future__ import annotations

import numpy as np

from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, Shape, array_module
from chainer_lite.backends.dtypes import widen
from chainer_lite.configuration import config
from chainer_lite.kernels.basic import add_at, copy
from chainer_lite.kernels.recording import kernel


def check_ids(op: str, noun: str, ids: Array, count: int, ignored: int | None) -> None:
    """Raise unless each id is below `count` or is `ignored`.

    On a GPU that would wait for the device, so it happens only in debug mode. GPU kernels must
    therefore make NaN of an id that is out of range.
    """
    if ids.size == 0 or not (isinstance(ids, np.ndarray) or config.debug):
        return
    if ids.min() < 0 or ids.max() >= count:
        wrong = (ids < 0) | (ids >= count)
        if ignored is not None:
            wrong &= ids != ignored
        if wrong.any():
            also = "" if ignored is None else f", or {ignored} to be ignored"
            raise ValueError(
                f"{op}: {noun} {int(ids[wrong][0])} is out of range. "
                f"It must be from 0 to {count - 1}{also}."
            )


@kernel
def take_rows(table: Array, ids: Array, ignored: int | None) -> Array:
    """`table[ids]`, with a row of zeros for the ignored id."""
    check_ids("embed_id", "id", ids, len(table), ignored)
    if isinstance(table, np.ndarray):
        rows = table.take(ids, axis=0, mode="clip")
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


class RowSparse:
    """A matrix that is zero but for some rows, kept as pieces whose ids may repeat."""

    def __init__(self, shape: Shape, ids: Array, rows: Array, ignored: int | None) -> None:
        self.shape = shape
        # Copies, because the caller may refill its buffers before anyone reads the gradient.
        self.pieces = [(copy(ids), copy(rows), ignored)]

    def dense(self) -> Array:
        return _dense(tuple(self.pieces), self.shape)

    def merged(self) -> tuple[Array, Array]:
        """The distinct ids and their rows, on the CPU. The sums are those of `dense`, exactly."""
        return _merged(tuple(self.pieces), self.shape)


_Pieces = tuple[tuple[Array, Array, int | None], ...]


def _joined(pieces: _Pieces, shape: Shape) -> tuple[Array, Array]:
    """All ids and rows. An id that is ignored or out of range becomes one past the last row."""
    xp = array_module(pieces[0][1])
    all_ids = []
    for ids, _, ignored in pieces:
        ids = ids.astype(np.int64).ravel()
        unused = (ids < 0) | (ids >= shape[0]) | (ids == (-1 if ignored is None else ignored))
        all_ids.append(xp.where(unused, shape[0], ids))
    all_rows = [widen(rows).reshape(ids.size, shape[1]) for ids, rows, _ in pieces]
    return xp.concatenate(all_ids), xp.concatenate(all_rows)


def _add_rows(ids: Array, rows: Array, count: int) -> Array:
    xp = array_module(rows)
    total = xp.zeros((count, rows.shape[1]), rows.dtype)
    if xp is np:  # add.at is fast only on one axis
        width = rows.shape[1]
        add_at(total.ravel(), (ids[:, None] * width + np.arange(width)).ravel(), rows.ravel())
    else:
        add_at(total, ids, rows)
    return total


@kernel
def _dense(pieces: _Pieces, shape: Shape) -> Array:
    ids, rows = _joined(pieces, shape)
    return _add_rows(ids, rows, shape[0] + 1)[:-1].astype(pieces[0][1].dtype, copy=False)


@kernel
def _merged(pieces: _Pieces, shape: Shape) -> tuple[Array, Array]:
    ids, rows = _joined(pieces, shape)
    distinct, places = np.unique(ids, return_inverse=True)
    used = distinct < shape[0]
    totals = _add_rows(places, rows, len(distinct))
    return distinct[used], totals[used].astype(pieces[0][1].dtype, copy=False)

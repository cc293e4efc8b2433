"""Dividing a data set among the ranks."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from chainer_lite.dataset.dataset_mixin import Dataset
from chainer_lite.datasets.sub_dataset import SubDataset, random_order
from chainer_lite.distributed.communicators import CommunicatorBase, checked, create_communicator
from chainer_lite.distributed.job import mpi

__all__ = ["create_empty_dataset", "scatter_dataset", "scatter_index"]

_hides_padding = contextvars.ContextVar("hides_padding", default=False)


@contextlib.contextmanager
def without_padding() -> Iterator[None]:
    """Leave the shards' padding out for a block, also behind data sets that wrap shards."""
    token = _hides_padding.set(True)
    try:
        yield
    finally:
        _hides_padding.reset(token)


class _Shard(SubDataset):
    """One rank's part of a data set. It may end with padding: the next shard's first example."""

    def __init__(self, dataset: Dataset, start: int, finish: int, order: Any, own: int) -> None:
        super().__init__(dataset, start, finish, order)
        self._own_size = own

    def __len__(self) -> int:
        return self._own_size if _hides_padding.get() else self._size


def _bounds(total: int, comm: CommunicatorBase, is_padded: bool) -> tuple[int, int]:
    start, finish = (total * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    return start, start - (-total // comm.size) if is_padded else finish


def scatter_index(
    n_total_samples: int, comm: CommunicatorBase, root: int = 0, *, force_equal_length: bool = True
) -> tuple[int, int]:
    """Return where this rank's shard starts and ends, as in `scatter_dataset`."""
    total = checked("scatter_index", comm).bcast_obj(n_total_samples, root=root)
    return _bounds(total, comm, force_equal_length)


def scatter_dataset(
    dataset: Dataset | None,
    comm: Any,
    root: int = 0,
    shuffle: bool = False,
    seed: int | None = None,
    max_buf_len: int | None = None,
    *,
    force_equal_length: bool = True,
) -> SubDataset:
    """Return this rank's shard of the data set of `root`, which is pickled and sent to all.

    `force_equal_length` pads short shards with one example, so that epochs end together. A
    multi-node evaluator leaves those out. Without `seed`, `numpy.random` on `root` decides the
    shuffle. `comm` may be mpi4py's. `max_buf_len` is inert.
    """
    if isinstance(comm, mpi().Comm):
        comm = create_communicator(mpi_comm=comm)
    is_root = checked("scatter_dataset", comm).rank == root
    if is_root and dataset is None:
        raise TypeError(f"scatter_dataset: the root, rank {root}, must have the data set.")
    order = random_order(dataset, seed) if is_root and shuffle else None
    whole, order = comm.bcast_obj((dataset, order) if is_root else None, root=root)
    start, own_finish = _bounds(len(whole), comm, False)
    _, finish = _bounds(len(whole), comm, force_equal_length)
    return _Shard(whole, start, finish, order, own_finish - start)


def create_empty_dataset(dataset: Dataset) -> list[tuple[()]]:
    """Return as many examples with nothing in them, for a rank whose model takes no input."""
    return [()] * len(dataset)

"""Looking up rows by id inside a compiled step. Alone, NumPy's `take` is as fast."""

from __future__ import annotations

from chainer_lite.backends.dtypes import is_float
from chainer_lite.kernels.common.ids_on_numba import dense_ids, ignored_word
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.native.instructions import Pointer
from chainer_lite.kernels.cpu.native.launching import native
from chainer_lite.kernels.cpu.native.memory import lanes_of, load, store, zeros_for
from chainer_lite.kernels.cpu.plans import Plan


@native
def _take(
    first: int,
    last: int,
    rows: Pointer,
    table: Pointer,
    ids: Pointer,
    sizes: tuple[int, int, int],
    ignored: tuple[bool, int],
) -> bool:
    """Fail for an id out of range. The sizes are the table's shape and pitch."""
    count, width, pitch = sizes
    for row in range(first, last):
        is_ignored = ignored[0] and ids[row] == ignored[1]
        if not (is_ignored or 0 <= ids[row] < count):
            return True
        for j in range(0, width, lanes_of(rows)):
            x = zeros_for(rows) if is_ignored else load(table, ids[row] * pitch + j, width - j, 1)
            store(rows, row * width + j, width - j, 1, x)
    return False


def take_rows(plan: Plan, table: MemRef, ids: MemRef, ignored: int | None) -> MemRef:
    if table.ndim != 2 or not table[0].is_contiguous or not is_float(table.dtype):
        raise Unplannable
    rows = plan.empty((*ids.shape, table.shape[1]), table.dtype)
    arguments = dense_ids(plan, ids), (*table.shape, table.steps[0]), ignored_word(ignored)
    plan.launch(_take, ids.size, rows.size, rows, table, *arguments)
    return rows

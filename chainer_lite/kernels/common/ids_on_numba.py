"""Labels and ids as native kernels take them."""

from __future__ import annotations

from chainer_lite.kernels.arrays import basic_on_numba as arrays
from chainer_lite.kernels.cpu.memrefs import MemRef, Unplannable
from chainer_lite.kernels.cpu.plans import Plan


def dense_ids(plan: Plan, ids: MemRef) -> MemRef:
    if ids.dtype.name not in ("int32", "int64"):
        raise Unplannable
    return ids if ids.is_contiguous else arrays.copy(plan, ids)


def ignored_word(ignored: int | None) -> tuple[bool, int]:
    """Whether some id is ignored, and which."""
    if ignored is not None and not -(2**63) <= ignored < 2**63:
        raise Unplannable
    return ignored is not None, int(ignored or 0)

"""How many threads the CPU kernels use."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from chainer_lite.kernels.cpu.quota import cpu_quotas

_THREAD_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)

# Each forgets something that was made for the old number of threads.
on_change: list[Callable[[], object]] = []
_shares: list[int] = []  # of the cores, where other ranks use them too


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def allowed_cores() -> int:
    """How many cores the affinity and the CPU quotas let this process keep busy.

    A quota is rounded down: threads that outrun it are all stopped until its next period.
    """
    return max(int(min([len(usable_cores()), *cpu_quotas().values()])), 1)


def core_count() -> int:
    return min([allowed_cores(), *_shares])


def _counts_in_environment() -> list[int]:
    settings = [os.environ.get(name, "").partition(",")[0] for name in _THREAD_VARIABLES]
    return [int(text) for text in settings if text.isdigit() and int(text)]


@functools.cache
def thread_count() -> int:
    """The cores that this process may use, or fewer if the environment says so."""
    return min([allowed_cores(), *_counts_in_environment()])


def share_cores(count: int) -> bool:
    """Keep to so many cores. Return false if the environment has chosen the threads itself."""
    _shares.append(count)
    if _counts_in_environment():
        return False
    os.environ["OMP_NUM_THREADS"] = str(count)  # for libraries that load later
    _forget()
    return True


def _forget() -> None:
    thread_count.cache_clear()
    for forget in on_change:
        forget()


if hasattr(os, "register_at_fork"):  # a child has no threads, and may be given other cores
    os.register_at_fork(after_in_child=_forget)

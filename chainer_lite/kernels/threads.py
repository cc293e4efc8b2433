"""How many threads the CPU kernels use."""

from __future__ import annotations

import functools
import os

_THREAD_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
)


@functools.cache
def thread_count() -> int:
    """The cores that this process may use, or fewer if the environment says so."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    settings = [os.environ.get(name, "").partition(",")[0] for name in _THREAD_VARIABLES]
    return min([cores, *(int(text) for text in settings if text.isdigit() and int(text))])


if hasattr(os, "register_at_fork"):  # a child may be given other cores
    os.register_at_fork(after_in_child=thread_count.cache_clear)

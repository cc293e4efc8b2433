"""Starting MPI, and being a good member of a job: sharing cores, and not failing alone."""

from __future__ import annotations

import collections
import functools
import os
import signal
import sys
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any

from chainer_lite.kernels.cpu import threads
from chainer_lite.kernels.cpu.quota import cpu_quotas
from chainer_lite.support.extras import import_extra

_LAUNCHED_RANKS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_OUTPUT_SECONDS = 0.2  # a launcher drops what it has not forwarded before an abort
_BUSY_SECONDS, _NAP_SECONDS = 0.05, 0.001

_hooks: list[object] = []  # each calls the one before, so only the last ends the job
_yield_core = getattr(os, "sched_yield", lambda: None)


@functools.cache
def mpi() -> Any:
    """mpi4py's module `MPI`. The first call starts MPI."""
    try:
        return import_extra("mpi4py.MPI", "Training on several processes")
    except RuntimeError as error:
        raise ImportError(
            "mpi4py finds no MPI library. Load your cluster's, or `pip install mpich`."
        ) from error


def world() -> Any:
    """`COMM_WORLD`, unless it lacks ranks that the launcher has started."""
    for name in _LAUNCHED_RANKS:
        launched = os.environ.get(name, "")
        if mpi().COMM_WORLD.size == 1 and launched.isdigit() and int(launched) > 1:
            raise RuntimeError(
                f"{name} says that {launched} ranks were started, but MPI sees only this one. The "
                f"launcher does not match mpi4py's library, {mpi().get_vendor()[0]}. For separate "
                "jobs of one, pass mpi_comm=MPI.COMM_SELF."
            )
    return mpi().COMM_WORLD


def wait_until(is_done: Callable[[], bool]) -> None:
    """Poll a condition. MPI's own wait would hog the core, and ignore Ctrl-C."""
    start = time.monotonic()
    while not is_done():
        if time.monotonic() - start < _BUSY_SECONDS:
            _yield_core()
        else:
            time.sleep(_NAP_SECONDS)


def _end_job_at_exceptions(note: str, end: Callable[[], None]) -> None:
    report, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if os.getpid() != process or _hooks[-1] is not hook:
            report(kind, error, trace)
            return
        try:
            error.add_note(f"{note} It ends the job.")
            report(kind, error, trace)
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(_OUTPUT_SECONDS)
        finally:
            end()

    _hooks.append(hook)
    sys.excepthook = hook


def _abort() -> None:
    if not mpi().Is_finalized():
        mpi().COMM_WORLD.Abort(1)


def _terminate() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


@functools.cache
def add_hook() -> None:
    """Make an uncaught exception end all ranks. `create_communicator` has done this."""
    if (everyone := mpi().COMM_WORLD).size > 1:
        _end_job_at_exceptions(f"This is rank {everyone.rank} of {everyone.size}.", _abort)


def share_cores(neighbours: Any) -> None:
    """Divide each core, and each CPU quota, among the ranks of this machine that draw on it."""
    own, quotas = threads.usable_cores(), cpu_quotas()
    users = collections.Counter(
        key for keys in neighbours.allgather([*own, *quotas]) for key in keys
    )
    of_quotas = [cores / users[group] for group, cores in quotas.items()]
    share = max(int(round(min([sum(1 / users[core] for core in own), *of_quotas]), 6)), 1)
    if share < len(own) and threads.share_cores(share):
        import_extra("threadpoolctl", "Sharing cores").threadpool_limits(share)


# Until a rank has started MPI, MPICH's launcher overlooks its exit, but not its death by a signal.
if os.environ.get("PMI_SIZE", "1") != "1":
    _end_job_at_exceptions(f"This is rank {os.environ.get('PMI_RANK')}.", _terminate)

"""What each rank holds to talk to the others."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.backends.dtypes import DType, is_float
from chainer_lite.backends.tracers import effect
from chainer_lite.distributed import job, replicas
from chainer_lite.distributed.group import Group
from chainer_lite.model.link import Link

__all__ = ["CommunicatorBase", "create_communicator"]

_USES_NCCL = {
    **dict.fromkeys(("pure_nccl", "hierarchical", "two_dimensional", "single_node"), True),
    **dict.fromkeys(("naive", "flat", "non_cuda_aware"), False),
}


def _gradient_dtype(dtype: Any) -> DType | None:
    if dtype is not None and not is_float(np.dtype(dtype)):
        raise ValueError(f"allreduce_grad_dtype must be a float type, not {np.dtype(dtype)}.")
    return None if dtype is None else np.dtype(dtype)


class CommunicatorBase(Group):
    """One rank's view of a job. `create_communicator` makes it.

    It is `rank` of `size`, and `intra_rank` of the `intra_size` on its machine, which is
    `inter_rank` of `inter_size`. `mpi_comm` is mpi4py's communicator. All ranks must call each
    method but `send` and `recv`, in the same order, or else they raise a RuntimeError.
    """

    def __init__(self, mpi_comm: Any, uses_nccl: bool, settings: dict[str, Any]) -> None:
        super().__init__(mpi_comm, uses_nccl)
        self._settings = dict(settings)
        self._setups = 0  # of multi-node optimizers, each of which needs a seed of its own

    def get_config(self, name: str | None = None) -> Any:
        """Return a keyword argument of `create_communicator`, or a dict of all."""
        return dict(self._settings) if name is None else self._settings[self._known(name)]

    def set_config(self, name: str, value: Any = True) -> None:
        """Change a keyword argument of `create_communicator`."""
        is_dtype = self._known(name) == "allreduce_grad_dtype"
        self._settings[name] = _gradient_dtype(value) if is_dtype else value

    def _known(self, name: str) -> str:
        if name not in self._settings:
            raise ValueError(f"There is no setting {name!r}, only {list(self._settings)}.")
        return name

    def split(self, color: int, key: int) -> CommunicatorBase:
        """Return a communicator of the ranks with this `color`, in the order of their `key`."""
        if color < 0:
            raise ValueError(f"split: color must not be negative, but is {color}.")
        self._roll_call("split")
        return type(self)(self._mpi.Split(color, key), self._uses_nccl, self._settings)

    def bcast_data(self, model: Link) -> None:
        """Give the model the parameters and persistent values of rank 0.

        A parameter that is not initialized there comes from the lowest rank that has it.
        """
        replicas.share_params(self, replicas.distinct_params(model))
        replicas.share_persistent_values(self, model)

    def multi_node_mean_grad(self, model: Link, zero_fill: bool = False) -> None:
        """Replace each gradient with its mean over the ranks. One that a rank lacks counts as zero.

        One that all lack stays cleared, or with `zero_fill` becomes zero. A frozen parameter
        gets none.
        """
        self._mean_gradients(model, zero_fill, None)

    @effect
    def _mean_gradients(self, model: Link, zero_fill: bool, loss_scale: Any) -> None:
        params, dtype = replicas.distinct_params(model), self._settings["allreduce_grad_dtype"]
        if self.size > 1:
            replicas.mean_gradients(self, params, dtype, loss_scale)
        for param in params if zero_fill else ():
            if param._current_grad() is None and param._array is not None and param.requires_grad:
                param.zerograd()

    allreduce_grad = multi_node_mean_grad
    broadcast_data = bcast_data


def create_communicator(
    communicator_name: str = "pure_nccl",
    mpi_comm: Any = None,
    allreduce_grad_dtype: Any = None,
    batched_copy: bool = True,
) -> CommunicatorBase:
    """Join the job that `mpiexec` has started. Without that, this process is a job of one.

    Sums of GPU arrays go over NCCL, unless the name is 'naive', 'flat' or 'non_cuda_aware'. All
    else goes over MPI. Gradients travel as `allreduce_grad_dtype`, by default in their own dtype
    and at least in float32. `batched_copy` is inert.

    From now on an uncaught exception ends all ranks, and those of one machine share its cores.
    """
    if communicator_name not in _USES_NCCL:
        raise ValueError(f"There is no communicator {communicator_name!r}, only {[*_USES_NCCL]}.")
    dtype = _gradient_dtype(allreduce_grad_dtype)
    job.add_hook()
    return CommunicatorBase(
        job.world() if mpi_comm is None else mpi_comm,
        _USES_NCCL[communicator_name],
        {"allreduce_grad_dtype": dtype, "batched_copy": batched_copy},
    )


def checked(caller: str, comm: Any) -> CommunicatorBase:
    if not isinstance(comm, CommunicatorBase):
        raise TypeError(
            f"{caller} needs the result of create_communicator, not a {type(comm).__name__}."
        )
    return comm

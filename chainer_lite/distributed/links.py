"""Links that work across ranks."""

from __future__ import annotations

from typing import Any, TypeVar

from chainer_lite.autograd.variable import Operand, Variable
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.distributed.batch_normalization import JointBatchNormalization
from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.functions.normalization.batch_normalization import with_batch_statistics
from chainer_lite.functions.normalization.running_averages import Decay
from chainer_lite.links.normalization.batch_normalization import BatchNormalization
from chainer_lite.model.link import Link

__all__ = ["MultiNodeBatchNormalization", "create_mnbn_model"]

_Model = TypeVar("_Model", bound=Link)


def _check_backend(backend: str) -> None:
    if backend not in ("auto", "mpi", "nccl"):
        raise ValueError(f"communication_backend is 'auto', 'mpi' or 'nccl', not {backend!r}.")


class MultiNodeBatchNormalization(BatchNormalization):
    """Batch normalization by the statistics of all ranks' batches, which may differ in size.

    Its files are those of `BatchNormalization`. `communication_backend` is inert.
    """

    def __init__(
        self,
        size: Any,
        comm: CommunicatorBase,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        communication_backend: str = "auto",
    ) -> None:
        _check_backend(communication_backend)
        super().__init__(size, decay, eps, dtype, use_gamma, use_beta, initial_gamma, initial_beta)
        self.comm = checked("MultiNodeBatchNormalization", comm)

    def _by_batch(self, x: Operand, decay: Decay) -> Variable:
        if self.comm.size == 1:
            return super()._by_batch(x, decay)
        active_tracer().graph_break("normalizes across ranks")
        return with_batch_statistics(
            lambda eps, axes: JointBatchNormalization(eps, axes, self.comm),
            (x, *self._scale_and_shift(x)),
            (self.avg_mean, self.avg_var),
            self.eps,
            decay,
            self.axis,
        )


def create_mnbn_model(
    link: _Model, comm: CommunicatorBase, communication_backend: str = "auto"
) -> _Model:
    """Return a copy of a model whose `BatchNormalization` links, but no subclasses, are multi-node.

    `communication_backend` is inert.
    """
    _check_backend(communication_backend)
    checked("create_mnbn_model", comm)
    model = link.copy("copy")
    for part in model.links():
        if type(part) is BatchNormalization:
            # In place, because a model may refer to the link from anywhere.
            part.__class__, vars(part)["comm"] = MultiNodeBatchNormalization, comm
    return model

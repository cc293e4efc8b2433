"""An optimizer that steps along the mean of all ranks' gradients."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from chainer_lite.backends.arrays import Array, is_array
from chainer_lite.core.link import Link
from chainer_lite.core.listening import effect, listener
from chainer_lite.core.variable import Variable
from chainer_lite.distributed import replicas
from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.kernels.recording import is_recording
from chainer_lite.optimizers.optimizer import GradientMethod

__all__ = ["create_multi_node_optimizer"]


def _batch_size(arguments: list[Any]) -> int:
    """The length that all arrays and lists among them have, or else -1."""
    arrays = [x._array if isinstance(x, Variable) else x for x in arguments]
    lengths = {len(x) for x in arrays if isinstance(x, list) or (is_array(x) and x.ndim)}
    return lengths.pop() if len(lengths) == 1 else -1


class _Step:
    """Takes an optimizer's steps together with the other ranks."""

    def __init__(
        self, optimizer: GradientMethod, comm: CommunicatorBase, zero_fill: bool, weighs: bool
    ) -> None:
        self.optimizer, self.comm, self.zero_fill, self.weighs = optimizer, comm, zero_fill, weighs
        self.is_first = True
        self.shared: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()

    def start(self) -> None:
        """A loop that calls `backward` itself needs equal weights before its first update."""
        self.is_first = True
        self.shared.clear()
        replicas.share_params(self.comm, replicas.distinct_params(self.optimizer.target))

    def __call__(self, lossfun: Callable[..., Variable] | None, args: Any, kwds: Any) -> None:
        self.optimizer._check_set_up()
        if self.is_first:
            self._first_gradients(lossfun, args, kwds)
        elif lossfun is not None:
            self._gradients(lossfun, args, kwds)
        self._average()
        self.optimizer.update(None, *args, **kwds)  # a subclass may need the arguments

    def _first_gradients(self, lossfun: Any, args: Any, kwds: Any) -> None:
        listener().refuses("starts a multi-node optimizer")
        model, steps = self.optimizer.target, self.optimizer.t
        if len(counts := set(self.comm._from_all("the first update", steps))) > 1:
            raise RuntimeError(
                f"The ranks' optimizers have taken different numbers of steps: {sorted(counts)}. "
                "To resume, each rank must load a snapshot."
            )
        if steps == 0:  # those of a resumed run are each rank's own
            replicas.share_persistent_values(self.comm, model)
        self.is_first = False
        if lossfun is None:
            return
        self._share_new_params()
        before = [
            (link, name, copy.deepcopy(x)) for link, name, x in replicas.persistent_values(model)
        ]
        self._gradients(lossfun, args, kwds)
        if self._share_new_params().any():  # the pass has initialized them, on each rank its way
            for link, name, value in before:
                link._take_persistent(name, value)
            self._gradients(lossfun, args, kwds)

    def _gradients(self, lossfun: Callable[..., Variable], args: Any, kwds: Any) -> None:
        loss = lossfun(*args, **kwds)
        if self.weighs:
            # Before the backward pass, in which a normalization mixes the ranks' gradients.
            weight = self._weight(_batch_size([*args, *kwds.values()]), loss.dtype, loss.device)
            if is_recording() or self._is_uneven:
                loss = loss * weight
        self.optimizer._set_gradients(loss)

    @effect
    def _weight(self, batch_size: int, dtype: Any, device: Any) -> Array:
        sizes = self.comm._roll_call("the optimizer's update", batch_size)
        self._is_uneven = 0 <= sizes.min() < sizes.max()
        with device.create_context():
            return device.xp.full((), batch_size / sizes.mean() if self._is_uneven else 1, dtype)

    def _share_new_params(self) -> Array:
        """Tell for each rank whether values were replaced there."""
        params = replicas.distinct_params(self.optimizer.target)
        new = [i for i, p in enumerate(params) if p._array is not None and id(p) not in self.shared]
        activity = f"an update of {len(params)} parameters"
        if not self.comm._roll_call(activity, len(new)).any():
            return np.zeros(self.comm.size, bool)
        params = [params[i] for i in sorted(set().union(*self.comm._from_all(activity, new)))]
        has_replaced = replicas.share_params(self.comm, params)
        self.shared.update({id(param): param for param in params})
        return self.comm._roll_call(activity, has_replaced) > 0

    @effect
    def _average(self) -> None:
        model, is_stale = self.optimizer.target, self._share_new_params()
        if is_stale[self.comm.rank]:  # its gradients belong to other weights
            model.cleargrads()
        count = int((~is_stale).sum())
        self.comm._mean_gradients(model, self.zero_fill, count, self.optimizer._loss_scale)


class _MultiNodeOptimizer:
    """Has the attributes and methods of `actual_optimizer`."""

    actual_optimizer: GradientMethod
    communicator: CommunicatorBase
    _joint_step: _Step

    def __init__(self, step: _Step) -> None:
        vars(self).update(actual_optimizer=step.optimizer, communicator=step.comm, _joint_step=step)

    def __getattr__(self, name: str) -> Any:
        if "actual_optimizer" not in vars(self):  # while it is being copied
            raise AttributeError(name)
        return getattr(self.actual_optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.actual_optimizer, name, value)

    def setup(self, link: Link) -> Self:
        self.actual_optimizer.setup(link)
        self._joint_step.start()
        return self

    def update(
        self, lossfun: Callable[..., Variable] | None = None, *args: Any, **kwds: Any
    ) -> None:
        self._joint_step(lossfun, args, kwds)


def create_multi_node_optimizer(
    actual_optimizer: GradientMethod,
    communicator: CommunicatorBase,
    double_buffering: bool = False,
    zero_fill: bool = True,
    *,
    weigh_by_batch_size: bool = True,
) -> Any:
    """Wrap an optimizer, so that all ranks start from rank 0's weights and take the same steps.

    With `weigh_by_batch_size`, `update(lossfun, *args)` weighs each rank's loss by the length that
    its arrays and lists have in common. So the losses' means are the mean over the joined batch.
    `zero_fill` goes to `multi_node_mean_grad`. `double_buffering` is inert.
    """
    comm = checked("create_multi_node_optimizer", communicator)
    if not isinstance(actual_optimizer, GradientMethod):
        kind = type(actual_optimizer).__name__
        raise TypeError(f"create_multi_node_optimizer wraps a GradientMethod, not a {kind}.")
    step = _Step(actual_optimizer, comm, zero_fill, weigh_by_batch_size)
    if actual_optimizer.target is not None:
        step.start()
    return _MultiNodeOptimizer(step)

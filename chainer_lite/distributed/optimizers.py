"""An optimizer that steps along the mean of all ranks' gradients."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer, effect, is_tracing
from chainer_lite.distributed import agreement, draws, replicas, weighing
from chainer_lite.distributed.communicators import CommunicatorBase, checked
from chainer_lite.kernels.random.state import keeping_random_state
from chainer_lite.model.link import Link
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.gradient_method import GradientMethod
from chainer_lite.training.updaters.loss_terms import terms_of
from chainer_lite.training.updaters.parallel import way_back

__all__ = ["create_multi_node_optimizer"]


class _Step:
    """Takes an optimizer's steps together with the other ranks."""

    def __init__(
        self,
        optimizer: GradientMethod,
        comm: CommunicatorBase,
        zero_fill: bool,
        weighs: bool | None,
    ) -> None:
        self.optimizer, self.comm, self.zero_fill, self.weighs = optimizer, comm, zero_fill, weighs
        self.steps = 0
        self.is_first, self.has_lazy_params = True, False
        self.shared: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
        self._shared_draws = contextlib.ExitStack()

    def start(self) -> None:
        """A loop that calls `backward` itself needs equal weights before its first update."""
        self.is_first, self.steps = True, 0
        self.shared.clear()
        params = replicas.distinct_params(self.optimizer.target)
        replicas.share_params(self.comm, params)
        self.comm._setups += 1
        with keeping_random_state():
            self._key = self.comm.bcast_obj((np.random.randint(2**31), self.comm._setups))
        draws.unseed_initializers(self.optimizer.target)
        self._prepare_lazy_params(params)

    def __call__(self, lossfun: Callable[..., Variable] | None, args: Any, kwds: Any) -> None:
        self.optimizer._check_set_up()
        if self.is_first:
            self._first_gradients(lossfun, args, kwds)
        elif lossfun is not None:
            self._before_pass()
            self._gradients(lossfun, args, kwds)
        self._before_update()
        try:
            self.optimizer.update(None, *args, **kwds)  # a subclass may need the arguments
        except BaseException:
            self._shared_draws.close()
            raise
        self._after_update()

    def _first_gradients(self, lossfun: Any, args: Any, kwds: Any) -> None:
        active_tracer().graph_break("starts a multi-node optimizer")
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
        self._before_pass()
        # This pass can be repeated, so rank 0 draws the weights that a single process would.
        draws.unseed_initializers(model)
        undo = way_back(model)
        self._gradients(lossfun, args, kwds)
        if self._share_new_params(replicas.distinct_params(model)):
            undo()
            self._gradients(lossfun, args, kwds)

    def _gradients(self, lossfun: Callable[..., Variable], args: Any, kwds: Any) -> None:
        loss = lossfun(*args, **kwds)
        if self.weighs is None or self.weighs:
            # Before the backward pass, in which a normalization mixes the ranks' gradients.
            self._compare_sizes(weighing.batch_size([*args, *kwds.values()]))
            if is_tracing() or self._is_uneven:
                terms, divisors = ((), []) if self.weighs else terms_of(loss)
                loss = loss * self._weight(loss.dtype, loss.device, terms, *divisors)
        self.optimizer._set_gradients(loss)

    @effect
    def _compare_sizes(self, batch_size: int) -> None:
        self._sizes = self.comm._roll_call("the optimizer's update", batch_size)
        self._is_uneven = 0 <= self._sizes.min() < self._sizes.max()

    @effect
    def _weight(self, dtype: Any, device: Any, terms: Any, *divisors: Any) -> Array:
        counts = self._sizes if self._is_uneven else np.ones(self.comm.size)
        if self._is_uneven and not self.weighs:
            counts = weighing.counts_of_ranks(self.comm, counts, terms, divisors)
        with device.create_context():
            weight: Array = device.xp.full((), counts[self.comm.rank] / (counts.mean() or 1), dtype)
            return weight

    def _prepare_lazy_params(self, params: list[Parameter]) -> None:
        had_some = self.has_lazy_params
        self.has_lazy_params = self.comm.size > 1 and any(p._array is None for p in params)
        if self.has_lazy_params:
            draws.seed_initializers(self.optimizer.target, self._key)
        elif had_some:
            draws.unseed_initializers(self.optimizer.target)

    def _share_new_params(self, params: list[Parameter]) -> bool:
        """Tell whether values were replaced on any rank."""
        new = [i for i, p in enumerate(params) if p._array is not None and id(p) not in self.shared]
        activity, has_replaced = f"an update of {len(params)} parameters", False
        if self.comm._roll_call(activity, len(new)).any():
            if self.has_lazy_params:  # a lazy LSTM fills its other parameters too, which were zeros
                old = [param for param in params if id(param) in self.shared]
                has_replaced = replicas.share_params(self.comm, old, zeros_yield=True)
            added = [params[i] for i in sorted(set().union(*self.comm._from_all(activity, new)))]
            has_replaced |= replicas.share_params(self.comm, added)
            self.shared.update({id(param): param for param in added})
            has_replaced = bool(self.comm._roll_call(activity, has_replaced).any())
        self._prepare_lazy_params(params)
        return has_replaced

    @effect
    def _before_pass(self) -> None:
        self._shared_draws.close()  # a replay that raises leaves it open
        self._share_new_params(replicas.distinct_params(self.optimizer.target))

    @effect
    def _before_update(self) -> None:
        self._shared_draws.close()
        optimizer, comm, model = self.optimizer, self.comm, self.optimizer.target
        params = self._params = replicas.distinct_params(model)
        if self._share_new_params(params):
            raise RuntimeError(
                "The ranks computed their gradients with different weights: some were loaded, "
                "added or initialized on each rank its own way. Call comm.bcast_data(model) on all "
                "ranks after that, and before the forward pass."
            )
        if comm.size > 1:
            agreement.check_settings(comm, optimizer, params)
        comm._mean_gradients(model, self.zero_fill, optimizer._loss_scale)
        if comm.size > 1:
            self._shared_draws.enter_context(draws.sharing_noise(comm, optimizer, params))

    @effect
    def _after_update(self) -> None:
        self._shared_draws.close()
        self.steps += 1
        if self.comm.size > 1:
            agreement.check_weights(self.comm, self.optimizer.target, self._params, self.steps)

    def compare_all_weights(self) -> None:
        """Raise on all ranks if any weight that they have shared differs. All must call this."""
        if self.comm.size > 1 and self.steps:
            model = self.optimizer.target
            params = [p for p in replicas.distinct_params(model) if id(p) in self.shared]
            agreement.check_weights(self.comm, model, params)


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

    def _mean_over_ranks(self, count: float) -> float:
        """Gradient accumulation divides by this, so that each rank counts by its examples."""
        if self._joint_step.weighs is False:
            raise ValueError(
                "Gradient accumulation weighs all ranks' batches, so it cannot have "
                "weigh_by_batch_size=False. For equal weights, give the updater a `batch_weight`."
            )
        return float(np.mean(self.communicator._from_all("a gradient accumulation", count)))

    def _after_last_iteration(self, trainer: Any) -> None:
        self._joint_step.compare_all_weights()


def compare_weights(target: Any, comm: CommunicatorBase) -> None:
    """Compare all weights of the optimizers on `comm` in a trainer, an updater or an optimizer."""
    owner = getattr(target, "updater", target)
    found = owner.get_all_optimizers().values() if hasattr(owner, "get_all_optimizers") else [owner]
    for optimizer in found:
        if isinstance(optimizer, _MultiNodeOptimizer) and optimizer.communicator is comm:
            optimizer._joint_step.compare_all_weights()


def create_multi_node_optimizer(
    actual_optimizer: GradientMethod,
    communicator: CommunicatorBase,
    double_buffering: bool = False,
    zero_fill: bool = True,
    *,
    weigh_by_batch_size: bool | None = None,
) -> Any:
    """Wrap an optimizer, so that all ranks start from rank 0's weights and take the same steps.

    GradientNoise is the same on all ranks. If the ranks' settings or weights differ, `update`
    raises a RuntimeError.

    With `weigh_by_batch_size`, `update(lossfun, *args)` weighs each rank's loss by the length that
    its arrays and lists have in common. So the losses' means are the mean over the joined batch.
    By default, where those lengths differ, it weighs by the examples or tokens that the graph shows
    the loss to be a mean over, and raises if it shows none.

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

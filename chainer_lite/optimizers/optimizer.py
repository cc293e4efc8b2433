"""The base classes of optimizers."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from chainer_lite.backends.arrays import Array, force_array, is_gpu_array
from chainer_lite.configuration import config
from chainer_lite.core.link import Link
from chainer_lite.core.listening import effect, listener
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.serializer import AbstractSerializer, optional
from chainer_lite.core.variable import Variable
from chainer_lite.kernels import many
from chainer_lite.kernels.recording import open_tapes
from chainer_lite.optimizers.dynamic_scale import Alarm, next_scale
from chainer_lite.optimizers.hook_table import Hook, HookTable, is_built_in
from chainer_lite.optimizers.hyperparameter import Hyperparameter
from chainer_lite.optimizers.joint_update import steps_are_plain_on_one_gpu, update_all
from chainer_lite.optimizers.routine import Routine, routine_for
from chainer_lite.optimizers.strays import warn_of_strays
from chainer_lite.optimizers.true_scale import at_true_scale
from chainer_lite.optimizers.update_rule import UpdateRule, count_steps

# A subclass that overrides one of these expects it to be called at each step.
_STEP_PARTS = frozenset(
    {"call_hook", "call_hooks", "reallocate_cleared_grads"}
    | {"check_nan_in_grads", "is_safe_to_update", "update_loss_scale"}
)
_step_parts = operator.attrgetter(*_STEP_PARTS)


class Optimizer:
    """Updates the parameters of the link that `setup` gives it. `t` counts the updates."""

    target: Link = None  # type: ignore[assignment]
    t = 0
    epoch = 0
    use_auto_new_epoch = False

    _hooks: HookTable
    _scale_growth: float | None = None  # per step; None unless the scale is dynamic
    # Under dynamic scaling on a GPU these three are arrays there.
    _loss_scale: Any = None
    _overflowed: Any = False
    _ever_overflowed: Any = False
    _alarm: Alarm

    def setup(self, link: Link) -> Self:
        """Start optimizing `link`, and return this optimizer."""
        if not isinstance(link, Link):
            raise TypeError(f"An optimizer's target must be a Link, not a {type(link).__name__}.")
        link._check_constructed()
        warn_of_strays(link)
        self.target = link
        self.t = self.epoch = 0
        self._hooks = HookTable()
        return self

    def _check_set_up(self) -> None:
        if self.target is None:
            raise RuntimeError(f"This {type(self).__name__} has no target. Call setup(link) first.")

    def _distinct_params(self) -> list[Parameter]:
        """The target's parameters. A tied one comes once."""
        self._check_set_up()
        return list(dict.fromkeys(self.target.params()))

    def update(
        self, lossfun: Callable[..., Variable] | None = None, *args: Any, **kwds: Any
    ) -> None:
        """Take one step. Given `lossfun`, first get the gradients of `lossfun(*args, **kwds)`."""
        raise NotImplementedError

    def new_epoch(self, auto: bool = False) -> None:
        """Add one to `epoch`. Either an updater does this, with `auto`, or the user does."""
        if auto != self.use_auto_new_epoch:
            raise RuntimeError(
                f"new_epoch(auto={auto}) was called, but use_auto_new_epoch is "
                f"{self.use_auto_new_epoch}. Epochs would be counted twice or not at all."
            )
        self._count_epoch()

    @effect
    def _count_epoch(self) -> None:
        self.epoch += 1

    def add_hook(self, hook: Hook, name: str | None = None, timing: str = "auto") -> None:
        """Call a hook before ('pre') or after ('post') each update.

        It is called as `hook(optimizer)`, or as `hook(rule, param)` for each parameter if it has
        a true `call_for_each_param`. The gradients that it sees have no loss scale.
        """
        self._check_set_up()
        self._hooks.add(hook, name, timing)

    def remove_hook(self, name: str) -> None:
        """Remove the hook that `add_hook` registered under `name`."""
        self._check_set_up()
        self._hooks.remove(name)

    def call_hooks(self, timing: str = "pre") -> None:
        """Call the hooks of one timing, in the order of their registration."""
        self._check_set_up()
        for hook in self._hooks.at(timing):
            self.call_hook(hook)

    def call_hook(self, hook: Hook) -> None:
        if not getattr(hook, "call_for_each_param", False):
            hook(self)
        elif is_built_in(hook) and (call_for_all := getattr(hook, "_call_for_all", None)):
            call_for_all(self._distinct_params())
        else:
            for param in self._distinct_params():
                hook(param.update_rule, param)

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the counters, a dynamic loss scale and each rule's state. Not the link."""
        self._check_set_up()
        self.t = serializer("t", self.t)
        self.epoch = serializer("epoch", self.epoch)
        for path, param in self.target.namedparams():
            if param.update_rule is not None:
                param.update_rule._serialize_for(param, serializer[path], path.lstrip("/"))
        if self._scale_growth is not None:
            self._loss_scale = optional(serializer, "_loss_scale", float(self._loss_scale))
            ever_overflowed = bool(self._ever_overflowed)
            self._ever_overflowed = optional(serializer, "_ever_overflowed", ever_overflowed)

    def loss_scaling(self, interval: int = 1000, scale: float | None = None) -> None:
        """Scale the loss in `update(lossfun)`, so that small 16-bit gradients survive.

        Without `scale` it is dynamic. It starts at 1 and doubles at each step until a gradient
        overflows. Each overflow skips its step and halves the scale, which from then on takes
        `interval` steps to double.

        With built-in rules and hooks on one GPU, the device decides all that without being waited
        for. A skipped step then counts in each rule's `t`, and warns only at a scale of 1, late.
        """
        listener().refuses("sets the loss scale")
        if scale is not None:
            self.set_loss_scale(scale)
            self._scale_growth, self._overflowed = None, False
        elif interval < 1:
            raise ValueError(f"interval must be at least 1, but is {interval}.")
        else:
            self._scale_growth, self._loss_scale = 2 ** (1 / interval), 1.0
            self._alarm, self._ever_overflowed = Alarm(), False

    def set_loss_scale(self, loss_scale: float) -> None:
        """Set the factor on the loss in `update(lossfun)`. A dynamic scale goes on from there."""
        listener().refuses("sets the loss scale")
        if not loss_scale > 0:
            raise ValueError(f"The loss scale must be positive, but is {loss_scale}.")
        self._loss_scale = float(loss_scale)

    def check_nan_in_grads(self) -> None:
        """Under dynamic loss scaling, note whether any gradient is not finite."""
        if self._scale_growth is None:
            return
        params = self.target.namedparams(include_uninit=False)
        found = [(path, param.grad) for path, param in params if param._current_grad() is not None]
        self._overflowed = any(
            many.any_not_finite(tuple([gradient for _, gradient in group]))
            for group in many.by_device(found, lambda pair: pair[1])
        )
        if self._overflowed:
            self._ever_overflowed = True
            path = next(path for path, gradient in found if many.any_not_finite((gradient,)))
            warnings.warn(
                f"The gradient of {path} is not finite at step {self.t} with loss scale "
                f"{self._loss_scale}, so the step is skipped.",
                stacklevel=5,
            )

    def is_safe_to_update(self) -> bool:
        """Tell whether the gradients were finite when they were last checked."""
        return not self._overflowed

    def update_loss_scale(self) -> None:
        """Under dynamic loss scaling, choose the scale for the next step."""
        if self._scale_growth is not None:
            self._loss_scale, self._ever_overflowed = next_scale(
                self._loss_scale, self._ever_overflowed, self._overflowed, self._scale_growth
            )


class GradientMethod(Optimizer):
    """An optimizer that gives each parameter an UpdateRule, made by `create_update_rule`."""

    _use_cleargrads = True
    _use_fp32_update = False
    _routine: Routine | None = None

    def __init__(self) -> None:
        self.hyperparam = Hyperparameter()

    def create_update_rule(self) -> UpdateRule:
        """Return a new rule, whose hyperparameters inherit from `self.hyperparam`."""
        raise NotImplementedError(f"{type(self).__name__} must define create_update_rule.")

    def setup(self, link: Link) -> Self:
        super().setup(link)
        for param in self._distinct_params():
            param.update_rule = self.create_update_rule()
            if self._use_fp32_update:
                param.update_rule.use_fp32_update()
        return self

    def use_cleargrads(self, use: bool = True) -> None:
        """Choose whether `update(lossfun)` clears the old gradients or sets them to zero."""
        self._use_cleargrads = use

    def use_fp32_update(self, flag: bool = True) -> None:
        """Call `UpdateRule.use_fp32_update` for every parameter, now and at `setup`."""
        self._use_fp32_update = flag
        if self.target is not None:
            for rule in self.target._update_rules():
                rule.use_fp32_update(flag)

    def reallocate_cleared_grads(self) -> None:
        """Give a gradient of zero to each initialized parameter that has none."""
        self._check_set_up()
        for param in self.target.params():
            may_lack_one = type(param._grad) is not np.ndarray and param._array is not None
            if may_lack_one and param._current_grad() is None:
                param.zerograd()

    def call_hook(self, hook: Hook) -> None:
        super().call_hook(hook)
        self.reallocate_cleared_grads()

    def update(
        self, lossfun: Callable[..., Variable] | None = None, *args: Any, **kwds: Any
    ) -> None:
        self._check_set_up()
        if lossfun is not None:
            self._set_gradients(lossfun(*args, **kwds))
        self._step()

    def _set_gradients(self, loss: Variable) -> None:
        (self.target.cleargrads if self._use_cleargrads else self.target.zerograds)()
        loss.backward(loss_scale=self._scale_in_a_trace() if open_tapes else self._loss_scale)

    def _scale_in_a_trace(self) -> Array | None:
        def way_to_start() -> tuple[bool, ...]:
            return self._use_cleargrads, self._loss_scale is None, is_gpu_array(self._loss_scale)

        listener().assumes("the optimizer's loss scale", way_to_start)
        return None if self._loss_scale is None else self._current_scale()

    @effect
    def _current_scale(self) -> Array:
        return force_array(self._loss_scale, np.float64)

    @effect
    def _step(self) -> None:
        routine = self._routine
        if routine and self._does_nothing_else() and routine.repeat(list(self.target.params())):
            self.t += 1
            return
        self.reallocate_cleared_grads()
        if self._scale_growth is not None and self._device_can_skip_steps():
            gradients = [param.grad for param in self.target.params(include_uninit=False)]
            self._overflowed = many.any_not_finite(tuple(gradients))
            self._alarm.watch(self._loss_scale, self._overflowed, self.t)
            self._update_params(unless=self._overflowed)
        else:
            self.check_nan_in_grads()
            if self.is_safe_to_update():
                self._update_params()
            else:
                count_steps((self,))
        self.update_loss_scale()
        # Looking for a routine takes time, so a model that has none tries less and less often.
        is_due = self.t & (self.t - 1) == 0 or self.t % 256 == 0
        is_plain = (routine or is_due) and self._does_nothing_else()
        self._routine = routine_for(list(self.target.params())) if is_plain else None

    def _does_nothing_else(self) -> bool:
        return not (open_tapes or self._hooks._hooks or self._scale_growth or self._is_overridden())

    def _is_overridden(self) -> bool:
        return _step_parts(type(self)) != _OWN_STEP_PARTS or not _STEP_PARTS.isdisjoint(vars(self))

    def _device_can_skip_steps(self) -> bool:
        """Users' code must not run in a skipped step, so with any the host has to know."""
        return (
            not config.debug
            and not self._is_overridden()
            and all(is_built_in(hook) for _, hook in self._hooks.named())
            and steps_are_plain_on_one_gpu(
                [param for param in self._distinct_params() if param._array is not None]
            )
        )

    def _update_params(self, unless: Array | None = None) -> None:
        params = self._distinct_params()
        with at_true_scale([(rule, p) for p in params if (rule := p.update_rule) is not None]):
            self.call_hooks("pre")
            count_steps((self,))
            update_all(params, unless)
            self.call_hooks("post")


_OWN_STEP_PARTS = _step_parts(GradientMethod)

"""The base classes of optimizers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from chainer_lite.backends.arrays import Array, force_array, is_gpu_array
from chainer_lite.configuration import config
from chainer_lite.configuration.slips import warn_user
from chainer_lite.core import history
from chainer_lite.core.link import Link
from chainer_lite.core.listening import effect, listener
from chainer_lite.core.parameter import Parameter
from chainer_lite.core.serializer import AbstractSerializer, expect_no_other_keys, optional
from chainer_lite.core.variable import Variable
from chainer_lite.kernels import many
from chainer_lite.kernels.recording import open_tapes
from chainer_lite.optimizers.dynamic_scale import PendingStep, next_scale
from chainer_lite.optimizers.formula_rule import FormulaRule
from chainer_lite.optimizers.hook_table import Hook, HookTable, is_built_in
from chainer_lite.optimizers.hyperparameter import Hyperparameter, mark_complete
from chainer_lite.optimizers.joint_update import steps_are_plain_on_one_gpu, update_all
from chainer_lite.optimizers.misnamed import advice, report_if_misnamed
from chainer_lite.optimizers.routine import Routine, routine_for
from chainer_lite.optimizers.rule_book import RuleBook
from chainer_lite.optimizers.settings import StartingSettings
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
    """Updates the parameters of the link that `setup` gives it."""

    target: Link = None  # type: ignore[assignment]
    epoch = 0
    use_auto_new_epoch = False

    _hooks: HookTable
    _scale_growth: float | None = None  # per step; None unless the scale is dynamic
    # Under dynamic scaling on a GPU these three are arrays there.
    _loss_scale: Any = None
    _overflowed: Any = False
    _ever_overflowed: Any = False
    _pending: PendingStep | None = None
    _starting_settings: StartingSettings | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        optimizer = super().__new__(cls)
        history.optimizers[id(optimizer)] = optimizer
        return optimizer

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return vars(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dict__ and not name.startswith("_"):
            self._check_new_attribute(name)
        super().__setattr__(name, value)

    def _check_new_attribute(self, name: str) -> None:
        if not isinstance(hyperparam := getattr(self, "hyperparam", None), Hyperparameter):
            return
        member = getattr(type(self), name, None)
        if isinstance(member, property) and member.fset is None:
            remedy = advice(name, hyperparam.get_dict().keys() - {name}, "") or ""
            raise AttributeError(f"{type(self).__name__}.{name} cannot be set. {remedy}".rstrip())
        if self.target is not None and not hasattr(type(self), name):
            known = hyperparam.get_dict()
            has_proxies = all(hasattr(type(self), key) for key in known)
            report_if_misnamed(name, known, "" if has_proxies else "hyperparam.")

    @property
    def t(self) -> int:
        """The number of updates so far. One that loss scaling has skipped does not count."""
        if self._pending is not None:
            self._settle()
        count: int = self.__dict__.get("t", 0)
        return count

    @t.setter
    def t(self, count: int) -> None:
        if self._pending is not None:
            self._settle()
        self.__dict__["t"] = count

    def _settle(self) -> None:
        """Take the latest step out of the counts, if a GPU has skipped it."""
        pending, self._pending = self._pending, None
        if pending is not None and pending.was_skipped():
            for counter in pending.counters:
                counter.t -= 1
            warn_user(f"A gradient is not finite at step {self.t}, so the step is skipped.")

    def setup(self, link: Link) -> Self:
        """Start optimizing `link`, and return this optimizer."""
        if not isinstance(link, Link):
            raise TypeError(f"An optimizer's target must be a Link, not a {type(link).__name__}.")
        link._check_constructed()
        warn_of_strays(link)
        self.target = link
        self.t = self.epoch = 0
        self._hooks = HookTable()
        self._starting_settings = StartingSettings()
        self._starting_settings.note_new_parts(self)
        mark_complete(getattr(self, "hyperparam", None))
        return self

    def _check_set_up(self) -> None:
        if self.target is None:
            raise RuntimeError(f"This {type(self).__name__} has no target. Call setup(link) first.")

    def _distinct_params(self) -> list[Parameter]:
        """The target's parameters. A tied one comes once."""
        self._check_set_up()
        return list(dict.fromkeys(self.target.params()))

    def _trained_params(self) -> list[Parameter]:
        """Those of the target's parameters that are not frozen."""
        return [
            param
            for param in self._distinct_params()
            if param._is_trained
            # An optimizer that is no GradientMethod needs no rules.
            or (param.update_rule is None and param.requires_grad and param._starts_enabled)
        ]

    def _show_rules(self) -> None:
        """Make each parameter's `update_rule` the one that this optimizer has for it."""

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

        It is called as `hook(optimizer)`, or as `hook(rule, param)` for each parameter that is not
        frozen if it has a true `call_for_each_param`. It sees gradients without the loss scale.
        """
        self._check_set_up()
        self._hooks.add(hook, name, timing)
        if self._starting_settings is not None:
            self._starting_settings.note_new_parts(self)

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
            call_for_all(self._trained_params())
        else:
            for param in self._trained_params():
                hook(param.update_rule, param)

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the counters, the rules' states, the loss scale and changed hyperparameters.

        The link is not included.
        """
        self._check_set_up()
        self._show_rules()
        self.t = serializer("t", self.t)
        self.epoch = serializer("epoch", self.epoch)
        stored_paths = self.target._stored_paths(serializer)
        for own_path, param in self.target.namedparams():
            if param.update_rule is not None:
                path = stored_paths.get(own_path, own_path)
                expect_no_other_keys(part := serializer[path])
                param.update_rule._serialize_for(param, part, path.lstrip("/"))
        if self._starting_settings is not None:
            self._starting_settings.serialize(self, serializer)
        if self._scale_growth is not None:
            self._loss_scale = optional(serializer, "_loss_scale", float(self._loss_scale))
            ever_overflowed = bool(self._ever_overflowed)
            self._ever_overflowed = optional(serializer, "_ever_overflowed", ever_overflowed)

    def loss_scaling(self, interval: int = 1000, scale: float | None = None) -> None:
        """Scale the loss in `update(lossfun)`, so that small 16-bit gradients survive.

        Without `scale` it is dynamic. It starts at 1 and doubles at each step until a gradient
        overflows. Each overflow skips its step and halves the scale, which from then on takes
        `interval` steps to double. It stays between 2**-14 and 65,504.

        With built-in rules and hooks on one GPU, the device decides all that by itself. The warning
        of a skipped step then comes with the next update.
        """
        listener().refuses("sets the loss scale")
        if scale is not None:
            self.set_loss_scale(scale)
            self._scale_growth, self._overflowed = None, False
        elif interval < 1:
            raise ValueError(f"interval must be at least 1, but is {interval}.")
        else:
            self._scale_growth, self._loss_scale = 2 ** (1 / interval), 1.0
            self._ever_overflowed = False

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
            warn_user(
                f"The gradient of {path} is not finite at step {self.t} with loss scale "
                f"{self._loss_scale}, so the step is skipped."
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
    _use_fp32_update: bool | None = None  # None leaves it to the rules
    _routine: Routine | None = None
    _book: RuleBook | None = None
    _entered: frozenset[Parameter] = frozenset()  # the parameters that the book has rules for

    def __init__(self) -> None:
        self.hyperparam = Hyperparameter()

    def create_update_rule(self) -> UpdateRule:
        """Return a new rule, whose hyperparameters inherit from `self.hyperparam`."""
        raise NotImplementedError(f"{type(self).__name__} must define create_update_rule.")

    def setup(self, link: Link) -> Self:
        super().setup(link)
        params = self._distinct_params()
        self._book, self._entered, self._routine = RuleBook(), frozenset(params), None
        self._book.enter(params, self._issue_rule)
        return self

    def _issue_rule(self) -> UpdateRule:
        rule = self.create_update_rule()
        rule._is_issued = True
        mark_complete(getattr(rule, "hyperparam", None))
        if self._use_fp32_update is not None:
            rule.use_fp32_update(self._use_fp32_update)
        return rule

    def _show_rules(self, params: list[Parameter] | None = None) -> None:
        params = self._distinct_params() if params is None else params
        self._book = self._book or RuleBook()
        if len(params) != len(self._entered) or not self._entered.issuperset(params):
            self._book.admit([p for p in params if p not in self._entered], self._issue_rule)
            self._entered = frozenset(params)
        self._book.show(params, self._issue_rule)

    def _trained_params(self) -> list[Parameter]:
        params = self._distinct_params()
        self._show_rules(params)
        return [param for param in params if param._is_trained]

    def use_cleargrads(self, use: bool = True) -> None:
        """Choose whether `update(lossfun)` clears the old gradients or sets them to zero."""
        self._use_cleargrads = use

    def use_fp32_update(self, flag: bool = True) -> None:
        """Call `UpdateRule.use_fp32_update` for every parameter, present or future."""
        self._use_fp32_update = flag
        if self.target is not None:
            self._show_rules()
            for rule in self.target._update_rules():
                rule.use_fp32_update(flag)

    def reallocate_cleared_grads(self) -> None:
        """Give a gradient of zero to each initialized parameter that needs one and has none."""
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
        params, steps = self._trained_params(), self.t
        if steps == 0:
            self._warn_if_no_gradient(params)
            if self._starting_settings is not None:
                self._starting_settings.note_first_step(self)
        self.reallocate_cleared_grads()
        if self._scale_growth is not None and self._device_can_skip_steps(params):
            gradients = [param.grad for param in params if param._array is not None]
            self._overflowed = many.any_not_finite(tuple(gradients))
            self._update_params(params, unless=self._overflowed)
            self._pending = PendingStep(self._overflowed, [self, *[p.update_rule for p in params]])
        else:
            self.check_nan_in_grads()
            if self.is_safe_to_update():
                self._update_params(params)
        self.update_loss_scale()
        # Looking for a routine takes time, so a model that has none tries less and less often.
        is_due = steps & (steps + 1) == 0 or steps % 256 == 255
        is_plain = ((routine and routine.has_repeated) or is_due) and self._does_nothing_else()
        self._routine = routine_for(list(self.target.params()), params) if is_plain else None

    def _warn_if_no_gradient(self, params: list[Parameter]) -> None:
        """Users' hooks and rules may do without one."""
        if (
            params
            and all(param._current_grad() is None and param._array is not None for param in params)
            and all(isinstance(p.update_rule, FormulaRule) for p in params)
            and self._hooks.are_built_in()
        ):
            warn_user(
                f"No parameter has a gradient in the first update of this {type(self).__name__}. "
                "The order is `cleargrads`, `backward`, `update`, and the forward pass must run "
                "outside `no_backprop_mode`."
            )

    def _does_nothing_else(self) -> bool:
        return not (open_tapes or self._hooks._hooks or self._scale_growth or self._is_overridden())

    def _is_overridden(self) -> bool:
        return _step_parts(type(self)) != _OWN_STEP_PARTS or not _STEP_PARTS.isdisjoint(vars(self))

    def _device_can_skip_steps(self, params: list[Parameter]) -> bool:
        """Users' code must not run in a skipped step, so with any the host has to know."""
        return (
            not config.debug
            and not self._is_overridden()
            and self._hooks.are_built_in()
            and steps_are_plain_on_one_gpu([param for param in params if param._array is not None])
        )

    def _update_params(self, params: list[Parameter], unless: Array | None = None) -> None:
        history.before_overwriting(params)
        has_users_hooks = not self._hooks.are_built_in()
        shown = self._distinct_params() if has_users_hooks else params  # they may look at any
        with at_true_scale([(rule, p) for p in shown if (rule := p.update_rule) is not None]):
            self.call_hooks("pre")
            if has_users_hooks:  # they may have frozen or thawed a parameter, or built a graph
                params = self._trained_params()
                history.before_overwriting(params)
            count_steps((self,))
            update_all(params, unless)
            self.call_hooks("post")


_OWN_STEP_PARTS = _step_parts(GradientMethod)

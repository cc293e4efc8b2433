"""Optimizers that step by an update rule for each parameter."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from chainer_lite.autograd import history
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, force_array, is_gpu_array
from chainer_lite.configuration import config
from chainer_lite.configuration.slips import warn_user
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.kernels.registry import active_tracers, kernel
from chainer_lite.model.link import Link, loose_parts
from chainer_lite.model.parameter import Parameter
from chainer_lite.optimizers.formula_rule import FormulaRule
from chainer_lite.optimizers.hook_table import Hook
from chainer_lite.optimizers.hyperparameter import Hyperparameter, mark_complete
from chainer_lite.optimizers.joint_update import steps_are_plain_on_one_gpu, update_all
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.optimizers.routine import Routine, routine_for
from chainer_lite.optimizers.rule_book import RuleBook
from chainer_lite.optimizers.true_scale import at_true_scale
from chainer_lite.optimizers.update_rule import UpdateRule
from chainer_lite.tracing.hooks import active_tracer, effect

# A subclass that overrides one of these expects it to be called at each step.
_STEP_PARTS = frozenset(
    {"call_hook", "call_hooks", "reallocate_cleared_grads"}
    | {"check_nan_in_grads", "is_safe_to_update", "update_loss_scale"}
)
_step_parts = operator.attrgetter(*_STEP_PARTS)


@kernel
def _count_step(optimizer: Optimizer) -> None:
    optimizer.__dict__["t"] += 1  # the property is slow, and has nothing to settle during a step


class GradientMethod(Optimizer):
    """An optimizer that gives each parameter an UpdateRule, made by `create_update_rule`."""

    _has_rules = True
    _use_cleargrads = True
    _use_fp32_update: bool | None = None  # None leaves it to the rules
    _routine: Routine | None = None
    _book: RuleBook | None = None
    _stepping: list[Parameter] | None = None  # the trained ones, while nothing can change them

    def __init__(self) -> None:
        self.hyperparam = Hyperparameter()

    def create_update_rule(self) -> UpdateRule:
        """Return a new rule, whose hyperparameters inherit from `self.hyperparam`."""
        raise NotImplementedError(f"{type(self).__name__} must define create_update_rule.")

    def setup(self, link: Link) -> Self:
        super().setup(link)
        self._book, self._routine = RuleBook(), None
        self._book.enter(self._distinct_params(), self._issue_rule)
        return self

    def _issue_rule(self) -> UpdateRule:
        rule = self.create_update_rule()
        rule._is_issued = True
        mark_complete(getattr(rule, "hyperparam", None))
        if self._use_fp32_update is not None:
            rule.use_fp32_update(self._use_fp32_update)
        return rule

    def _book_for(self, params: list[Parameter]) -> RuleBook:
        """The book, once it has a rule for each of these."""
        book = self._book = self._book or RuleBook()
        book.admit(params, self._issue_rule)
        return book

    def _named_rules(self) -> list[tuple[str, Parameter, Any]]:
        book = self._book_for(self._distinct_params())
        return [(path, param, book.rule_of(param)) for path, param in self.target.namedparams()]

    def _trained_params(self) -> list[Parameter]:
        """This also makes each parameter's `update_rule` the one of this optimizer."""
        if self._stepping is not None:
            return self._stepping
        trained, book = [], self._book
        for param in self._distinct_params():
            if param._rule_book is not book or book is None:
                self._book_for([param]).show([param])
            rule = param.update_rule
            if rule is not None and rule.enabled and param._node.requires_grad:
                trained.append(param)
        return trained

    def use_cleargrads(self, use: bool = True) -> None:
        """Choose whether `update(lossfun)` clears the old gradients or sets them to zero."""
        self._use_cleargrads = use

    def use_fp32_update(self, flag: bool = True) -> None:
        """Call `UpdateRule.use_fp32_update` for every parameter, present or future."""
        self._use_fp32_update = flag
        if self.target is not None:
            for _, _, rule in self._named_rules():
                if rule is not None:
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
        loss.backward(loss_scale=self._scale_in_a_trace() if active_tracers else self._loss_scale)

    def _scale_in_a_trace(self) -> Array | None:
        def kind_of_scale() -> tuple[bool, bool]:
            return self._loss_scale is None, is_gpu_array(self._loss_scale)

        is_absent, _ = active_tracer().guard("the kind of loss scale", kind_of_scale)
        return None if is_absent else self._current_scale()

    @effect
    def _current_scale(self) -> Array:
        return force_array(self._loss_scale, np.float64)

    @effect
    def _step(self) -> None:
        if self._loose_parts_seen != loose_parts.count:
            self._look_for_strays()
        routine = self._routine
        if routine and self._does_nothing_else() and routine.repeat(list(self.target.params())):
            _count_step(self)
            return
        params, steps = self._trained_params(), self.t
        if steps == 0:
            self._warn_if_nothing_learns(params)
            if self._starting_settings is not None:
                self._starting_settings.note_first_step(self)
        self.reallocate_cleared_grads()
        if self._alarm and self._scale_growth and self._device_can_skip_steps(params):
            gradients = [param.grad for param in params if param._array is not None]
            self._overflowed = multi_tensor.any_not_finite(tuple(gradients))
            self._update_params(params, unless=self._overflowed)
            rules = [param.update_rule for param in params]
            self._alarm.watch(self._overflowed, [weakref.proxy(self), *rules])  # no cycle
        else:
            self.check_nan_in_grads()
            if self.is_safe_to_update():
                self._update_params(params)
        self.update_loss_scale()
        # Looking for a routine takes time, so a model that has none tries less and less often.
        is_due = steps & (steps + 1) == 0 or steps % 256 == 255
        is_plain = ((routine and routine.has_repeated) or is_due) and self._does_nothing_else()
        if routine or is_plain:
            self._routine = routine_for(list(self.target.params()), params) if is_plain else None

    def _warn_if_nothing_learns(self, params: list[Parameter]) -> None:
        if not params and self._distinct_params():
            warn_user(
                f"All parameters are frozen in the first update of this {type(self).__name__}. "
                "`disable_update` holds until `enable_update`, also for a new optimizer."
            )
        elif (  # users' hooks and rules may do without a gradient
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
        return not (
            active_tracers or self._hooks._hooks or self._scale_growth or self._is_overridden()
        )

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
        is_overridden = self._is_overridden()
        if not (self._hooks._hooks or is_overridden):
            with at_true_scale([(param.update_rule, param) for param in params]):
                _count_step(self)
                update_all(params, unless)
            return
        runs_users_code = is_overridden or not self._hooks.are_built_in()
        self._stepping = None if runs_users_code else params
        try:
            pairs = [(param.update_rule, param) for param in self._params_for_hooks()]
            with at_true_scale([pair for pair in pairs if pair[0] is not None]):
                self.call_hooks("pre")
                if runs_users_code:  # it may have frozen a part, or built a graph
                    params = self._trained_params()
                    history.before_overwriting(params)
                _count_step(self)
                update_all(params, unless)
                self.call_hooks("post")
        finally:
            self._stepping = None


_OWN_STEP_PARTS = _step_parts(GradientMethod)

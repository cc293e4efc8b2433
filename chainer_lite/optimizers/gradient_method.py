"""Optimizers that step by an update rule for each parameter."""

from __future__ import annotations

import contextlib
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy import ndarray

from chainer_lite.autograd import history
from chainer_lite.autograd.gradient_forms import Gradient, UnsetGradient
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.arrays import Array, force_array, is_gpu_array
from chainer_lite.backends.tracers import active_tracer, active_tracers, effect
from chainer_lite.configuration import config
from chainer_lite.configuration.slips import warn_user
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.kernels.registry import STATEFUL, kernel
from chainer_lite.model.link import Link, loose_parts
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import AbstractSerializer, Deserializer, optional
from chainer_lite.optimizers.fused_step import FusedStep, is_fusable, is_fusable_on_one_gpu
from chainer_lite.optimizers.groups import GroupTable, Member, ParameterGroup
from chainer_lite.optimizers.hook_table import Hook
from chainer_lite.optimizers.hyperparameter import Hyperparameter, mark_complete
from chainer_lite.optimizers.mixed_precision import needs_unscale, unscaled
from chainer_lite.optimizers.moving_average import MovingAverage
from chainer_lite.optimizers.optimizer import Optimizer
from chainer_lite.optimizers.rule_book import RuleBook
from chainer_lite.optimizers.rules.formula_rule import FormulaRule
from chainer_lite.optimizers.shared_gradients import separate_gradients
from chainer_lite.optimizers.update_rule import UpdateRule, check_are_real

# A subclass that overrides one of these expects it to be called at each step.
_STEP_PARTS = frozenset(
    {"call_hook", "call_hooks", "reallocate_cleared_grads"}
    | {"check_nan_in_grads", "is_safe_to_update", "update_loss_scale"}
)
_step_parts = operator.attrgetter(*_STEP_PARTS)
_UNCHANGED = contextlib.nullcontext()


@kernel(STATEFUL, "numpy cupy")
def _count_step(optimizer: Optimizer) -> None:
    optimizer.__dict__["t"] += 1  # the property is slow, and has nothing to settle during a step


def _zero_if_cleared(param: Parameter, lazily: bool = False) -> None:
    if param._array is not None and param._current_grad() is None:
        if lazily:
            param._grad, param._loss_scale = UnsetGradient(0.0), None
        else:
            param.zerograd()


def _has_hooks(param: Parameter) -> bool:
    return isinstance(rule := param.update_rule, UpdateRule) and bool(rule._hooks._hooks)


class GradientMethod(Optimizer):
    """An optimizer that gives each parameter an UpdateRule, made by `create_update_rule`.

    A step checks the gradients for overflow, divides the loss scale out of them, calls the 'pre'
    hooks, updates each parameter that is not frozen, and calls the 'post' hooks.
    """

    _has_rules = True
    _use_cleargrads = True
    _use_fp32_update: bool | None = None  # None leaves it to the rules
    _fused_steps: Sequence[FusedStep | None] = ()  # of the last step; None in a copy
    _book: RuleBook | None = None
    _groups: GroupTable | None = None
    _moving_averages: tuple[MovingAverage, ...] = ()

    def __init__(self) -> None:
        self.hyperparam = Hyperparameter()

    def __setstate__(self, state: dict[str, Any]) -> None:
        caches = ("_routine", "_stepping")  # of release 0.1.0
        super().__setstate__({name: value for name, value in state.items() if name not in caches})

    def create_update_rule(self) -> UpdateRule:
        """Return a new rule, whose hyperparameters inherit from `self.hyperparam`."""
        raise NotImplementedError(f"{type(self).__name__} must define create_update_rule.")

    def setup(self, link: Link) -> Self:
        self._groups = None
        self._moving_averages = tuple([x for x in self._moving_averages if x._target is link])
        super().setup(link)
        self._book, self._fused_steps = RuleBook(), ()
        self._book.enter(self._distinct_params(), self._issue_rule)
        return self

    def add_group(self, members: Member | Iterable[Member], **values: float) -> ParameterGroup:
        """Give some links or parameters of the model hyperparameters of their own.

        A group's learning rate follows the optimizer's in proportion, so one schedule serves all.
        Groups may overlap, unless they set the same hyperparameter.

        ```python
        model = Chain(body=L.Linear(4, 8), head=L.Linear(8, 2))
        optimizer = optimizers.AdamW(1e-3, weight_decay=0.01).setup(model)
        body = optimizer.add_group(model.body, alpha=1e-4)
        optimizer.add_group([p for p in model.params() if p.name == "b"], weight_decay=0)
        optimizer.alpha /= 2
        assert body.alpha == 5e-5
        ```
        """
        active_tracer().graph_break("adds a group to an optimizer")
        self._trained_params()  # so that each parameter shows this optimizer's rule
        table = self._groups or GroupTable(self.target, self.hyperparam)
        group = table.add(members, values, is_late=self.t > 0)
        self._use_groups(table)
        return group

    def _use_groups(self, table: GroupTable) -> None:
        self._groups, self._fused_steps = table, ()
        table.attach((param, rule) for _, param, rule in self._named_rules())

    def add_moving_average(self, decay: float = 0.999) -> MovingAverage:
        """Keep an exponential moving average of the weights, which each step updates.

        It is saved with the optimizer. Inside `with average.applied():` the model has its values.
        """
        active_tracer().graph_break("adds a moving average to an optimizer")
        self._check_set_up()
        self._moving_averages += (average := MovingAverage(self.target, decay),)
        if self._starting_settings is not None:
            self._starting_settings.note_new_parts(self)
        return average

    def _serialize_parts(self, serializer: AbstractSerializer, paths: dict[str, str]) -> None:
        for number, average in enumerate(self._moving_averages):
            average._serialize(serializer[f"_moving_average{number}"], paths)
        if isinstance(serializer, Deserializer):
            if saved := optional(serializer, "_groups", ""):
                table = self._groups or GroupTable(self.target, self.hyperparam)
                table.load(saved, serializer)
                self._use_groups(table)
        elif self._groups is not None:
            serializer("_groups", self._groups.as_json())

    def _issue_rule(self) -> UpdateRule:
        rule = self.create_update_rule()
        rule._is_issued = True
        mark_complete(getattr(rule, "hyperparam", None))
        if self._use_fp32_update is not None:
            rule.use_fp32_update(self._use_fp32_update)
        return rule

    def _book_for(self, params: list[Parameter]) -> RuleBook:
        """Return the rule book, after giving a rule to each of these parameters that lacks one."""
        book = self._book = self._book or RuleBook()
        book.admit(params, self._issue_rule)
        return book

    def _named_rules(self) -> list[tuple[str, Parameter, Any]]:
        book = self._book_for(self._distinct_params())
        return [(path, param, book.rule_of(param)) for path, param in self.target.namedparams()]

    def _trained_params(self) -> list[Parameter]:
        self._check_set_up()
        return self._collect_trained(self.target.params(), zero_cleared_grads=False)

    def _collect_trained(
        self, params: Iterable[Parameter], zero_cleared_grads: bool
    ) -> list[Parameter]:
        """Return the parameters that are not frozen, and make each `update_rule` this optimizer's.

        `zero_cleared_grads` does the work of `reallocate_cleared_grads` in the same walk.
        """
        trained, book = [], self._book
        for param in dict.fromkeys(params):  # a tied one comes once
            if param._rule_book is not book or book is None:
                self._book_for([param]).show([param])
            if param._node.requires_grad:
                if is_trained := (rule := param.update_rule) is not None and rule.enabled:
                    trained.append(param)
                if type(param._grad) is not ndarray and zero_cleared_grads:
                    _zero_if_cleared(param, lazily=not is_trained)  # no step reads that one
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
            if type(param._grad) is not ndarray:
                _zero_if_cleared(param)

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
        self._add_gradients(loss)

    def _add_gradients(self, loss: Variable) -> None:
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
        if self.t == 0:
            self._before_first_step()
        runs_users_code = self._runs_users_code()
        is_only_update = not (runs_users_code or self._hooks._hooks or self._scale_growth)
        plan = self._fused_steps[0] if self._fused_steps and is_only_update else None
        params = list(self.target.params())
        is_planned = plan is not None and plan.holds(params)
        if not is_planned:  # some may be frozen, tied, or without a gradient
            params = self._collect_trained(params, zero_cleared_grads=not runs_users_code)
            if self._groups is not None:
                self._groups.attach((param, param.update_rule) for param in params)
            is_planned = plan is not None and plan.holds(params)
        self._check_hyperparameters()
        for average in self._moving_averages:
            average._before_step(params)
        if plan is not None and is_planned:
            # A plan holds only where nothing needs unscaling, so this is all that is left to do.
            self.__dict__["t"] += 1  # no tracer is looking, so this needs no kernel
            plan.run(None)
            self._update_averages(unless=None)
            return

        if runs_users_code:
            self.reallocate_cleared_grads()
        check_are_real(params)
        if self._hooks._hooks or any(map(_has_hooks, params)):
            separate_gradients(params)
        overflowed = self._check_overflow(params, runs_users_code)
        if overflowed is not None or self.is_safe_to_update():
            with self._unscaled(params, runs_users_code):
                self.call_hooks("pre")
                if runs_users_code:  # it may have frozen a part
                    params = self._trained_params()
                _count_step(self)
                self._update_params(params, unless=overflowed)
                self.call_hooks("post")
            self._update_averages(unless=overflowed)
        if overflowed is not None:
            self._uncount_if_skipped(params, overflowed)
        self.update_loss_scale()

    def _check_hyperparameters(self) -> None:
        """Raise, before a step changes anything, if they do not go together."""

    def _update_averages(self, unless: Array | None) -> None:
        for average in self._moving_averages:
            average._after_step(unless)

    def _update_params(self, params: list[Parameter], unless: Array | None) -> None:
        """Call each parameter's `update` in order, or a FusedStep in place of several in a row.

        A user's `update` may read or change other parameters, so no FusedStep reaches across one.
        """
        earlier, plans, has_ended_era = iter(self._fused_steps), [], False
        for are_fusable, run in itertools.groupby(params, is_fusable):
            members: Iterable[Parameter] = run  # lazy, so each is judged after the one before
            if are_fusable:
                fused, plan = list(members), next(earlier, None)
                if plan is None or not plan.holds(fused):
                    plan = FusedStep(fused)
                plan.run(unless)
                plans.append(plan)
                members = plan.left_out
            for param in members:
                if not has_ended_era:
                    history.before_overwriting(params)
                    has_ended_era = True
                param.update()
        self.__dict__["_fused_steps"] = plans  # `__setattr__` is slow

    def _runs_users_code(self) -> bool:
        """Whether a step calls a hook, an override or a patch whose effects are unknown."""
        return (
            _step_parts(type(self)) != _OWN_STEP_PARTS
            or not _STEP_PARTS.isdisjoint(self.__dict__)
            or (bool(self._hooks._hooks) and not self._hooks.are_built_in())
        )

    def _before_first_step(self) -> None:
        self._warn_if_nothing_learns(self._trained_params())
        if self._starting_settings is not None:
            self._starting_settings.note_first_step(self)

    def _check_overflow(self, params: list[Parameter], runs_users_code: bool) -> Array | None:
        """Look for gradients that are not finite.

        If a GPU can skip the step by itself, return its flag and do not wait. Users' code must not
        run in a skipped step, so with any of that the host finds out, and this returns None.
        """
        if self._scale_growth and self._overflow_check and not (runs_users_code or config.debug):
            initialized = [param for param in params if param._array is not None]
            if is_fusable_on_one_gpu(initialized):
                gradients: list[Gradient] = [param.grad for param in initialized]
                self._overflowed = flag = multi_tensor.any_not_finite(tuple(gradients))
                return flag
        self.check_nan_in_grads()
        return None

    def _uncount_if_skipped(self, params: list[Parameter], overflowed: Array) -> None:
        assert self._overflow_check is not None
        rules = [param.update_rule for param in params]
        self._overflow_check.watch(overflowed, [weakref.proxy(self), *rules])  # no cycle

    def _unscaled(
        self, params: list[Parameter], runs_users_code: bool
    ) -> contextlib.AbstractContextManager[object]:
        """A context in which hooks and rules see unscaled gradients, and master copies."""
        pairs = []
        for param in self._params_for_hooks() if runs_users_code else params:
            rule = param.update_rule
            if rule is not None and param._array is not None and needs_unscale(rule, param):
                pairs.append((rule, param))
        if pairs or runs_users_code:  # the weights may change outside `_update_params`
            history.before_overwriting(params)
        return unscaled(pairs) if pairs else _UNCHANGED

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


_OWN_STEP_PARTS = _step_parts(GradientMethod)

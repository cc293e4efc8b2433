"""The base class of optimizers: their target, hooks, loss scale and files."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

from chainer_lite.autograd import history
from chainer_lite.autograd.gradient_forms import Gradient
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.tracers import active_tracer, effect
from chainer_lite.configuration.slips import warn_user
from chainer_lite.kernels.arrays import multi_tensor
from chainer_lite.model.link import Link, loose_parts
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import AbstractSerializer, expect_no_other_keys, optional
from chainer_lite.optimizers.hook_table import Hook, HookTable, is_built_in
from chainer_lite.optimizers.hyperparameter import Hyperparameter, mark_complete
from chainer_lite.optimizers.loss_scaling import DeferredOverflowCheck, next_scale
from chainer_lite.optimizers.misnamed import advice, report_if_misnamed
from chainer_lite.optimizers.settings import StartingSettings
from chainer_lite.optimizers.strays import find_strays


def _recording_overwrites(update: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the `update` of an optimizer without rules, so that graphs learn of its writes."""

    @functools.wraps(update)
    def call(optimizer: Optimizer, *args: Any, **kwds: Any) -> Any:
        _before_update(optimizer)
        result = update(optimizer, *args, **kwds)
        _after_update(optimizer)
        return result

    return call


@effect
def _before_update(optimizer: Optimizer) -> None:
    if optimizer.target is not None and history.keeps_copies():
        history.before_overwriting(optimizer._trained_params())


@effect
def _after_update(optimizer: Optimizer) -> None:
    if optimizer.target is not None:
        history.Weights(optimizer._trained_params()).end_era(may_copy=False)


class Optimizer:
    """The base class of optimizers, which update the parameters of the link given to `setup`.

    A subclass defines `update`. Most derive from `GradientMethod`, which does that for them.
    """

    target: Link = None  # type: ignore[assignment]
    epoch = 0
    use_auto_new_epoch = False

    _has_rules: ClassVar[bool] = False
    _hooks: HookTable
    _scale_growth: float | None = None  # per step; None unless the scale is dynamic
    # Under dynamic scaling on a GPU these three are arrays there.
    _loss_scale: Any = None
    _overflowed: Any = False
    _ever_overflowed: Any = False
    _loose_parts_seen = 0
    _strays: frozenset[str] = frozenset()  # the places that have been reported
    _overflow_check: DeferredOverflowCheck | None = None
    _starting_settings: StartingSettings | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "update" in vars(cls) and not cls._has_rules:
            cls.update = _recording_overwrites(cls.update)  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        if self._overflow_check is not None:
            self._overflow_check.settle()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_alarm" in state:  # the name in release 0.1.0
            self._overflow_check = vars(self).pop("_alarm")
        if self.target is not None:
            history.optimizers[id(self)] = self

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
        if self._overflow_check is not None:
            self._overflow_check.settle()
        count: int = self.__dict__.get("t", 0)
        return count

    @t.setter
    def t(self, count: int) -> None:
        if self._overflow_check is not None:
            self._overflow_check.settle()
        self.__dict__["t"] = count

    def setup(self, link: Link) -> Self:
        """Start optimizing `link`, and return this optimizer."""
        if not isinstance(link, Link):
            raise TypeError(f"An optimizer's target must be a Link, not a {type(link).__name__}.")
        link._check_constructed()
        self.target, self._strays = link, frozenset()
        history.optimizers[id(self)] = self
        self._look_for_strays()
        self.t = self.epoch = 0
        self._hooks = HookTable()
        self._starting_settings = StartingSettings()
        self._starting_settings.note_new_parts(self)
        mark_complete(getattr(self, "hyperparam", None))
        return self

    def _look_for_strays(self) -> None:
        self._loose_parts_seen = loose_parts.count
        others = (other for other in history.optimizers.values() if other is not self)
        strays = find_strays(self.target, others)
        new, self._strays = [name for name in strays if name not in self._strays], frozenset(strays)
        if new:
            warn_user(
                f"{', '.join(new)} is not registered, so it will not be trained. In a Chain, "
                "assign links inside `with self.init_scope():`, and put a list of them in a "
                "ChainList. If it is meant to stay as it is, call its `disable_update()`."
            )

    def _check_set_up(self) -> None:
        if self.target is None:
            raise RuntimeError(f"This {type(self).__name__} has no target. Call setup(link) first.")

    def _distinct_params(self) -> list[Parameter]:
        """The target's parameters. A tied one comes once."""
        self._check_set_up()
        return list(dict.fromkeys(self.target.params()))

    def _trained_params(self) -> list[Parameter]:
        """The target's parameters that are not frozen."""
        return [p for p in self._distinct_params() if p.requires_grad and p._allows_updates]

    def _params_for_hooks(self) -> list[Parameter]:
        """The parameters whose gradients a step may read. A user's hook may read frozen ones."""
        return self._trained_params() if self._hooks.are_built_in() else self._distinct_params()

    def _named_rules(self) -> list[tuple[str, Parameter, Any]]:
        """Each parameter with its path, and the rule that this optimizer has for it or None."""
        return [(path, param, param.update_rule) for path, param in self.target.namedparams()]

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
        """Call one hook, for the optimizer or for each parameter as `add_hook` describes."""
        if not getattr(hook, "call_for_each_param", False):
            hook(self)
        elif is_built_in(hook) and (call_for_all := getattr(hook, "_call_for_all", None)):
            call_for_all(self._trained_params())
        else:
            for param in self._trained_params():
                hook(param.update_rule, param)

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Save or load the counters, the rules' states, the loss scale and changed hyperparameters.

        Groups and moving averages are included, and the link is not.
        """
        self._check_set_up()
        self.t = serializer("t", self.t)
        self.epoch = serializer("epoch", self.epoch)
        stored_paths = self.target._stored_paths(serializer)
        for own_path, param, rule in self._named_rules():
            if rule is not None:
                path = stored_paths.get(own_path, own_path)
                expect_no_other_keys(part := serializer[path], rule)
                rule._serialize_for(param, part, path.lstrip("/"))
        self._serialize_parts(serializer, stored_paths)
        if self._starting_settings is not None:
            self._starting_settings.serialize(self, serializer)
        if self._scale_growth is not None:
            self._loss_scale = optional(serializer, "_loss_scale", float(self._loss_scale))
            ever_overflowed = bool(self._ever_overflowed)
            self._ever_overflowed = optional(serializer, "_ever_overflowed", ever_overflowed)

    def _serialize_parts(self, serializer: AbstractSerializer, paths: dict[str, str]) -> None:
        """Save or load what a subclass adds. `paths` maps the target's paths to the file's."""

    def loss_scaling(self, interval: int = 1000, scale: float | None = None) -> None:
        """Scale the loss in `update(lossfun)`, so that small 16-bit gradients survive.

        Without `scale` it is dynamic. It starts at 1 and doubles at each step until a gradient
        overflows. Each overflow skips its step and halves the scale, which from then on takes
        `interval` steps to double. It stays between 2**-14 and 65,504.

        With built-in rules and hooks on one GPU, the device decides all that by itself. The warning
        of a skipped step then comes with the next update.
        """
        active_tracer().graph_break("sets the loss scale")
        if scale is not None:
            self.set_loss_scale(scale)
            self._scale_growth, self._overflowed = None, False
        elif interval < 1:
            raise ValueError(f"interval must be at least 1, but is {interval}.")
        else:
            self._scale_growth, self._loss_scale = 2 ** (1 / interval), 1.0
            self._overflow_check, self._ever_overflowed = (
                self._overflow_check or DeferredOverflowCheck(),
                False,
            )

    def set_loss_scale(self, loss_scale: float) -> None:
        """Set the factor on the loss in `update(lossfun)`. A dynamic scale goes on from there."""
        active_tracer().graph_break("sets the loss scale")
        if not loss_scale > 0:
            raise ValueError(f"The loss scale must be positive, but is {loss_scale}.")
        self._loss_scale = float(loss_scale)

    def check_nan_in_grads(self) -> None:
        """Under dynamic loss scaling, note whether any gradient is not finite."""
        if self._scale_growth is None:
            return
        checked = set(self._params_for_hooks())
        found: list[tuple[str, Gradient]] = [
            (path, param.grad)
            for path, param in self.target.namedparams(include_uninit=False)
            if param in checked and param._current_grad() is not None
        ]
        self._overflowed = any(
            multi_tensor.any_not_finite(tuple([gradient for _, gradient in group]))
            for group in multi_tensor.by_device(found, lambda pair: pair[1])
        )
        if self._overflowed:
            self._ever_overflowed = True
            path = next(
                path for path, gradient in found if multi_tensor.any_not_finite((gradient,))
            )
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

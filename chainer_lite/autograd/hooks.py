"""Callbacks around every op or link, or around one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

from chainer_lite.backends.arrays import Array
from chainer_lite.configuration import config, global_config

if TYPE_CHECKING:
    from chainer_lite.autograd.function_node import FunctionNode

__capture__ = "watched"


class _Hook:
    """A hook. Inside `with hook:`, it applies to everything that this thread or task runs."""

    name: str
    _registry: ClassVar[str]  # the key in `config` of the active hooks of this kind
    added: Callable[..., None]
    deleted: Callable[..., None]

    def __enter__(self) -> Self:
        active = getattr(config, self._registry)
        if self.name in active:
            raise KeyError(f"A hook named {self.name!r} is already active.")
        self.added(None)
        setattr(config, self._registry, {**active, self.name: self})
        return self

    def __exit__(self, *exception: object) -> None:
        active = dict(getattr(config, self._registry))
        del active[self.name]
        if active or getattr(global_config, self._registry):
            setattr(config, self._registry, active)
        else:
            delattr(config, self._registry)
        self.deleted(None)


class FunctionHook(_Hook):
    """Callbacks around ops: all of them inside `with hook:`, or one after `node.add_hook(hook)`.

    `function` is the FunctionNode. In the backward pass, `in_data` has None for the inputs that
    were not retained. Hooks that are active together need different names.
    """

    name = "FunctionHook"
    _registry = "_function_hooks"

    def added(self, function: FunctionNode | None) -> None:
        """Called when the hook is added to `function`, which is None for a `with` block."""

    def deleted(self, function: FunctionNode | None) -> None:
        """Called when the hook is removed from `function`, which is None for a `with` block."""

    def forward_preprocess(self, function: FunctionNode, in_data: tuple[Array, ...]) -> None:
        """Called before the op's forward pass."""

    def forward_postprocess(self, function: FunctionNode, in_data: tuple[Array, ...]) -> None:
        """Called after the op's forward pass."""

    def backward_preprocess(
        self, function: FunctionNode, in_data: tuple[Array, ...], out_grad: tuple[Array | None, ...]
    ) -> None:
        """Called before the op's backward pass. `out_grad` has the outputs' gradients."""

    def backward_postprocess(
        self, function: FunctionNode, in_data: tuple[Array, ...], out_grad: tuple[Array | None, ...]
    ) -> None:
        """Called after the op's backward pass."""


@dataclasses.dataclass(frozen=True)
class LinkCall:
    """A call of a link, as `LinkHook.forward_preprocess` sees it."""

    link: Any
    forward_name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class FinishedLinkCall(LinkCall):
    """A call of a link with its result, as `LinkHook.forward_postprocess` sees it."""

    out: Any


class LinkHook(_Hook):
    """Callbacks around links: all of them inside `with hook:`, or one after `link.add_hook(hook)`.

    `args` has the attributes `link`, `forward_name`, `args` and `kwargs`, and afterwards `out`.
    """

    name = "LinkHook"
    _registry = "_link_hooks"

    def added(self, link: Any) -> None:
        """Called when the hook is added to `link`, which is None for a `with` block."""

    def deleted(self, link: Any) -> None:
        """Called when the hook is removed from `link`, which is None for a `with` block."""

    def forward_preprocess(self, args: LinkCall) -> None:
        """Called before the link runs."""

    def forward_postprocess(self, args: FinishedLinkCall) -> None:
        """Called after the link has returned."""

    def _forward_failed(self, link: Any) -> None:
        """Called if the link or a hook raises, perhaps before this hook's `forward_preprocess`."""


def function_hooks_table() -> dict[str, Any]:
    """The active function hooks by name. Adding or removing an entry takes effect."""
    return _own_table(FunctionHook._registry)


def link_hooks_table() -> dict[str, Any]:
    """The active link hooks by name. Adding or removing an entry takes effect."""
    return _own_table(LinkHook._registry)


def _own_table(registry: str) -> dict[str, Any]:
    if registry not in vars(config):  # all threads share the default
        setattr(config, registry, {})
    table: dict[str, Any] = getattr(config, registry)
    return table


def add_local_hook(
    owner: object, hooks: dict[str, Any], kind: type[_Hook], hook: Any, name: str | None
) -> None:
    if not isinstance(hook, kind):
        raise TypeError(f"The hook must be a {kind.__name__}, not a {type(hook).__name__}.")
    name = hook.name if name is None else name
    if name in hooks:
        raise KeyError(f"There already is a hook named {name!r}. Give this one another name.")
    hook.added(owner)
    hooks[name] = hook


def delete_local_hook(owner: object, hooks: dict[str, Any], name: str) -> None:
    if name not in hooks:
        raise KeyError(f"There is no hook named {name!r}.")
    hooks[name].deleted(owner)
    del hooks[name]

"""The hooks of an optimizer or an update rule."""

from __future__ import annotations

from collections.abc import Callable

from chainer_lite.backends.tracers import active_tracer
from chainer_lite.support.declarations import provides

Hook = Callable[..., None]


def is_built_in(hook: Hook) -> bool:
    """Whether the hook is known to change nothing but gradients. A subclass or a patch is not."""
    parts = type(hook), type(hook).__call__
    return all(provides(str(getattr(part, "__module__", "")), "optimizer hooks") for part in parts)


class HookTable:
    """Hooks by name, in the order of registration. Each runs before or after the update."""

    def __init__(self) -> None:
        self._hooks: dict[str, tuple[str, Hook]] = {}

    def add(self, hook: Hook, name: str | None, timing: str) -> None:
        active_tracer().graph_break("adds a hook to an optimizer")
        if not callable(hook):
            raise TypeError(f"A hook must be callable, and {hook!r} is not.")
        if timing == "auto":
            timing = getattr(hook, "timing", "pre")
        if timing not in ("pre", "post"):
            raise ValueError(f"timing must be 'pre', 'post' or 'auto', not {timing!r}.")
        name = name or getattr(hook, "name", None) or getattr(hook, "__name__", None)
        if name is None:
            raise ValueError(f"The hook {hook!r} has no name, so add_hook must be given one.")
        if name in self._hooks:
            raise KeyError(f"There already is a hook named {name!r}. Give this one another name.")
        self._hooks[name] = (timing, hook)

    def remove(self, name: str) -> None:
        active_tracer().graph_break("removes a hook from an optimizer")
        if self._hooks.pop(name, None) is None:
            raise KeyError(f"There is no hook named {name!r}.")

    def named(self) -> list[tuple[str, Hook]]:
        return [(name, hook) for name, (_, hook) in self._hooks.items()]

    def are_built_in(self) -> bool:
        return all(is_built_in(hook) for _, hook in self._hooks.values())

    def at(self, timing: str) -> list[Hook]:
        if timing not in ("pre", "post"):
            raise ValueError(f"timing must be 'pre' or 'post', not {timing!r}.")
        if not self._hooks:
            return []
        return [hook for when, hook in self._hooks.values() if when == timing]

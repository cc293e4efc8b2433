"""Changing a setting for one block, function, generator or coroutine."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

from chainer_lite.configuration.defaults import autocast_dtype, config
from chainer_lite.configuration.settings import (
    MODE_SETTINGS,
    UNSET,
    LocalConfig,
    check_key,
    context_of,
    override,
    replace_overrides,
    with_mode_flag,
)

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Scope:
    """Some changed settings, as a context manager or a decorator."""

    __slots__ = ("_changes", "_context", "_entries")

    def __init__(self, changes: dict[str, Any], context: ContextVar[Any]) -> None:
        self._changes, self._context = changes, context
        self._entries: list[tuple[Any, Any]] = []  # the settings outside and inside

    def __enter__(self) -> None:
        outside = self._context.get()
        inside = type(outside)()
        inside.__dict__ = outside.__dict__ | self._changes
        self._entries.append((outside, inside))
        self._context.set(inside)

    def __exit__(self, *exception: object) -> None:
        outside, inside = self._entries.pop()
        if self._context.get() is inside:
            self._context.set(outside)
            return
        for name in self._changes:  # the block has made other changes, which stay
            override(self._context, name, vars(outside).get(name, UNSET))

    def __call__(self, function: _Function) -> _Function:
        # Each call has a scope of its own, since several threads or tasks may be in the function.
        setting = self._changes, self._context

        def call(*args: Any, **kwargs: Any) -> Any:
            with Scope(*setting):
                result = function(*args, **kwargs)
            if isinstance(result, types.GeneratorType):
                return _generate(_GeneratorScope(*setting), result)
            if isinstance(result, types.AsyncGeneratorType):
                return _async_generator_function(setting, lambda: result)()
            return _await(Scope(*setting), result) if inspect.iscoroutine(result) else result

        # Frameworks look at the kind of a function, so the wrapper has the same.
        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from call(*args, **kwargs))

        async def call_and_await(*args: Any, **kwargs: Any) -> Any:
            return await call(*args, **kwargs)

        wrapper: Callable[..., Any] = call
        if inspect.isgeneratorfunction(function):
            wrapper = generate
        elif inspect.iscoroutinefunction(function):
            wrapper = call_and_await
        elif inspect.isasyncgenfunction(function):
            wrapper = _async_generator_function(setting, function)
        return cast(_Function, functools.wraps(function)(wrapper))


class _GeneratorScope:
    """A generator's own overrides. They hold while it runs, and are put aside while it waits."""

    def __init__(self, changes: dict[str, Any], context: ContextVar[Any]) -> None:
        self._own, self._context = changes, context

    def __enter__(self) -> None:
        self._callers = vars(self._context.get())
        self._at_entry = self._callers | self._own
        replace_overrides(self._context, self._at_entry)

    def __exit__(self, *exception: object) -> None:
        self._own = {
            name: value
            for name, value in vars(self._context.get()).items()
            if name in self._own or self._at_entry.get(name, UNSET) is not value
        }
        replace_overrides(self._context, self._callers)


async def _await(scope: Scope, inner: Awaitable[Any]) -> Any:
    with scope:
        return await inner


def _generate(scope: _GeneratorScope, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = inner.send
    message = None
    while True:
        try:
            with scope:
                item = resume(message)
        except StopIteration as stop:
            return stop.value
        try:
            resume, message = inner.send, (yield item)
        except BaseException as error:  # `close` too, so that cleaning up runs in the scope
            resume, message = inner.throw, error


def _async_generator_function(
    setting: tuple[Any, ...], function: Callable[..., Any]
) -> Callable[..., Any]:
    async def generate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        scope, inner = _GeneratorScope(*setting), function(*args, **kwargs)
        resume, message = inner.asend, None
        while True:
            try:
                with scope:
                    item = await resume(message)
            except StopAsyncIteration:
                return
            try:
                resume, message = inner.asend, (yield item)
            except BaseException as error:
                resume, message = inner.athrow, error

    return generate


def using_config(name: str, value: object, config: LocalConfig = config) -> Scope:
    """Change one setting for this thread or task, inside a `with` block or a decorated function.

    In a decorated generator it holds whenever the generator runs, and not while that waits.
    """
    context = context_of(config)
    if not hasattr(settings := context.get(), name):
        check_key(type(settings), name)
    changes = {name: value}
    return Scope(with_mode_flag(changes) if name in MODE_SETTINGS else changes, context)


def using_settings(**changes: Any) -> Scope:
    """`using_config` for several of the package's own settings at once."""
    has_modes = not MODE_SETTINGS.isdisjoint(changes)
    return Scope(with_mode_flag(changes) if has_modes else changes, context_of(config))


def no_backprop_mode() -> Scope:
    """Build no graph inside this context, which saves memory in inference."""
    return using_config("enable_backprop", False)


def force_backprop_mode() -> Scope:
    """Build the graph inside this context, even within `no_backprop_mode`."""
    return using_config("enable_backprop", True)


def autocast(dtype: DTypeLike | None) -> Scope:
    """Compute products in 'bfloat16' or 'float16', inside a `with` block or a decorated function.

    Linear layers, convolutions, matrix products and attention round their inputs to `dtype`, and
    give it. Sums, softmax and losses give float32, and so does any op on both kinds of value.
    Parameters and their gradients keep their dtype, and float64 is left alone. None turns it off.

    ```python
    layer, x = L.Linear(3, 2), np.ones((4, 3), np.float32)
    with chainer_lite.autocast("float16"):
        y = layer(x)
        loss = F.sum(y)
    loss.backward()
    assert (y.dtype, loss.dtype, layer.W.grad.dtype) == ("float16", "float32", "float32")
    ```
    """
    return using_config("autocast", None if dtype is None else autocast_dtype(dtype).name)

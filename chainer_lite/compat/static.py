"""Chainer's `static_graph`, on top of `compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from chainer_lite.backends.tracers import active_tracer
from chainer_lite.compiler.function import CompiledFunction
from chainer_lite.configuration import config


def static_graph(
    *args: Any,
    force_test_define_by_run: bool = False,
    minimize_cache_size: bool = True,
    verbosity_level: int = 0,
    enable_double_backprop: bool = False,
) -> Any:
    """Compile a chain's forward method. Where no replay would be right, it runs eagerly.

    It says so only if `verbosity_level` is over 0. `force_test_define_by_run` leaves the method as
    it is while `config.train` is false, and `config.use_static_graph = False` does so always. The
    other two keywords are inert: the cache is bounded, and higher derivatives work.
    """

    def decorate(forward: Callable[..., Any]) -> Callable[..., Any]:
        compiled = CompiledFunction(forward, "warn" if verbosity_level else "ignore")

        @functools.wraps(forward)
        def call(*inputs: Any, **keywords: Any) -> Any:
            is_static = config.use_static_graph and (config.train or not force_test_define_by_run)
            return (compiled if is_static else forward)(*inputs, **keywords)

        vars(call).update(explain=compiled.explain, ir=compiled.ir, source=compiled.source)
        return call

    return decorate(args[0]) if args and callable(args[0]) else decorate


def static_code(*dec_args: Any, **dec_kwargs: Any) -> Any:
    """Mark a function that must run at every call, so a static graph that calls it runs eagerly.

    The keywords are inert.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            active_tracer().graph_break("calls a function that is marked `static_code`")
            return function(*args, **kwargs)

        return call

    return decorate(dec_args[0]) if dec_args and callable(dec_args[0]) else decorate

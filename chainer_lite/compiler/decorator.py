"""The function `compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from chainer_lite.compiler.function import CompiledFunction
from chainer_lite.compiler.serving import FoldedFunction


def compile(
    function: Callable[..., Any] | None = None,
    *,
    strict: bool = False,
    fold_parameters: bool = False,
) -> Any:
    """Return a function that traces its first two calls, and replays their kernels from then on.

    It may be a forward pass, or a whole step with `backward` and `optimizer.update`. A call replays
    only while all the Python state that the function read is as it was, and the replay repeats what
    the function wrote. So results and side effects are those of the eager call. Where that cannot
    be proved, it runs eagerly and warns once, or raises a RuntimeError if `strict`. The result's
    method `explain()` tells what it does and why, and `ir()` and `source()` show what it replays.

    `fold_parameters` is for serving. The function then computes with a private copy of the
    parameters and statistics, as they are at its first call, and prepares those once. Its results
    have no graph. It is always strict, and raises a RuntimeError if it trains.
    """
    if function is None:
        return functools.partial(compile, strict=strict, fold_parameters=fold_parameters)
    if not callable(function):
        raise TypeError(f"compile takes a function or a link, not a {type(function).__name__}.")
    if fold_parameters:
        return FoldedFunction(function)
    return CompiledFunction(function, "raise" if strict else "warn")

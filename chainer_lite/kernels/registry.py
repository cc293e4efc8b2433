"""Showing a recorder the kernels that a piece of code calls.

All built-in array work is calls of kernels, so a tape of those calls is a whole training step with
the graph, the links and the optimizer left out.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any, TypeVar, TypeVarTuple

from chainer_lite.backends import tracers

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")
_Recorder = TypeVar("_Recorder", bound="KernelTracer")


class KernelTracer:
    """Is shown each kernel that its thread calls."""

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return function(*arguments)

    def proxy(self, array: Any, is_scalar: bool = False) -> Any:
        """Return what users get in place of a kernel's result. A scalar comes as a 0-d array."""
        return array[()] if is_scalar else array

    def concretize(self, value: Any, how: str) -> None:
        """Python is about to look at the numbers in an array."""

    def graph_break(self, reason: str, remedy: str = "") -> None:
        """The code does something that no replay can. `reason` completes "it ..."."""


active_tracers: dict[int, KernelTracer] = tracers.active_tracers


@contextlib.contextmanager
def tracing_with(recorder: _Recorder) -> Iterator[_Recorder]:
    if is_tracing():
        raise RuntimeError("This thread is already recording.")
    active_tracers[get_ident()] = recorder
    try:
        yield recorder
    finally:
        del active_tracers[get_ident()]


def is_tracing() -> bool:
    return get_ident() in active_tracers


@contextlib.contextmanager
def paused() -> Iterator[None]:
    recorder = active_tracers.pop(get_ident())
    try:
        yield
    finally:
        active_tracers[get_ident()] = recorder


def kernel(function: Callable[[*_Arguments], _Result]) -> Callable[[*_Arguments], _Result]:
    """Mark a function as one step of a tape.

    It must take every array as an argument, alone or in a tuple, and keep none. A number that may
    differ between replays must come out of a kernel, in an array or a list.
    """

    @functools.wraps(function)
    def call(*arguments: *_Arguments) -> _Result:
        if active_tracers and is_tracing():
            result: _Result = active_tracers[get_ident()].kernel(function, arguments)
            return result
        return function(*arguments)

    return call

"""Recording the kernels that a piece of code calls, and replaying them on other arrays.

All built-in array work is calls of kernels, so a tape of those calls is a whole training step with
the graph, the links and the optimizer left out. A tape follows values by identity: an argument is
an input of the tape, a result of an earlier call, or else a constant. Parameters are constants in
this sense, and stay current because they are updated in place.
"""

from __future__ import annotations

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from threading import get_ident
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")
_Recorder = TypeVar("_Recorder", bound="Recorder")


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Any


class Recorder:
    """Is shown each kernel that its thread calls."""

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return function(*arguments)


class Tape(Recorder):
    """The calls of one recording. It keeps their values alive, which keeps their ids unique."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.inputs = tuple(inputs)
        self.calls: list[Call] = []

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with paused():  # the kernels that it calls in turn are part of it
            result = function(*arguments)
        self.calls.append(Call(function, arguments, result))
        return result

    def replay(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[Any, ...]:
        """Repeat the calls on new inputs, and return what becomes of the recorded `outputs`."""
        current: dict[int, Any] = {}

        def bind(recorded: Any, new: Any) -> None:
            if type(recorded) is tuple:
                for pair in zip(recorded, new, strict=True):
                    bind(*pair)
            elif not isinstance(recorded, numbers.Number | None):  # Python shares these objects
                current[id(recorded)] = new

        def look_up(recorded: Any) -> Any:
            if type(recorded) is tuple:
                return tuple(map(look_up, recorded))
            return current.get(id(recorded), recorded)

        bind(self.inputs, tuple(inputs))
        for call in self.calls:
            bind(call.result, call.function(*look_up(call.arguments)))
        return tuple(map(look_up, outputs))


# By thread. While it is empty, recording costs a kernel one truth test.
open_tapes: dict[int, Recorder] = {}


@contextlib.contextmanager
def recording_with(recorder: _Recorder) -> Iterator[_Recorder]:
    if is_recording():
        raise RuntimeError("This thread is already recording.")
    open_tapes[get_ident()] = recorder
    try:
        yield recorder
    finally:
        del open_tapes[get_ident()]


def recording(inputs: Sequence[Any]) -> contextlib.AbstractContextManager[Tape]:
    """Run a block as usual, and note the kernels that this thread calls in it."""
    return recording_with(Tape(inputs))


def is_recording() -> bool:
    return get_ident() in open_tapes


@contextlib.contextmanager
def paused() -> Iterator[None]:
    recorder = open_tapes.pop(get_ident())
    try:
        yield
    finally:
        open_tapes[get_ident()] = recorder


def kernel(function: Callable[[*_Arguments], _Result]) -> Callable[[*_Arguments], _Result]:
    """Mark a function as one step of a tape.

    It must take every array as an argument, alone or in a tuple, and keep none. A number that may
    differ between replays must come out of a kernel, in an array or a list.
    """

    @functools.wraps(function)
    def call(*arguments: *_Arguments) -> _Result:
        if open_tapes and is_recording():
            result: _Result = open_tapes[get_ident()].kernel(function, arguments)
            return result
        return function(*arguments)

    return call

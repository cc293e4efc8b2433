"""The plainest replay, which shows that an op does all its array work in kernels.

A tape follows values by identity: an argument is an input of the tape, a result of an earlier call,
or else a constant. Parameters are constants, and stay current because they are updated in place.
"""

import contextlib
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from chainer_lite.backends.tracers import TraceHooks, paused, tracing_with


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    result: Any


class Tape(TraceHooks):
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


def recording(inputs: Sequence[Any]) -> contextlib.AbstractContextManager[Tape]:
    """Run a block as usual, and note the kernels that this thread calls in it."""
    return tracing_with(Tape(inputs))

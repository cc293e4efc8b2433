"""What the core tells `compile` while that traces a function, besides the kernels that it calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from threading import get_ident
from typing import Any, TypeVar, TypeVarTuple

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.devices import copyto
from chainer_lite.kernels.registry import KernelTracer, active_tracers

__capture__ = "relay"

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class TraceHooks(KernelTracer):
    """This one lets everything happen and keeps nothing. Hot code tests `active_tracers` first."""

    def effect(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Call a function that reads or changes something which outlives the traced call."""
        return function(*arguments)

    def guard(self, subject: str, test: Callable[[], _Result]) -> _Result:
        """Return what `test` gives. A replay needs the same result, and not all that it reads."""
        return test()

    def concretize(self, value: Any, how: str) -> None:
        """Python is about to look at the numbers in an array or a Variable."""

    def hands_out(self, value: Any, owner: Any = None) -> Any:
        """Return what the caller should get in place of plain arrays, alone or in a tuple."""
        return value

    def unwraps(self) -> None:
        """Python takes `.array` of a plain array, as it would of a Variable."""

    def fills(self, array: Array) -> None:
        """Traced numbers are about to be written into an array that its holder has no proxy for."""

    def outlives(self, variable: Any) -> bool:
        """Tell whether a Variable was there before the traced call."""
        return False

    def applies(self, node: Any, inputs: tuple[Any, ...]) -> None:
        """An op is about to run."""

    def differentiates(self, functions: Iterable[Any], accumulates: bool) -> None:
        """A backward pass is about to run these nodes, and maybe to add to the leaves' `grad`."""

    def users_forward(self, run: Callable[..., Any], node: Any, inputs: tuple[Array, ...]) -> Any:
        return run(node, inputs)

    def users_backward(self, run: Callable[..., Any], node: Any, *arguments: Any) -> Any:
        return run(node, *arguments)


_DEAF = TraceHooks()


def active_tracer() -> TraceHooks:
    tape = active_tracers.get(get_ident())
    return tape if isinstance(tape, TraceHooks) else _DEAF


def effect(function: Callable[[*_Arguments], _Result]) -> Callable[[*_Arguments], _Result]:
    """Mark a function that a replay must call again, and not just the kernels inside it."""

    @functools.wraps(function)
    def call(*arguments: *_Arguments) -> _Result:
        if active_tracers:
            result: _Result = active_tracer().effect(function, arguments)
            return result
        return function(*arguments)

    return call


copy_values = effect(copyto)

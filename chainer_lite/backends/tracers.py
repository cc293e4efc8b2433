"""The protocol between the library and whatever traces a call of it, such as `compile`.

A tracer is a `TraceHooks` that `tracing_with` has made active in its thread. Library code tells it
what happens through `active_tracer()`, whose methods say when each must be called. Hot code first
tests `if active_tracers:`, so that it pays one truth test while nothing is traced.

Functions declare the rest. `@kernel` (in `kernels.registry`) marks array work, `@effect` a change
to what outlives the call, and `@reads_no_numbers` a function that only passes an array on.
`support.declarations` has what a whole module declares.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from threading import get_ident
from types import CodeType
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, TypeVarTuple, overload

from chainer_lite.configuration.scopes import using_settings

__capture__ = "relay"

_Value = TypeVar("_Value")
_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Tracer = TypeVar("_Tracer", bound="TraceHooks")


class TraceHooks:
    """What library code tells a tracer. This base class lets all happen, and records nothing."""

    # Instructions: the calls that a replay repeats

    def kernel(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Return `function(*arguments)`, which is array work. `@kernel` calls this."""
        return function(*arguments)

    def effect(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Return `function(*arguments)`, which reads or changes something that outlives the call.

        `@effect` calls this. If the first argument is an array, the function writes to that alone.
        """
        return function(*arguments)

    def users_forward(self, run: Callable[..., Any], node: Any, inputs: tuple[Any, ...]) -> Any:
        """Return `run(node, inputs)`. Call it to run the forward of an op that is not built in."""
        return run(node, inputs)

    def users_backward(self, run: Callable[..., Any], node: Any, *arguments: Any) -> Any:
        """Return `run(node, *arguments)`. Call it to run the backward of such an op."""
        return run(node, *arguments)

    # What a replay depends on

    def guard(self, subject: str, test: Callable[[], _Result]) -> _Result:
        """Return `test()`. Call it to branch on state that no argument or setting holds.

        A replay needs an equal result, and nothing else of what `test` reads.
        """
        return test()

    def may_assume(self) -> bool:
        """Tell whether a slow path for rare numbers may be left out of the trace.

        If so, call a kernel whose result has another shape for such numbers. A replay that meets
        them is undone, and later traces take the slow path.
        """
        return False

    def concretize(self, value: Any, how: str) -> None:
        """Announce that Python, outside any kernel, will read the numbers of an array or Variable.

        Any other value is ignored. `how` completes "it reads a traced value in Python, by ...".
        """

    def graph_break(self, reason: str, remedy: str = "") -> None:
        """Announce something that no replay can repeat. The call then goes on eagerly.

        `reason` completes "it ...", and `remedy` is a sentence without its full stop.
        """

    def is_captured(self, variable: Any) -> bool:
        """Tell whether a Variable was there before the call. Ask before changing one in place.

        A change to a captured Variable must be an effect or a graph break.
        """
        return False

    def follows(self, array: Any) -> bool:
        """Tell whether an array may differ between replays, so that only kernels may use it."""
        return False

    def count_references(self, thing: Any) -> int:
        """How many references to an object exist only because the call is traced, at least."""
        return 0

    # Arrays that go to users' code, where NumPy's work on them must be traced too

    def proxy(self, array: Any, is_scalar: bool = False) -> Any:
        """Return a `Proxy` for a traced array. Call it on a result that is surely for the user.

        With `is_scalar`, the array has no dimensions, and the result stands for `array[()]`.
        """
        return array[()] if is_scalar else array

    def class_of(self, scalar: Any) -> type | None:
        """The class for `isinstance`, if a scalar's proxy stands for one of Python's numbers."""
        return None

    def expose(self, value: _Value, owner: Any = None) -> _Value:
        """Return `value`, with a proxy for each traced array in it if the caller is a user's code.

        Call it on the arrays, alone or in a tuple or list, that a public function or property
        returns, in that function's own frame. `owner` is the Variable whose array this is.
        """
        return value

    def argument_for(self, array: Any) -> Any:
        """The caller's own array, if this is the view that is traced in its place."""
        return array

    def treats_as_variable(self) -> None:
        """A proxy calls this when it is asked for `.array`, which only a Variable has."""

    # The graph of Variables

    def applies(self, node: Any, inputs: tuple[Any, ...]) -> None:
        """Announce that an op is about to run on these Variables and arrays."""

    def normalizes_with(self, statistics: Iterable[Any]) -> None:
        """Announce that these Variables are about to serve as given statistics, such as a mean."""

    def differentiates(self, functions: Iterable[Any], accumulates: bool) -> None:
        """Announce that the backward pass of these ops is about to be run or cut.

        `accumulates` tells whether the pass adds to the `grad` of its leaves.
        """


class Proxy:
    """Stands for a traced array or NumPy scalar in users' code, and fools even `isinstance`.

    Code that is no kernel, and would get past the proxy to its memory, must test for this class.
    """

    __slots__ = ()
    _array: Any
    _is_scalar: bool  # it stands for `_array[()]`

    def _sent(self, device: Any) -> Any:
        """`device.send_array(self)`, such that a replay repeats it."""
        raise NotImplementedError

    def _copy(self, dst: Any, src: Any) -> None:
        """`copyto(dst, src)`, such that a replay repeats it."""
        raise NotImplementedError


active_tracers: dict[int, TraceHooks] = {}  # by thread
_NO_TRACER = TraceHooks()


def active_tracer() -> TraceHooks:
    """This thread's tracer, or else hooks that do nothing."""
    return active_tracers.get(get_ident(), _NO_TRACER)


def is_tracing() -> bool:
    return get_ident() in active_tracers


@contextlib.contextmanager
def tracing_with(tracer: _Tracer) -> Iterator[_Tracer]:
    """Make a tracer this thread's active one."""
    if is_tracing():
        raise RuntimeError("This thread is already being traced.")
    active_tracers[get_ident()] = tracer
    try:
        with using_settings(_is_traced=True):  # so that `apply` looks for modes
            yield tracer
    finally:
        del active_tracers[get_ident()]


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Hide a block from the active tracer, as that does with the inside of a kernel."""
    tracer = active_tracers.pop(get_ident())
    try:
        yield
    finally:
        active_tracers[get_ident()] = tracer


# An "opaque" effect may run any Python. The others touch only the `grad` of Variables, or only the
# array that is their first argument.
EffectKind = Literal["opaque", "reads_grad", "writes_grad", "writes_array"]


class EffectDeclaration(NamedTuple):
    """What an effect may do. Each default is the cautious answer."""

    kind: EffectKind = "opaque"
    is_idempotent: bool = False  # doing it twice is the same as doing it once
    only_drops: bool = False  # it lets go of gradients, and touches no array's numbers


class _EffectDecorator(Protocol):
    def __call__(
        self, function: Callable[[*_Arguments], _Result], /
    ) -> Callable[[*_Arguments], _Result]: ...


_effects: dict[Callable[..., Any], EffectDeclaration] = {}


@overload
def effect(function: Callable[[*_Arguments], _Result], /) -> Callable[[*_Arguments], _Result]: ...
@overload
def effect(
    *, kind: EffectKind = "opaque", is_idempotent: bool = False, only_drops: bool = False
) -> _EffectDecorator: ...
def effect(function: Any = None, /, **declared: Any) -> Any:
    """Mark a function that a replay must call again, and not just the kernels inside it.

    It takes its arguments by position. The keywords are those of `EffectDeclaration`.
    """
    if function is None:
        return functools.partial(effect, **declared)
    _effects[function] = EffectDeclaration(**declared)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if active_tracers:
            return active_tracer().effect(function, arguments)
        return function(*arguments)

    return call


def effect_declaration_of(function: Callable[..., Any]) -> EffectDeclaration:
    """The declaration of a function that `TraceHooks.effect` was given."""
    return _effects.get(function) or EffectDeclaration()


reading_no_numbers: set[CodeType] = set()


def reads_no_numbers(function: _Function) -> _Function:
    """Mark a trusted function that keeps an array, or only asks where it is. It is not wrapped.

    A captured array that goes into any other, and then into no kernel, is guarded by its numbers.
    """
    reading_no_numbers.add(function.__code__)
    return function

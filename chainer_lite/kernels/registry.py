"""The registry of kernels: what each declares of itself to the tracers that see its calls.

All built-in array work is calls of kernels, so a trace of those calls is a whole training step with
the graph, the links and the optimizer left out. The compiler knows a kernel only by its
`Declaration`, which starts from one of `PURE`, `VIEW`, `RANDOM`, `writes(...)`, `STATEFUL` and
`OPAQUE`. Each of those answers every question, and keywords state the exceptions:

    @kernel(PURE, "numpy cupy", may_raise=True)
    def take_rows(table, ids, ignored): ...
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import (
    Any,
    Literal,
    NamedTuple,
    Protocol,
    TypedDict,
    TypeVar,
    TypeVarTuple,
    Unpack,
    overload,
)

from chainer_lite.backends.tracers import active_tracer, active_tracers

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

BACKENDS = ("numpy", "numba", "cupy")

When = Literal["never", "maybe", "always"]


class Declaration(NamedTuple):
    """What a kernel may do. Each default is the cautious answer."""

    # It reads or changes Python objects, such as a step count.
    has_state: bool = True
    # It advances a global random generator.
    draws: bool = True
    # Given its arguments, this returns the arrays that it writes to, in any nest of sequences.
    # () stands for none, and None for any.
    writes: Callable[..., Any] | tuple[()] | None = None
    # Whether a result shares an argument's memory. With "always" it does wherever the arguments'
    # layouts allow it, and its own layout follows from theirs.
    view: When = "maybe"
    # It raises for some numbers in its arrays, so a call matters even if its results are unused.
    may_raise: bool = True
    # Whether the shapes of its results depend on the numbers in its arrays.
    sized_by_data: When = "maybe"
    # Where its work can run. "numba" includes the formulas and products that it calls.
    backends: tuple[str, ...] = ()
    # Its planner (see `cpu/plans.py`), as "module.name" from its own package. A name, since the
    # module imports Numba.
    plan: str = ""

    @property
    def is_pure(self) -> bool:
        """Whether the results follow from the arguments, and nothing is changed."""
        return self.writes == () and not (self.has_state or self.draws)

    def written(self, arguments: tuple[Any, ...]) -> Any:
        """The part of a call's arguments that may be written to."""
        if self.writes is None:
            return arguments
        return self.writes(*arguments) if callable(self.writes) else ()


OPAQUE = Declaration()
PURE = Declaration(
    has_state=False, draws=False, writes=(), view="never", may_raise=False, sized_by_data="never"
)
VIEW = PURE._replace(view="always")
RANDOM = PURE._replace(draws=True)
STATEFUL = PURE._replace(has_state=True)


def writes(targets: Callable[..., Any]) -> Declaration:
    """Declare a kernel that is pure but for writing to the arguments that `targets` picks."""
    return PURE._replace(writes=targets)


def first(target: Any, *_: Any) -> Any:
    """Pick a kernel's first argument, as in `writes(first)`."""
    return target


_declarations: dict[Callable[..., Any], Declaration] = {}

# By the undecorated function, which is what a tracer is shown.
KERNELS: Mapping[Callable[..., Any], Declaration] = MappingProxyType(_declarations)


def declaration_of(function: Callable[..., Any]) -> Declaration:
    """The declaration of a function that a tracer was shown, or `OPAQUE` if it is no kernel."""
    return _declarations.get(function, OPAQUE)


@functools.cache
def planner_of(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """What plans a kernel's work as native launches, if anything does. This imports Numba."""
    if not (name := declaration_of(function).plan):
        return None
    module, _, name = name.rpartition(".")
    package = function.__module__.rpartition(".")[0]
    planner: Callable[..., Any] = getattr(importlib.import_module(f".{module}", package), name)
    return planner


class _Exceptions(TypedDict, total=False):
    view: When
    may_raise: bool
    sized_by_data: When
    plan: str


class _Decorator(Protocol):
    def __call__(
        self, function: Callable[[*_Arguments], _Result], /
    ) -> Callable[[*_Arguments], _Result]: ...


@overload
def kernel(
    kind: Declaration, backends: str, /, **exceptions: Unpack[_Exceptions]
) -> _Decorator: ...
@overload
def kernel(function: Callable[[*_Arguments], _Result], /) -> Callable[[*_Arguments], _Result]: ...
def kernel(kind: Any, backends: str = "", /, **exceptions: Any) -> Any:
    """Register a function as a kernel: one instruction of a trace. A bare `@kernel` is `OPAQUE`.

    It must take every array as an argument, alone or in a tuple, and keep none. A number that may
    differ between replays must come out of a kernel, in an array or a list.
    """
    if not isinstance(kind, Declaration):
        return _registered(kind, OPAQUE)
    names = tuple(backends.split())
    if not names or not set(names) <= set(BACKENDS):
        raise ValueError(f"A kernel's back ends must be some of {BACKENDS}, not {backends!r}.")
    declaration = kind._replace(backends=names, **exceptions)
    return lambda function: _registered(function, declaration)


def _registered(function: Callable[..., Any], declaration: Declaration) -> Callable[..., Any]:
    _declarations[function] = declaration

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if active_tracers:
            return active_tracer().kernel(function, arguments)
        return function(*arguments)

    return call

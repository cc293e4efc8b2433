"""Closure conversion: what a callback closes over becomes an argument."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.constants import Copies
from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.modes import with_transforms
from chainer_lite.autograd.numpy_dispatch import map_variables, name_of
from chainer_lite.autograd.traced.array import has_derivative, is_real_variable, traced
from chainer_lite.autograd.traced.computing import as_traced, is_in_any_transform
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.backends.tracers import active_tracer, is_tracing, paused
from chainer_lite.configuration import all_settings
from chainer_lite.scipy._callbacks.holders import Holders
from chainer_lite.scipy._callbacks.shared_state import SharedState
from chainer_lite.scipy._callbacks.vectors import packed, unpacked
from chainer_lite.scipy.sparse.arrays import TracedSparse
from chainer_lite.support.types import AnyFunction

Arguments = dict[str, Any]


@contextlib.contextmanager
def isolated(is_traced: bool, **settings: Any) -> Iterator[None]:
    """A scope that no transform sees. With `is_traced`, new arrays may take traced values."""
    settings |= {
        "enable_backprop": True,
        "_dropped_graph": None,
        "_in_backward": False,
        "_is_traced": False,
        "_differentiates_backward": is_traced,
        "_needs_every_backward": is_traced,
        "_transform_constants": Copies() if is_traced else None,
    }
    with paused() if is_tracing() else contextlib.nullcontext(), with_transforms((), **settings):
        yield


class Call:
    """One call of a solver, with its arguments by name and all that they refer to."""

    def __init__(self, solver: AnyFunction, arguments: Arguments) -> None:
        self.solver, self.name, self.arguments = solver, name_of(solver), arguments
        self._holders = Holders(arguments)
        variables = [x for x in self._holders.variables if x._array is not None]
        self.check_takes(variables)
        self._variables = variables
        self.has_derivative = any(map(has_derivative, variables))
        self._gives_variables = any(map(is_real_variable, variables))
        self.settings = {name: x for name, x in all_settings().items() if name[0] != "_"}
        self.shared_states: list[SharedState] = []

    def check_takes(self, variables: Sequence[Variable]) -> None:
        if any(map(is_batched, variables)):
            raise TypeError(f"vmap: {self.name} takes no batched values. Call it in a loop.")
        if any(x.xp is not np for x in variables):
            raise NotImplementedError(f"{self.name} does not run on a GPU. Move the arrays.")

    @contextlib.contextmanager
    def on_plain_values(self) -> Iterator[Arguments]:
        """The scope in which SciPy runs, and its arguments."""
        replacements = {id(x): _plain(x) for x in self._variables}
        twin = self._holders.copied(replacements, self._holders.leading_to(self._variables))
        try:
            with isolated(False):
                yield {name: self._for_scipy(x) for name, x in twin.root.items()}
        finally:
            twin.write_back()
            for state in self.shared_states:
                state.allow_changes_so_far()
            for x in self._variables:
                now = replacements[id(x)]
                if type(now) is np.ndarray and now.tobytes() != x._array.tobytes():
                    operator.setitem(x, ..., now)  # type: ignore[call-overload]

    def _for_scipy(self, value: Any) -> Any:
        if type(value) is TracedSparse:
            return value.as_scipy(self.name)
        return map_variables(_numbers, value)

    def guarded(self, callback: Any) -> Any:
        """The callback, with plain results for SciPy."""
        if not callable(callback):
            return callback

        def numbers(y: Variable) -> Any:
            if has_derivative(y):
                raise LostDerivative(
                    f"{self.name}: the callback uses a traced value that is not among its "
                    "closure, its globals, or their items and attributes. Pass that value in "
                    "`args`. If it is a link that has no shapes yet, call the link once before."
                )
            return _numbers(y)

        @functools.wraps(callback)
        def call(*args: Any, **kwargs: Any) -> Any:
            y = callback(*args, **kwargs)
            return y.as_scipy(self.name) if type(y) is TracedSparse else map_variables(numbers, y)

        return call

    def result(self, y: Any, is_number: bool = False) -> Any:
        """An array or a Variable of the solution, as the kind of value that the caller has used."""
        if isinstance(y, Variable):
            return y if self._gives_variables else as_traced(y, is_number)
        return as_traced(y) if is_in_any_transform() else y


def _numbers(x: Variable) -> Any:
    array = np.array(x._array)
    return array[()] if getattr(x, "_is_number", not array.ndim) else array


def _plain(x: Variable) -> Any:
    return new_variable(x._array, False) if is_real_variable(x) else _numbers(x)


class Closure:
    """Some arguments of a call as they are now, for use after the caller has changed them.

    `vector` holds all in them that has a derivative, and `epsilon` is the coarsest rounding there.
    """

    def __init__(self, call: Call, *names: str) -> None:
        self.name, self.settings = call.name, call.settings
        holders = Holders({name: call.arguments[name] for name in names})
        variables = [x for x in holders.variables if x._array is not None]
        inputs = [x for x in variables if has_derivative(x)]
        self.vector = packed(*inputs)
        self.epsilon = max([float(np.finfo(x.dtype).eps) for x in inputs], default=2.0**-52)
        frozen: dict[int, Any] = {id(x): copy.copy(x) for x in holders.data}
        frozen |= {id(x): _like(x, new_variable(np.array(x._array), False)) for x in variables}
        self._holders = Holders(holders.copied(frozen).root)
        self.shared_state = SharedState(holders)
        call.shared_states.append(self.shared_state)
        self._inputs = [frozen[id(x)] for x in inputs]
        self._which = self._holders.leading_to(self._holders.variables)

    def plain(self) -> Arguments:
        """The arguments, with plain values."""
        return self._with({id(x): _plain(x) for x in self._holders.variables}, self._which)

    def at(self, vector: Variable, is_private: bool = False) -> Arguments:
        """The arguments, with values that are computed from another vector.

        With `is_private`, no later call sees what the callback stores in them.
        """
        values = dict(zip(map(id, self._inputs), unpacked(vector, self._inputs), strict=True))
        variables = self._holders.variables
        replacements = {id(x): _like(x, values.get(id(x), as_variable(x))) for x in variables}
        return self._with(replacements, None if is_private else self._which)

    def _with(self, replacements: dict[int, Any], which: set[int] | None) -> Arguments:
        arguments: Arguments = self._holders.copied(replacements, which).root
        return arguments


def _like(model: Any, value: Variable) -> Variable:
    return value if is_real_variable(model) else traced(value, model._is_number, model._order)


def calls_back(solver: AnyFunction) -> Callable[[Callable[[Call], Any]], AnyFunction]:
    """Make a function with the solver's signature, of one that takes a `Call`."""
    signature = inspect.signature(solver)

    def decorate(rule: Callable[[Call], Any]) -> AnyFunction:
        @functools.wraps(solver, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            active_tracer().graph_break(f"calls `{name_of(solver)}`")
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            return rule(Call(solver, dict(_named(bound))))

        call.__module__ = rule.__module__.rpartition(".")[0]  # so that it can be pickled
        return call

    return decorate


def _named(bound: inspect.BoundArguments) -> Iterator[tuple[str, Any]]:
    """Each argument with its name, those of `**options` included."""
    for name, value in bound.arguments.items():
        if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            yield from value.items()
        else:
            yield name, value


def as_args(args: Any) -> Sequence[Any]:
    """Most solvers take one extra argument without its tuple."""
    return args if isinstance(args, tuple) else (args,)

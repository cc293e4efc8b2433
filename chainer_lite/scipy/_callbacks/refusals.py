"""Solvers that have no rule. A traced value may reach them in what a callback returns."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.numpy_dispatch import map_variables
from chainer_lite.autograd.traced.computing import as_plain_value, is_in_any_transform
from chainer_lite.autograd.variable import Variable
from chainer_lite.numpy._modules import mirror
from chainer_lite.support.types import AnyFunction


def mirror_of_solvers(
    namespace: dict[str, Any],
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`mirror`, for a module whose functions take callbacks."""
    get_attribute, names = mirror(namespace)

    def get_solver(name: str) -> Any:
        value = get_attribute(name)
        if inspect.isfunction(value) and not name.startswith("_"):
            value = namespace[name] = _checking_callbacks(value)
        return value

    return get_solver, names


def _checking_callbacks(solver: AnyFunction) -> AnyFunction:
    def numbers(y: Variable) -> Any:
        if y._carries_gradient():
            raise LostDerivative(
                f"{solver.__module__}.{solver.__name__} has no rule for its derivative, but its "
                "callback returns a traced value. If no gradient needs to pass through it, let the "
                "callback use `x.array`. For a minimum, use `optimize.minimize`."
            )
        return as_plain_value(y).copy()

    def checked(value: Any) -> Any:
        if not (inspect.isroutine(value) or isinstance(value, functools.partial)):
            return value
        return functools.wraps(value)(lambda *a, **k: map_variables(numbers, value(*a, **k)))

    @functools.wraps(solver)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_in_any_transform():
            return solver(*args, **kwargs)
        return solver(*map(checked, args), **{name: checked(x) for name, x in kwargs.items()})

    return call

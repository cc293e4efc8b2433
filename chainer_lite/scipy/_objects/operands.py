"""Telling traced arguments from plain ones, and taking their numbers."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.numpy_dispatch import map_variables, variables_in
from chainer_lite.autograd.traced.array import has_derivative, is_real_variable
from chainer_lite.autograd.traced.computing import as_traced, is_static
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.tracers import active_tracer, is_tracing
from chainer_lite.support.declarations import PACKAGE

__capture__ = "relay"


def are_plain(name: str, *values: Any) -> bool:
    """Tell whether SciPy may be given the numbers, since nothing follows them."""
    given = list(variables_in(values))
    if any(x.xp is not np for x in given):
        raise NotImplementedError(f"{name} does not run on a GPU. Move the arrays.")
    if given and is_tracing():
        return False
    return all(not is_real_variable(x) and is_static(x) for x in given)


def numbers(name: str, value: Any, lends: bool = False) -> Any:
    """The value with a plain copy in place of each Variable, for uses that have no derivative.

    With `lends` it shares a traced array's memory, so that SciPy may keep it and see later writes.
    """

    def plain(x: Variable) -> Any:
        if is_batched(x):
            raise TypeError(f"vmap: {name} takes no batched values. Call it in a loop.")
        if x.xp is not np:
            raise NotImplementedError(f"{name} does not run on a GPU. Move the arrays.")
        active_tracer().graph_break(f"calls `{name}` on a traced array")
        array = np.asarray(x) if lends and not is_real_variable(x) else np.array(x._array)
        return array[()] if getattr(x, "_is_number", False) else array

    return map_variables(plain, value)


def constants(name: str, value: Any) -> Any:
    """`numbers`, for what has no rule. It raises if a derivative would be lost."""
    if any(map(has_derivative, variables_in([value]))):
        raise TypeError(
            f"{name} does not support Variables and traced values, since it has no rule for its "
            "derivative. If no gradient needs to pass through it, use `x.array`."
        )
    return numbers(name, value, lends=True)


def is_called_by_scipy() -> bool:
    """Tell whether SciPy's own code has called our method, and so needs real arrays back."""
    frame: Any = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(f"{PACKAGE}.scipy."):
        frame = frame.f_back
    return bool(frame) and str(frame.f_globals.get("__name__")).startswith("scipy.")


def picked(table: Any, *indices: Any) -> Any:
    """`table[indices]`, also for a plain table and indices that `vmap` or `compile` follows."""
    if type(table) is np.ndarray:
        if any(map(is_batched, variables_in(indices))):
            table = as_traced(table, always=True)
        elif is_tracing():
            table = active_tracer().proxy(table)
    return table[indices]

"""Any of NumPy's functions, methods and operators as a kernel. NumPy hands CuPy arrays to CuPy.

A tracer follows arrays alone, so a NumPy scalar goes in and comes out as a `Scalar`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.registry import PURE, kernel

Routine = Callable[..., Any] | str  # a name stands for a method of the first argument
Keywords = tuple[tuple[str, Any], ...]


class Scalar(NamedTuple):
    """Stands for `array[key]`, the number in a 0-d array."""

    array: Array
    key: tuple[()] = ()


class Slice(NamedTuple):
    """A slice with arrays or Scalars for bounds, which a tracer would not find in a real one."""

    start: Any
    stop: Any
    step: Any


def _with_items(function: Callable[[Any], Any], items: Any) -> Any:
    return getattr(items, "_make", type(items))(map(function, items))


def _unboxed(value: Any) -> Any:
    if type(value) is Scalar:
        return value.array[()]
    if type(value) is Slice:
        return slice(*map(_unboxed, value))
    return _with_items(_unboxed, value) if isinstance(value, tuple | list) else value


def boxed(value: Any) -> Any:
    """NumPy's result, with a Scalar for each of its scalars. A record is a view, and stays one."""
    if isinstance(value, np.generic) and value.dtype.names is None:
        return Scalar(np.asarray(value))
    return _with_items(boxed, value) if isinstance(value, tuple | list) else value


def run(routine: Routine, args: tuple[Any, ...], keywords: Keywords) -> Any:
    """Make the call, and return NumPy's own result."""
    args = _unboxed(args)
    if isinstance(routine, str):
        routine, args = getattr(args[0], routine), args[1:]
    return routine(*args, **dict(_unboxed(keywords)))


@kernel(
    PURE,
    "numpy cupy",
    view="maybe",
    may_raise=True,
    sized_by_data="maybe",
    plan="basic_on_numba.array_call",
)
def array_call(routine: Routine, args: tuple[Any, ...], keywords: Keywords) -> Any:
    """A call that is known to be pure."""
    return boxed(run(routine, args, keywords))


def array_write(target: Array, routine: Routine, args: tuple[Any, ...], keywords: Keywords) -> None:
    """A call that is known to do nothing but write to `target`, one of its arguments."""
    run(routine, args, keywords)


def array_fill(target: Array, routine: Routine, args: tuple[Any, ...], keywords: Keywords) -> Array:
    """An `array_write` that returns `target`, so that a tracer follows it from then on."""
    run(routine, args, keywords)
    return target

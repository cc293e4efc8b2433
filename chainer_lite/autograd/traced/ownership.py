"""Telling whether anything else can see a plain array, by counting the references to it.

Each Python counts a little differently, so every count is compared with that of a probe.
"""

from __future__ import annotations

import functools
import inspect
import sys
from types import FrameType
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer

__capture__ = "relay"

_BORROWS = sys.version_info >= (3, 14)


def count_hidden(thing: Any, frame: FrameType | None) -> int:
    """The references to an object that only `compile` or a debugger holds, as a frame sees them."""
    before, copies = sys.getrefcount(thing), 0
    while frame is not None:
        # Before Python 3.13, a trace function leaves a copy of a frame's variables. This renews it.
        is_copied = frame.f_trace is not None and frame.f_code.co_flags & inspect.CO_OPTIMIZED
        if is_copied and type(frame.f_locals) is dict:
            copies += [*map(id, frame.f_locals.values())].count(id(thing))
        frame = frame.f_back
    return before - sys.getrefcount(thing) + copies + active_tracer().count_references(thing)


def count_borrowed(thing: Any, frame: FrameType | None, expected: int) -> int:
    """From Python 3.14 on, a variable may borrow its caller's reference, which is not counted.

    So this gives how many more variables of the running functions hold an object than `expected`.
    """
    if not _BORROWS:
        return 0
    count = 0
    while frame is not None:
        code, variables = frame.f_code, frame.f_locals
        names = [name for name in code.co_varnames if name not in code.co_cellvars]
        count += sum([variables.get(name) is thing for name in names])
        frame = frame.f_back
    return count - expected


def is_only_held_by(owner: Any, name: str) -> bool:
    """Tell whether nothing but an attribute refers to its value. Each view of an array would."""
    others = sys.getrefcount(getattr(owner, name)) - _references_to_an_attribute()
    return others <= 0 or others <= count_hidden(getattr(owner, name), sys._getframe())


@functools.cache
def _references_to_an_attribute() -> int:
    view = np.empty(1)[:]
    return sys.getrefcount(getattr(view, "base"))  # noqa: B009


def has_no_other_view(array: Array) -> bool:
    """Tell whether the memory of a NumPy array can be reached through that array alone."""
    if array.base is None:
        return bool(array.flags.owndata)
    is_owned = type(array.base) is np.ndarray and array.base.flags.owndata
    return is_owned and is_only_held_by(array, "base")


class _Probe:
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> int:
        return sys.getrefcount(kwargs["out"][0])

    def __iadd__(self, other: Any) -> Any:
        return sys.getrefcount(self)


@functools.cache
def references_in_augmented_assignment(is_proxy: bool, is_product: bool) -> int:
    """What `a += x` counts, in `__array_ufunc__` or a proxy's `__iadd__`, if only `a` holds it."""
    a: Any = _Probe() if is_proxy else np.zeros((1, 1))
    if is_product and not is_proxy:
        a @= _Probe()
    else:
        a += _Probe()
    return int(a)


@functools.cache
def references_to_a_new_out() -> int:
    """What `__array_ufunc__` counts for `out=np.zeros(3)`, which nothing else holds."""
    probe: Any = _Probe()
    return int(np.negative(probe, out=np.zeros(1)))

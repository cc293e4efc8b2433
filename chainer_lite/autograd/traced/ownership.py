"""Telling whether anything else can see a plain array, by counting the references to it."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.backends.tracers import active_tracer

__capture__ = "relay"


def _raw_count(array: Array) -> int:
    return sys.getrefcount(array)


def count_references(array: Array) -> int:
    """The references to an array, besides this call's and a tracer's. Each view is one.

    Pass it straight from an attribute, such as `x.base`, since a local would count too.
    """
    return sys.getrefcount(array) - _uncounted() - active_tracer().count_references(array)


@functools.cache
def _uncounted() -> int:
    view = np.empty(1)[:]
    return _raw_count(view.base) - 1  # type: ignore[arg-type]


def has_no_other_view(array: Array) -> bool:
    """Tell whether the memory of a NumPy array can be reached through that array alone."""
    if array.base is None:
        return bool(array.flags.owndata)
    is_owned = type(array.base) is np.ndarray and array.base.flags.owndata
    return is_owned and count_references(array.base) == 1


class _Probe:
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> int:
        return sys.getrefcount(kwargs["out"][0])


@functools.cache
def references_in_augmented_assignment() -> int:
    """What `__array_ufunc__` counts in `a += x`, if nothing but the name `a` holds the array."""
    a: Any = np.zeros(1)
    a += _Probe()
    return int(a)


@functools.cache
def references_to_a_new_out() -> int:
    """What it counts for `out=np.zeros(3)`, which nothing else holds."""
    probe: Any = _Probe()
    return int(np.negative(probe, out=np.zeros(1)))

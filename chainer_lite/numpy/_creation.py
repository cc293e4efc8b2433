"""NumPy's ways to make an array, which NumPy itself never hands to the values that go in."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from chainer_lite.autograd.traced import creation, dispatch
from chainer_lite.autograd.traced.computing import adopted, has_variables
from chainer_lite.support.types import AnyFunction


def _in_place_of(original: AnyFunction) -> AnyFunction:
    """Decorate what stands in for a function if a traced value is among its arguments."""

    def decorate(rule: AnyFunction) -> AnyFunction:
        @functools.wraps(original, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            if creation.has_traced_values(args, kwargs):
                return rule(*args, **kwargs)
            return adopted(original(*args, **kwargs), args, kwargs)

        call.__module__ = __package__
        return call

    return decorate


@_in_place_of(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    """`subok` is inert, since a traced array stands for no subclass."""
    return creation.array(object, dtype, copy, order, ndmin)


@_in_place_of(np.asarray)
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Any:
    return creation.array(a, dtype, copy, order)


@_in_place_of(np.asanyarray)
def asanyarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Any:
    return creation.array(a, dtype, copy, order)


@_in_place_of(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return creation.array(a, dtype, None, "C", 1)


@_in_place_of(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return creation.array(a, dtype, None, "F", 1)


@_in_place_of(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    return array(np.broadcast_to(asarray(fill_value), shape), dtype, order=order)


@_in_place_of(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    count = len(np.arange(*[x.item() if hasattr(x, "item") else x for x in (start, stop, step)]))
    values = start + step * np.arange(count)
    return array(values, np.result_type(values, stop) if dtype is None else dtype)


@functools.wraps(np.fromiter, assigned=("__doc__",))
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    if not creation.is_in_any_transform():
        return np.fromiter(iter, dtype, count)
    items = [*iter] if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    if has_variables((items,), {}) and len(items) >= count:
        return array(items, dtype)
    return adopted(np.fromiter(items, dtype, count), (), {})


def _blank(original: AnyFunction, when_traced: AnyFunction) -> AnyFunction:
    """A function whose arrays are there to be filled. No trace could repeat what `empty` gives."""

    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if type(original) is type(np.sum) and has_variables(args[:1], {}):
            return dispatch.call(original, args, kwargs)
        if not creation.is_watched():
            return original(*args, **kwargs)
        return creation.to_be_filled(when_traced(*args, **kwargs))

    call.__module__ = __package__
    return call


empty, empty_like = _blank(np.empty, np.zeros), _blank(np.empty_like, np.zeros_like)
zeros, zeros_like = _blank(np.zeros, np.zeros), _blank(np.zeros_like, np.zeros_like)
ones, ones_like = _blank(np.ones, np.ones), _blank(np.ones_like, np.ones_like)


class _Grid:
    """`mgrid` or `ogrid`."""

    def __init__(self, original: Any) -> None:
        self._original, self.__doc__ = original, original.__doc__

    def __getitem__(self, key: Any) -> Any:
        return adopted(self._original[key], (), {})


class _Concatenator(_Grid):
    """`r_` or `c_`. NumPy's own lays out the items' positions, and their numbers then follow."""

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        bounds = [(x.start, x.stop, x.step) for x in items if type(x) is slice]
        if not creation.has_traced_values((items, bounds), {}):
            return adopted(self._original[key], items, {})
        directives = [x for x in items[:1] if type(x) is str]
        parts = [_as_part(x) for x in items[len(directives) :]]
        dtype = np.result_type(*parts)
        parts = [asarray(x, dtype) for x in parts]
        ends = np.cumsum([x.size for x in parts])
        positions = [
            np.arange(end - x.size, end).reshape(x.shape)
            for x, end in zip(parts, ends, strict=True)
        ]
        sources = np.asarray(self._original[(*directives, *positions)])
        joined = np.concatenate([x.ravel() for x in parts])
        is_in_order = np.array_equal(sources.ravel(), np.arange(sources.size))
        result = joined.reshape(sources.shape) if is_in_order else joined[sources]
        return creation.in_no_set_order(result)


def _as_part(item: Any) -> Any:
    if type(item) is not slice:
        return item if type(item) in (bool, int, float, complex) else asarray(item)
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if isinstance(step, complex):
        return np.linspace(start, item.stop, math.floor(abs(step)))
    return arange(start, item.stop, step)


mgrid, ogrid = _Grid(np.mgrid), _Grid(np.ogrid)
r_, c_ = _Concatenator(np.r_), _Concatenator(np.c_)

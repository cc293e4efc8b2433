"""NumPy's functions that call the user's, whose results may be traced where no argument is."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from chainer_lite.autograd.traced import callbacks
from chainer_lite.autograd.traced.array import is_real_variable
from chainer_lite.autograd.traced.callbacks import as_array, collected
from chainer_lite.autograd.traced.computing import adopted, has_variables, is_in_any_transform
from chainer_lite.autograd.traced.creation import in_no_set_order
from chainer_lite.support.types import AnyFunction


def _looping(original: AnyFunction, when_traced: AnyFunction) -> AnyFunction:
    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_in_any_transform() or has_variables(args, kwargs):
            return adopted(when_traced(*args, **kwargs), args, kwargs)
        return original(*args, **kwargs)

    call.__module__ = __package__
    return call


apply_along_axis = _looping(np.apply_along_axis, callbacks.apply_along_axis)
piecewise = _looping(np.piecewise, callbacks.piecewise)


class vectorize(np.vectorize):
    """NumPy's `vectorize`, whose function may take and return traced values."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (callable(self.pyfunc) and (is_in_any_transform() or has_variables(args, kwargs))):
            return super().__call__(*args, **kwargs)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        arrays = {key: as_array(x) for key, x in given.items() if key not in self.excluded}
        if not arrays:
            return self.pyfunc(*args, **kwargs)

        def run(items: Any) -> tuple[Any, ...]:
            named = given | dict(zip(arrays, items, strict=True))
            result = self.pyfunc(*[named.pop(at) for at in range(len(args))], **named)
            return result if isinstance(result, tuple) else (result,)

        shape, xs = _broadcast(list(arrays.values()), self.signature)
        if 0 in shape:
            return super().__call__(*args, **kwargs)
        # NumPy passes Python's numbers, but finds the dtypes by a call on its own scalars.
        items = xs if self.signature else list(map(_as_python_does, xs))
        first = None if self.otypes or self.signature else run([x[(0,) * x.ndim] for x in xs])
        rows = [
            [as_array(y).copy() for y in run([x[at] for x in items])] for at in np.ndindex(shape)
        ]
        dtypes = self.otypes or [as_array(y).dtype for y in first or rows[0]]
        collect: Any = as_array if self.otypes else functools.partial(collected, "vectorize")
        results = [
            in_no_set_order(
                adopted(collect(column, dtype).reshape(shape + column[0].shape), (), {})
            )
            for column, dtype in zip(zip(*rows, strict=True), dtypes, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)


def _broadcast(xs: list[Any], signature: str | None) -> tuple[tuple[int, ...], list[Any]]:
    """The shape of the loop, and the arrays with that shape before their core axes."""
    cores = re.findall(r"\((.*?)\)", signature.partition("->")[0]) if signature else [""] * len(xs)
    counts = [len(re.findall(r"\w+", core)) for core in cores]
    if len(counts) != len(xs) or any(x.ndim < n for x, n in zip(xs, counts, strict=True)):
        raise ValueError(f"vectorize: the shapes {[x.shape for x in xs]} do not fit {signature}.")
    pairs = [(x, x.ndim - count) for x, count in zip(xs, counts, strict=True)]
    shape = np.broadcast_shapes(*[x.shape[:split] for x, split in pairs])
    return shape, [np.broadcast_to(x, shape + x.shape[split:]) for x, split in pairs]


def _as_python_does(x: Any) -> Any:
    if not has_variables((x,), {}):
        return x.astype(object)
    if is_real_variable(x):  # which keeps its dtype beside any number
        return x
    return x.astype({"f": float, "c": complex}.get(x.dtype.kind, x.dtype), copy=False)

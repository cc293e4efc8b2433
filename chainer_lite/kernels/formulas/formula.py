"""An elementwise computation, written once and run by NumPy, Numba or CuPy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray

from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.dtypes import widen
from chainer_lite.kernels import jit
from chainer_lite.kernels.formulas import on_cupy, on_numba, on_numpy
from chainer_lite.kernels.formulas.source import Source
from chainer_lite.kernels.formulas.terms import Term, operand
from chainer_lite.kernels.recording import is_recording, kernel, open_tapes, record


class Formula:
    """A kernel made from a `Source`. Its methods take a tuple of arrays and the scalars.

    The results have the dtype of the first array, and are computed in its working dtype. The other
    arrays have one of those two dtypes. Every result must have the arrays' broadcast shape.
    """

    def __init__(self, source: Source) -> None:
        self.source = source

    @functools.cached_property
    def _on_numpy(self) -> Callable[[Sequence[Array], Sequence[float]], tuple[Array, ...]]:
        return on_numpy.build(self.source)

    @functools.cached_property
    def _suits_numba(self) -> bool:
        return on_numba.supports(self.source)

    def _numba_layout(
        self, arrays: Sequence[Array], summed: Shape | None = None
    ) -> on_numba.Layout | None:
        if jit.is_worthwhile(arrays[0].size) and self._suits_numba:
            return on_numba.find_layout(arrays, summed)
        return None

    def evaluate(
        self, arrays: tuple[Array, ...], scalars: Sequence[float] = ()
    ) -> tuple[Array, ...]:
        """Return the results as new arrays."""
        if open_tapes and is_recording():  # `@kernel`, written out to save a call in every op
            return record(Formula.evaluate, (self, arrays, scalars))
        first = arrays[0]
        if type(first) is ndarray and 1 < first.size < jit.MIN_ELEMENTS and first.itemsize > 2:
            return self._on_numpy(arrays, scalars)
        if not isinstance(first, ndarray):
            return on_cupy.evaluate(self.source, arrays, scalars)
        if layout := self._numba_layout(arrays):
            return on_numba.evaluate(self.source, layout, arrays, scalars)
        results = self._on_numpy(list(map(widen, arrays)), scalars)
        return tuple([np.asarray(result, first.dtype) for result in results])

    @kernel
    def update(self, arrays: tuple[Array, ...], scalars: Sequence[float]) -> None:
        """Write the results over the first arrays, one for each."""
        if not isinstance(arrays[0], ndarray):
            on_cupy.update(self.source, arrays, scalars)
        elif layout := self._numba_layout(arrays):
            on_numba.update(self.source, layout, arrays, scalars)
        else:
            results = self._on_numpy(list(map(widen, arrays)), scalars)
            for target, result in zip(arrays, results, strict=False):
                target[...] = result

    @kernel
    def total(
        self, arrays: tuple[Array, ...], scalars: Sequence[float], axes: Shape
    ) -> tuple[Array, ...]:
        """Sum each result over `axes`, which keep length 1. The sums have the working dtype."""
        if not isinstance(arrays[0], ndarray):
            return on_cupy.total(self.source, arrays, scalars, axes)
        if layout := self._numba_layout(arrays, axes):
            return on_numba.total(self.source, layout, arrays, scalars, axes)
        results = self._on_numpy(list(map(widen, arrays)), scalars)
        return tuple([np.asarray(np.add.reduce(r, axes, keepdims=True)) for r in results])


def trace(function: Callable[..., Term | tuple[Term, ...]], name: str) -> Source:
    """Run a function on symbols. Its keyword-only parameters are the scalars."""
    parameters = inspect.signature(function).parameters.values()
    scalars = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
    arrays = tuple(p.name for p in parameters if p.name not in scalars)
    results = function(**{p.name: operand(p.name) for p in parameters})
    return Source(name, arrays, scalars, results if isinstance(results, tuple) else (results,))


def formula(function: Callable[..., Term | tuple[Term, ...]]) -> Formula:
    """Turn a function of terms into a Formula."""
    return Formula(trace(function, function.__name__.strip("_")))
